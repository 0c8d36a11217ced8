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
    """Return the repository around a folder, or for a submodule the one that holds it.

    This does not ask git, which denies that another owner's repository is one.
    """
    tops = [place for place in (folder, *folder.parents) if os.path.exists(place / ".git")]
    while len(tops) > 1 and os.path.isfile(tops[0] / ".git") and _has_submodule(tops[1], tops[0]):
        del tops[0]
    return tops[0] if tops else None


def _has_submodule(top: Path, folder: Path) -> bool:
    try:
        listed = (top / ".gitmodules").read_bytes()
    except OSError:
        return False
    return os.fsencode(f"= {folder.relative_to(top)}") in listed


def shared_folder(top: Path) -> Path | None:
    """Return the repository's own folder, if `top` is a worktree whose `.git` only points there."""
    try:
        own = top / (top / ".git").read_text().removeprefix("gitdir:").strip()
        common = own / "commondir"
        return (own / common.read_text().strip() if common.exists() else own).resolve(strict=True)
    except (OSError, ValueError):
        return None


def describe(folder: Path) -> Checkout | None:
    status = _git(folder, "status", "--porcelain")
    if status is None:
        return None
    remote = _git(folder, "config", "--get", "remote.origin.url")
    commit = _git(folder, "rev-parse", "--verify", "--quiet", "HEAD")
    return Checkout(commit, bool(status), remote and masked(remote))


def refusal(folder: Path) -> str:
    """Say why git does not describe a repository."""
    try:
        message = os.fsdecode(_run(folder, "status", "--porcelain").stderr)
    except (OSError, subprocess.TimeoutExpired) as error:
        return "git is not installed" if isinstance(error, OSError) else "git took too long"
    if "safe.directory" in message:
        return (
            "git does not trust another owner's repository; if you do, run "
            f"`git config --global --add safe.directory {folder}`"
        )
    return "git says " + masked(message.strip().partition("\n")[0] or "nothing")


def tracked_files(folder: Path) -> list[str]:
    return _listed(folder, "--cached", "--recurse-submodules")


def untracked_files(folder: Path, ignored: bool = False) -> list[str]:
    """Return those that git does not ignore, or else those it does. `a/` stands for all in it."""
    which = "--ignored" if ignored else "--no-empty-directory"
    return _listed(folder, "--others", "--exclude-standard", "--directory", which)


def _listed(folder: Path, *options: str) -> list[str]:
    return sorted(set(filter(None, (_git(folder, "ls-files", "-z", *options) or "").split("\0"))))


def _git(folder: Path, *arguments: str) -> str | None:
    try:
        done = _run(folder, *arguments)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if done.returncode else os.fsdecode(done.stdout).removesuffix("\n")


def _run(folder: Path, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    # Without optional locks, `status` does not write to the user's index.
    command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=20)
