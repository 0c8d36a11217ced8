"""`samerun image build` and `samerun image run`."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from recipes.options.common import Recipe
from toolkit import __version__
from toolkit.core.errors import InputError, SamerunError, suggest

_tag = click.option("--tag", default=f"samerun:{__version__}", show_default=True, help="The image.")


@click.group()
def image() -> None:
    """Build the CUDA image, or run a recipe in it."""


@image.command()
@_tag
@click.option("--base", metavar="IMAGE", help="Instead of the Dockerfile's NVIDIA CUDA base.")
@click.option("--network", metavar="NAME", help="The build's Docker network, such as host.")
def build(tag: str, base: str | None, network: str | None) -> None:
    """Build the image, with both environments and today's code, and print its id."""
    from toolkit.runs.rerun import containers

    click.echo(containers.build(tag, base, network))


@image.command(context_settings={"allow_interspersed_args": False})
@_tag
@click.option("--gpus/--no-gpus", default=True, help="Pass on the GPUs, if this machine has any.")
@click.argument("name", metavar="RECIPE")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
@click.pass_context
def run(ctx: click.Context, tag: str, gpus: bool, name: str, arguments: tuple[str, ...]) -> None:
    """Run an entry point of the MLproject in the image, with the recipe's usual options.

    It runs as you, in this folder, with your store and the files that the options name.
    """
    from toolkit.runs.rerun import containers
    from toolkit.tracking.runs import find_experiment
    from toolkit.tracking.store import Store

    recipe, folder = _recipe(ctx, name), Path.cwd()
    with recipe.make_context(name, list(_as_flags(arguments)), parent=ctx) as parsed:
        options, settings = parsed.params, parsed.obj.settings
    containers.find_image(tag)
    store = Store.locate(folder)
    client = store.connect()
    with store.reporting_failure():
        experiment = find_experiment(client, options["experiment"])
    command = ["mlflow", "run", containers.PROJECT, "-e", name, "--env-manager", "local"]
    command += ["--experiment-id", experiment.experiment_id]
    command += ["--run-name", options["run_name"]] if options["run_name"] else []
    switches = {"check": options["check"], "json": options["as_json"]}
    given = settings | {switch: "true" for switch, on in switches.items() if on}
    command += [f"-P{key}={value}" for key, value in given.items()]
    readable = [containers.home_of(path) for path in _named_files(settings.values())]
    job = containers.Container(tag, command, folder, {}, [], readable, gpus)
    if code := containers.run(job, store, [experiment.artifact_location]):
        ctx.exit(code if code == 1 else SamerunError.exit_code)


def _recipe(ctx: click.Context, name: str) -> click.Command:
    root = ctx.find_root().command
    assert isinstance(root, click.Group)
    recipes = {n: c for n, c in root.commands.items() if isinstance(c, Recipe) and n != "reproduce"}
    if name == "reproduce":
        raise InputError("Use `samerun reproduce RUN_ID --in-image`.")
    if name not in recipes:
        hint = suggest(name, recipes) or f" The recipes are: {', '.join(recipes)}."
        raise InputError(f"Unknown recipe {name!r}.{hint}")
    return recipes[name]


def _as_flags(arguments: Iterable[str]) -> Iterator[str]:
    """Also take `-P name=value`, as `mlflow run` does."""
    rest = iter(arguments)
    for argument in rest:
        yield f"--{argument[2:] or next(rest, '')}" if argument.startswith("-P") else argument


def _named_files(values: Iterable[str]) -> Iterator[Path]:
    """Yield each path that exists among values such as `a.npy,b.npy` and `net.py:build`."""
    for value in values:
        for item in {value, *value.split(",")}:
            for name in {item.strip(), item.strip().rpartition(":")[0]}:
                if name and os.path.exists(name):
                    yield Path(name).absolute()
