"""Finds the C compiler that builds the packed binary kernel."""

import os
import shlex
import shutil

REMEDY = "Install gcc or clang, or set CC to one."


def find_compiler() -> list[str] | None:
    """Return the command of CC, or else the first usual one that exists."""
    named = shlex.split(os.environ.get("CC", ""))
    commands = [named] if named else [["cc"], ["gcc"], ["clang"]]
    return next((command for command in commands if shutil.which(command[0])), None)
