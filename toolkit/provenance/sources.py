"""Finds the trees of source that a run depends on: samerun's own, and those of the user's files."""

import os
import re
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from ..core.usage import CODE, MAX_CODE_BYTES, MAX_SETTINGS_BYTES, SETTINGS
from . import git
from .secrets import is_secret_file
from .usage import SECRET

OWN = "samerun"  # the label of samerun's own tree
MAX_BYTES = 4 * 1024 * 1024  # of a snapshot, which takes half a second to check and compress
MAX_FILES = 2000
OVER_LIMIT = "over the snapshot's limit"

_UNTRACKED = "untracked, so stored only where it was used"
_OWN_PACKAGES = ("recipes", "samerun", "toolkit")
_OWN_DATA = (".html", ".js", ".txt", ".typed")
# Stores and installed packages, whether git tracks them or not.
_NEVER_ENTERED = {
    "__pycache__",
    "mlartifacts",
    "mlruns",
    "node_modules",
    "samerun-pending",
    "site-packages",
}
# What `--json > FILE` leaves in the user's folder. The file is empty while its run lasts.
_RESULT = re.compile(rb'\Z|\{\s*"schema_version": \d+,\s*"recipe"')


@dataclass(frozen=True)
class Tree:
    """Names are relative to `folder`.

    `listed` has what is there whether the run uses it or not: its bytes, or why it is left out.
    """

    folder: Path
    listed: dict[str, bytes | str] = field(default_factory=dict)
    checkout: git.Checkout | None = None
    refusal: str | None = None  # why a repository has no checkout
    used: dict[str, bytes] = field(default_factory=dict)

    def ignores(self, file: Path) -> bool:
        name = file.relative_to(self.folder)
        return self.listed.keys().isdisjoint([str(name), *(f"{top}/" for top in name.parents)])


def own_folder() -> Path:
    """Return the folder that holds samerun's packages: a clone, or site-packages."""
    return Path(__file__).resolve().parents[2]


def own_tree() -> Tree:
    folder = own_folder()
    names = [name for package in _OWN_PACKAGES for name in _walk(folder, folder / package)]
    names = [name for name in names if "/." not in name]
    if git.top_folder(folder) != folder:  # installed, perhaps inside somebody's repository
        return Tree(folder, _read(folder, names, is_own=True))
    ignored = tuple(git.untracked_files(folder, ignored=True))
    listed = _read(folder, [name for name in names if not name.startswith(ignored)], is_own=True)
    listed |= {name: "ignored by git" for name in names if name not in listed}
    checkout = git.describe(folder)
    return Tree(folder, listed, checkout, None if checkout else git.refusal(folder))


def restored_tree(folder: Path, original: Path, others: Iterable[Path]) -> Tree:
    """Take a snapshot that has been unpacked again as it is, less the other trees within it."""
    inner = tuple(f"{other}/" for other in others if folder in other.parents)
    paths = {name: folder / name for name in _walk(folder, folder)}
    files = {n: p for n, p in paths.items() if not (p.is_symlink() or str(p).startswith(inner))}
    return Tree(original, {name: path.read_bytes() for name, path in files.items()})


class Repositories:
    """Each repository as it was when a file of it was first asked about."""

    def __init__(self) -> None:
        self._trees: dict[Path, Tree] = {}
        self._top_folder = cache(git.top_folder)
        self._lock = threading.Lock()

    def around(self, file: Path) -> Tree | None:
        if not (top := self._top_folder(file.parent)):
            return None
        with self._lock:
            if top not in self._trees:
                self._trees[top] = _repository(top, file.parent)
            return self._trees[top]


def _repository(top: Path, first: Path) -> Tree:
    if not (checkout := git.describe(top)):
        return Tree(top, refusal=git.refusal(top))
    near = f"{first.relative_to(top)}/"
    tracked = [n for n in git.tracked_files(top) if _NEVER_ENTERED.isdisjoint(n.split("/"))]
    tracked.sort(key=lambda name: not name.startswith(near))
    others = [n for n in git.untracked_files(top) if _NEVER_ENTERED.isdisjoint(n.split("/"))]
    return Tree(top, _read(top, tracked) | dict.fromkeys(others, _UNTRACKED), checkout)


def user_trees(
    used: Mapping[Path, bytes],
    roots: Sequence[Path],
    repositories: Repositories | None,
    restored: Mapping[str, Tree],
) -> dict[str, Tree]:
    """Give each file a tree, by label: its repository, or else the outermost folder in use.

    `roots` are the folders from which modules were imported.
    """
    known = {tree.folder: tree for tree in restored.values()}
    for file in used:
        tree = repositories.around(file) if repositories else None
        # A project that lies in an ignored folder of some repository is no part of that.
        if tree and (tree.refusal or not tree.ignores(file)):
            known[tree.folder] = tree
    loose = {*roots, *(file.parent for file in used)}
    members: dict[Path, dict[str, bytes]] = {tree.folder: {} for tree in restored.values()}
    for file, content in used.items():
        homes = [folder for folder in file.parents if folder in known]
        home = (homes or [folder for folder in reversed(file.parents) if folder in loose])[0]
        members.setdefault(home, {})[file.relative_to(home).as_posix()] = content
    labels = {tree.folder: label for label, tree in restored.items()}
    names = ["project", *(f"project{index + 2}" for index in range(len(members)))]
    free = (name for name in names if name not in restored)
    return {
        labels.get(home) or next(free): replace(known.get(home, Tree(home)), used=files)
        for home, files in members.items()
    }


def _read(folder: Path, names: Iterable[str], is_own: bool = False) -> dict[str, bytes | str]:
    listed: dict[str, bytes | str] = {}
    room, count = MAX_BYTES, 0
    for name in names:
        content = listed[name] = _content(folder / name, room if count < MAX_FILES else 0, is_own)
        if isinstance(content, bytes):
            room, count = room - len(content), count + 1
    return listed


def _content(path: Path, room: int, is_own: bool) -> bytes | str:
    """Return the file's bytes, or the reason to leave it out."""
    if not is_own and is_secret_file(path):
        return SECRET
    is_code = path.name.endswith((*CODE, *_OWN_DATA) if is_own else CODE)
    if not (is_code or path.name.endswith(SETTINGS)):
        return "not source"
    try:
        if path.is_symlink() or not path.is_file():
            return "a link, or deleted"
        size = path.stat().st_size
        if size > (MAX_CODE_BYTES if is_code else MAX_SETTINGS_BYTES):
            return "too large a file"
        if size >= room:
            return OVER_LIMIT
        content = path.read_bytes()
    except OSError:
        return "unreadable"
    return "not source" if path.suffix == ".json" and _RESULT.match(content) else content


def _walk(root: Path, start: Path) -> list[str]:
    names: list[str] = []
    for place, folders, files in os.walk(start):
        folders[:] = sorted(name for name in folders if name not in _NEVER_ENTERED)
        names += [Path(place, name).relative_to(root).as_posix() for name in sorted(files)]
    return names
