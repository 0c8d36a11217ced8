"""Options that work alike as flags, in a --config file and as `mlflow run -P` parameters."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import fields
from functools import partial
from typing import Any, TypeVar

import click

from recipes.options.types import FiniteRange, OrAuto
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


setting = partial(click.option, cls=Setting, show_default=True)


def optional(
    name: str, kind: Any, metavar: str, word: str, text: str, **more: Any
) -> Callable[[F], F]:
    """Return a setting whose default is a word such as `auto`, which arrives as None."""
    metavar = f"{metavar}|{word}"
    return setting(name, type=OrAuto(kind, word), metavar=metavar, default=word, help=text, **more)


def switch(name: str, default: str, text: str) -> Callable[[F], F]:
    """Return a setting of yes or no, whose flag alone means yes."""
    bare: dict[str, Any] = {"is_flag": False, "flag_value": "yes"}
    return setting(name, type=click.BOOL, metavar="[yes|no]", default=default, help=text, **bare)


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
    from toolkit.core.config_file import read_options

    path = ctx.obj.config_file = ctx.obj.find(value)
    names = {p.opts[0][2:].replace("-", "_"): p.name for p in ctx.command.params if p is not param}
    given = {str(names[key]): text for key, text in read_options(path, names).items()}
    ctx.default_map = {**(ctx.default_map or {}), **given}


def run_options(command: F) -> F:
    """Add the options of a recipe that starts workers."""
    options = [
        setting(
            "--device",
            type=click.Choice(["auto", "cpu", "cuda"]),
            default="auto",
            help="auto takes CUDA if every side can compute on it.",
        ),
        setting(
            "--threads",
            type=OrAuto(click.IntRange(1, 1024)),
            metavar="N|auto",
            default="auto",
            help="CPU threads of each side. auto is the number of physical cores.",
        ),
        setting(
            "--seed",
            type=click.IntRange(0, 2**32 - 1),
            metavar="N",
            default=defaults.SEED,
            help="For all draws.",
        ),
        setting(
            "--timeout",
            type=FiniteRange(0, min_open=True),
            metavar="SECONDS",
            default=defaults.TIMEOUT_S,
            help="How long a worker may take for one request before it counts as hung.",
        ),
    ]
    return with_options(options, output_options(command))


def output_options(command: F) -> F:
    """Add the options that every recipe has."""
    options = [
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
        click.option(
            "--check", is_flag=True, help="Exit 1 unless the result passes, as said above."
        ),
        click.option("--json", "as_json", is_flag=True, help="Print result.json and nothing else."),
    ]
    return with_options(options, command)


def with_options(options: Sequence[Callable[[F], F]], command: F) -> F:
    for option in reversed(options):
        command = option(command)
    return command
