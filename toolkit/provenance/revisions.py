"""Reads a repository's history, and lays out its commits elsewhere. It never writes there."""

import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from ..core.errors import InputError, SamerunError
from ..core.files import scratch
from ..core.usage import CODE, SETTINGS
from . import git
from .secrets import masked

_FORMAT = "--format=%H%x00%P%x00%s"
# Each of these would write into the repository, run its hooks, or leave files out.
_SETTINGS = (
    "core.fsmonitor=false",
    "core.hooksPath=/dev/null",
    "core.sparseCheckout=false",
    "core.splitIndex=false",
    "log.showSignature=false",
)
_OF_A_HOOK = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")  # set while git itself calls us
_SUBMODULE = "160000"


@dataclass(frozen=True)
class Commit:
    id: str
    subject: str
    parents: tuple[str, ...] = field(default=(), repr=False)

    def __str__(self) -> str:
        return self.id[:10]


@dataclass(frozen=True)
class Repository:
    top: Path

    @classmethod
    def around(cls, *folders: Path) -> Self:
        """Return that of the first folder that lies in one."""
        if not (top := next(filter(None, (git.top_folder(f.resolve()) for f in folders)), None)):
            raise InputError(f"{folders[0]} is in no git repository, so it has no commits.")
        if not git.describe(top):
            raise InputError(f"The history of {top} cannot be read: {git.refusal(top)}.")
        return cls(top)

    def commit(self, revision: str, option: str = "The revision") -> Commit:
        try:
            # Two steps, as `:/text` would take a suffix for a part of its text.
            name = self._git("rev-parse", "--verify", "--end-of-options", revision.strip())
            (found,) = self._log("-1", self._git("rev-parse", "--verify", f"{name}^{{commit}}"))
        except (SamerunError, ValueError):
            raise InputError(
                f"{option} {revision!r} is no commit of {self.top}.{self._if_shallow()}"
            ) from None
        return found

    def path(self, first: Commit, last: Commit) -> list[Commit]:
        """Return both, and the commits between them, by first parents wherever those lead."""
        between = {c.id: c for c in self._log("--ancestry-path", f"{first.id}..{last.id}")}
        if last.id not in between:
            how = "is the same commit as" if first.id == last.id else "is no ancestor of"
            raise InputError(f"--good {first} {how} --bad {last}.{self._if_shallow()}")
        between[first.id], line = first, [last]
        while line[-1].id != first.id:
            line.append(next(between[name] for name in line[-1].parents if name in between))
        return line[::-1]

    def branch_of(self, merge: Commit, trunk: Commit) -> list[Commit]:
        """Return the path of the one branch that a merge joins to `trunk`, from where it began."""
        tips = [name for name in merge.parents if name != trunk.id]
        try:
            (tip,) = tips
            return self.path(self.commit(self._git("merge-base", trunk.id, tip)), self.commit(tip))
        except (SamerunError, ValueError):
            return []

    def tracks(self, file: Path) -> bool:
        return str(file.relative_to(self.top)) in git.tracked_files(self.top)

    def export(self, commit: Commit, folder: Path) -> None:
        """Write the commit's files, and link what git does not keep, such as weights."""
        self._check_out(commit.id, folder)
        ignored = git.untracked_files(self.top, ignored=True)
        data = [name for name in git.untracked_files(self.top) if not self._is_source(name)]
        for name in (*ignored, *data):
            link = folder / name
            is_free = os.path.isdir(link.parent) and not os.path.lexists(link)
            if is_free and link.name != "__pycache__" and link.parent.resolve() == link.parent:
                link.symlink_to(self.top / name)

    def _is_source(self, name: str) -> bool:
        return name.endswith((*CODE, *SETTINGS)) or any((self.top / name).glob("*.py"))

    def _check_out(self, commit: str, folder: Path) -> None:
        with scratch() as own:
            index = {"GIT_INDEX_FILE": str(own / "index")}
            self._git("read-tree", commit, **index)
            self._git("checkout-index", "--all", "--force", f"--prefix={folder}/", **index)
        for entry in self._git("ls-tree", "-r", "-z", commit).split("\0"):
            facts, _, name = entry.partition("\t")
            # One that was never fetched is as empty as it is in the working tree.
            if facts.startswith(_SUBMODULE) and os.path.exists(self.top / name / ".git"):
                Repository(self.top / name)._check_out(facts.split()[2], folder / name)

    def _log(self, *arguments: str) -> list[Commit]:
        lines = self._git("log", _FORMAT, *arguments, "--").split("\n")
        fields = (line.split("\0", 2) for line in lines if line)
        return [Commit(name, masked(text)[:200], tuple(up.split())) for name, up, text in fields]

    def _if_shallow(self) -> str:
        if self._git("rev-parse", "--is-shallow-repository") != "true":
            return ""
        return " The clone is shallow: run `git fetch --unshallow`, or set `fetch-depth: 0`."

    def _git(self, *arguments: str, **variables: str) -> str:
        options = [word for setting in _SETTINGS for word in ("-c", setting)]
        inherited = {name: text for name, text in os.environ.items() if name not in _OF_A_HOOK}
        done = subprocess.run(
            ["git", "--no-optional-locks", "-C", self.top, *options, *arguments],
            env=inherited | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
        if done.returncode:
            said = masked(os.fsdecode(done.stderr).strip().partition("\n")[0])
            raise SamerunError(f"`git {arguments[0]}` failed in {self.top}: {said}")
        return os.fsdecode(done.stdout).removesuffix("\n")
