"""Where a command may write: scratch folders, and the files that its options ask for."""

import os
from pathlib import Path

import click

from toolkit.core.errors import InputError
from toolkit.core.files import can_write_in, nearest_existing, scratch
from toolkit.runs.context import caller_folder


def scratch_folder() -> Path:
    """Return a new folder that lasts as long as the command."""
    return click.get_current_context().with_resource(scratch())


def output_file(name: str, option: str) -> Path:
    """Check now, and not after the work, that the file can be written."""
    path = caller_folder() / os.path.expanduser(name)
    if os.path.isdir(path) or not (os.path.isdir(path.parent) and can_write_in(path.parent)):
        raise InputError(f"{option} takes a file in a folder that can be written, not {path}.")
    return path


def output_folder(name: str, option: str) -> Path:
    """The same for a folder, which need not exist yet."""
    if not can_write_in(folder := caller_folder() / os.path.expanduser(name)):
        raise InputError(f"{option}: {nearest_existing(folder)} is no folder that can be written.")
    return folder
