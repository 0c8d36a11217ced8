"""What changes when `mlflow run` starts a command: it runs in the project's folder, as a child."""

import os
from contextlib import suppress
from pathlib import Path

import psutil

from ..provenance.handover import received

PID_VARIABLE = "SAMERUN_LAUNCHER_PID"  # set by the commands of MLproject


def launcher_pid() -> int | None:
    text = os.environ.get(PID_VARIABLE, "")
    return int(text) if text.isdecimal() else None


def caller_folder() -> Path:
    """Return the folder in which the user typed the command."""
    if rerun := received():
        return Path(rerun.folder)
    if pid := launcher_pid():
        with suppress(psutil.Error):
            return Path(psutil.Process(pid).cwd())
    return Path.cwd()


def locate(name: str, *also: Path) -> Path:
    """Find a user's file: in the caller's folder, then in the project's, then in `also`."""
    if (rerun := received()) and name in rerun.files:
        return Path(rerun.files[name])
    relative = os.path.expanduser(name)
    paths = [folder / relative for folder in (caller_folder(), Path.cwd(), *also)]
    return next(filter(os.path.exists, paths), paths[0])
