"""--help groups the commands, and shows the common options first."""

import re

import click
import pytest
from click.testing import CliRunner

from recipes.cli import main
from recipes.options.common import Recipe

RECIPES = [name for name, command in main.commands.items() if isinstance(command, Recipe)]


def sections(*command):
    """Return the first word of each row of the help, by section."""
    text = CliRunner().invoke(main, [*command, "--help"], terminal_width=78).stdout
    found = re.findall(r"(?m)^(\w.*):\n((?:  .*\n)+)", text)
    return {title: re.findall(r"(?m)^  (?:-h, )?(\S+)", rows) for title, rows in found}


def test_each_command_is_listed_once_under_its_task():
    listed = sections()
    del listed["Options"]
    assert sorted(name for names in listed.values() for name in names) == sorted(main.commands)
    assert next(iter(listed.values())) == ["compare", "bisect"]


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_recipe_shows_a_few_common_options_first_and_each_option_once(recipe):
    listed, params = sections(recipe), main.commands[recipe].params
    flags = [p.opts[0] for p in params if isinstance(p, click.Option) and not p.hidden]
    assert sorted(flag for some in listed.values() for flag in some) == sorted([*flags, "--help"])
    title, first = next(iter(listed.items()))
    assert title == "Common options" and len(first) <= 12
