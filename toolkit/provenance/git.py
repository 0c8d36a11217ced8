"""Asks git about a folder. Without git, or outside a repository, every answer is None."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from .secrets import masked


@dataclass(frozen=True)
class Checkout:
    commit: str | None  # None before the first commit
    dirty: bool
    remote: str | None


def top_folder(folder: Path) -> Path | None:
    top = _git(folder, "rev-parse", "--show-toplevel")
    return Path(top) if top else None


def describe(folder: Path) -> Checkout | None:
    status = _git(folder, "status", "--porcelain")
    if status is None:
        return None
    remote = _git(folder, "config", "--get", "remote.origin.url")
    commit = _git(folder, "rev-parse", "--verify", "--quiet", "HEAD")
    return Checkout(commit, bool(status), remote and masked(remote))


def list_files(folder: Path, ignored: bool = False) -> list[str]:
    """Return the tracked and untracked files, or else the ignored files and folders."""
    which = ["--ignored", "--directory"] if ignored else ["--cached"]
    names = _git(folder, "ls-files", "-z", "--others", "--exclude-standard", *which) or ""
    return sorted(set(filter(None, names.split("\0"))))


def _git(folder: Path, *arguments: str) -> str | None:
    # Without optional locks, `status` does not write to the user's index.
    command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=20)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if done.returncode else os.fsdecode(done.stdout).removesuffix("\n")
