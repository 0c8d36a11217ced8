"""Where a command may write: scratch folders, and the files that its options ask for."""

import os
import tempfile
from pathlib import Path

import click

from recipes.launcher import caller_folder
from toolkit.errors import InputError


def scratch_folder() -> Path:
    """Return a new folder that lasts as long as the command."""
    made = tempfile.TemporaryDirectory(prefix="samerun-")
    return Path(click.get_current_context().with_resource(made))


def output_file(name: str, option: str) -> Path:
    """Check now, and not after the work, that the file can be written."""
    path = caller_folder() / os.path.expanduser(name)  # noqa: PTH111 - Path's may raise
    if os.path.isdir(path) or not (os.path.isdir(path.parent) and os.access(path.parent, os.W_OK)):  # noqa: PTH112
        raise InputError(f"{option} takes a file in a folder that can be written, not {path}.")
    return path
