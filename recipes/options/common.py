"""Options that work alike as flags, in a --config file and as `mlflow run -P` parameters."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import fields
from functools import reduce
from typing import Any, TypeVar

import click

from recipes.options.sections import write_options
from recipes.options.types import DEVICE, POSITIVE, THREADS, OrAuto, whole
from toolkit.core import defaults
from toolkit.runs.context import RunContext, RunOptions, launcher_pid

F = TypeVar("F", bound=Callable[..., Any])


class Setting(click.Option):
    """An option that bears on the result: a parameter of MLproject and of the run.

    Its default is text that is not empty, because `mlflow run` passes every one along.
    """

    def type_cast_value(self, ctx: click.Context, value: Any) -> Any:
        ctx.obj.settings[self.name] = str(value)
        return super().type_cast_value(ctx, value)


def setting(usage: str, kind: Any, default: object, text: str, **more: Any) -> Callable[[F], F]:
    """`usage` is the flag, and after a space how --help shows its value."""
    flag, _, metavar = usage.partition(" ")
    shown = {"metavar": metavar or None, "help": text, "show_default": True}
    return click.option(flag, cls=Setting, type=kind, default=default, **shown, **more)


def optional(usage: str, kind: Any, word: str, text: str, **more: Any) -> Callable[[F], F]:
    """Return a setting whose default is a word such as `auto`, which arrives as None."""
    return setting(f"{usage}|{word}", OrAuto(kind, word), word, text, **more)


def switch(flag: str, default: str, text: str) -> Callable[[F], F]:
    """Return a setting of yes or no, whose flag alone means yes."""
    return setting(f"{flag} [yes|no]", click.BOOL, default, text, is_flag=False, flag_value="yes")


SEARCH_BUDGET = (
    "--search-budget SECONDS",
    POSITIVE,
    defaults.SEARCH_BUDGET_S,
    "How long the extra runs of a script may take, in search of the cause.",
)


def group(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """Return one decorator that adds these options, in this order."""
    return lambda command: reduce(lambda so_far, add: add(so_far), reversed(options), command)


class ContextCommand(click.Command):
    """A command whose function takes a `RunContext`, and then its options."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.obj = ctx.with_resource(closing(RunContext(str(self.name))))
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        assert self.callback
        return ctx.invoke(self.callback, ctx.obj, **ctx.params)


class Recipe(ContextCommand):
    """A command that makes a run, and so an entry point of MLproject."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.token_normalize_func = lambda token: token.lower().replace("_", "-")
        return super().parse_args(ctx, self._from_mlflow(ctx, args) if launcher_pid() else args)

    def invoke(self, ctx: click.Context) -> Any:
        ctx.obj.options = RunOptions(*(ctx.params.pop(field.name) for field in fields(RunOptions)))
        return super().invoke(ctx)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        write_options(ctx, formatter)

    def _from_mlflow(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Drop the defaults, which would beat --config, and the values that flags arrive with."""
        options = [param for param in self.params if isinstance(param, click.Option)]
        unchanged = {f"{o.opts[0]}={o.default}" for o in options if isinstance(o, Setting)}
        flags = {option.opts[0]: option for option in options if option.is_flag}
        kept, rest = [], iter(args)
        for arg in rest:
            flag = flags.get(arg.replace("_", "-"))
            if arg not in unchanged and (not flag or click.BOOL(next(rest, "true"), flag, ctx)):
                kept.append(arg)
        return kept


def _read_config(ctx: click.Context, param: click.Parameter, value: str | None) -> None:
    if value is None:
        return
    from toolkit.core.yaml_file import read_options

    path = ctx.obj.config_file = ctx.obj.find(value)
    names = {p.opts[0][2:].replace("-", "_"): p.name for p in ctx.command.params if p is not param}
    given = {str(names[key]): text for key, text in read_options(path, names).items()}
    ctx.default_map = {**(ctx.default_map or {}), **given}


output_options = group(
    click.option("--experiment", metavar="NAME", help="MLflow experiment, made if it is new."),
    click.option("--run-name", metavar="NAME", help="Name of the MLflow run."),
    click.option(
        "--config",
        metavar="FILE.yaml",
        is_eager=True,
        expose_value=False,
        callback=_read_config,
        help="Read options from a file. Flags win.",
    ),
    click.option("--check", is_flag=True, help="Exit 1 unless the result passes, as said above."),
    click.option("--json", "as_json", is_flag=True, help="Print result.json and nothing else."),
)
# Of a recipe that starts workers.
run_options = group(
    setting("--device", DEVICE, "auto", "auto takes CUDA if every side can compute on it."),
    optional(
        "--threads N", THREADS, "auto", "CPU threads of each side. auto is the physical cores."
    ),
    setting("--seed N", whole(0, 2**32 - 1), defaults.SEED, "For all draws."),
    setting(
        "--timeout SECONDS",
        POSITIVE,
        defaults.TIMEOUT_S,
        "How long a worker may take for one request before it counts as hung.",
    ),
    output_options,
)
