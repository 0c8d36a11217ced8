"""Writes MLproject from the Click commands, and conda.yaml from the pins. --check only compares."""

import sys
from pathlib import Path

import click
import yaml

from recipes.cli import main as samerun
from recipes.options.common import Recipe, Setting
from toolkit.runs.context import PID_VARIABLE

ROOT = Path(__file__).resolve().parent.parent
HEADER = "# Written by `make generate`. Do not edit.\n"


def entry_point(recipe: Recipe) -> dict[str, object]:
    settings = [param for param in recipe.params if isinstance(param, Setting)]
    required = [param.name for param in recipe.params if isinstance(param, click.Argument)]
    flags = " ".join(
        [*(f"{{{name}}}" for name in required), *(f"{s.opts[0]}={{{s.name}}}" for s in settings)]
    )
    optional = {s.name: {"type": "string", "default": str(s.default)} for s in settings}
    return {
        # All strings: Click does the checking, and a `path` would be rewritten.
        "parameters": {name: {"type": "string"} for name in required} | optional,
        "command": f"{PID_VARIABLE}=$PPID exec python -m recipes {recipe.name} {flags}",
    }


def mlproject() -> dict[str, object]:
    recipes = {n: entry_point(c) for n, c in samerun.commands.items() if isinstance(c, Recipe)}
    return {"name": "samerun", "conda_env": "conda.yaml", "entry_points": recipes}


def conda_environment() -> dict[str, object]:
    """The pins stand inline, because MLflow keys its cached environment by this file's text."""
    lines = (ROOT / "requirements" / "host.txt").read_text().splitlines()
    pins = [line for line in lines if line and not line.lstrip().startswith("#")]
    dependencies = ["python=3.11", "pip", {"pip": pins}]
    return {"name": "samerun", "channels": ["conda-forge"], "dependencies": dependencies}


@click.command(help=__doc__)
@click.option("--check", is_flag=True)
def main(check: bool) -> None:
    for name, content in (("MLproject", mlproject()), ("conda.yaml", conda_environment())):
        flow = None if name == "MLproject" else False
        text = HEADER + yaml.safe_dump(content, sort_keys=False, default_flow_style=flow, width=100)
        if not check:
            (ROOT / name).write_text(text)
        elif (ROOT / name).read_text() != text:
            sys.exit(f"{name} is stale. Run `make generate`.")


if __name__ == "__main__":
    main()
