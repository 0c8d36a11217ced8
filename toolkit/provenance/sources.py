"""Finds the trees of source that a run depends on: samerun's own, and those of the user's files."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from . import git

OWN = "samerun"  # the label of samerun's own tree
MAX_FILE_BYTES = 1024 * 1024

_OWN_PACKAGES = ("recipes", "samerun", "toolkit")
# Stores and installed packages, whether git ignores them or not.
_NEVER_ENTERED = {
    "__pycache__",
    "mlartifacts",
    "mlruns",
    "node_modules",
    "samerun-pending",
    "site-packages",
}
_MAX_WALKED = 5000
_IMPORT = re.compile(r"import\b[ \t]*(\([^)]{0,20000}\)|(?:[^\n;]*\\\n)*[^\n;]*)")
_BEFORE_IMPORT = re.compile(r"(?:^|[:;])\s*(?:from\s*(\.*)\s*([\w.]*)\s*)?$")


@dataclass(frozen=True)
class Tree:
    """Names are relative to `folder`, and the most needed come first."""

    label: str
    folder: Path
    names: list[str]
    needed: set[str] = field(default_factory=set)  # named by an option, or imported from there
    ignored: list[str] = field(default_factory=list)
    checkout: git.Checkout | None = None


def own_folder() -> Path:
    """Return the folder that holds samerun's packages: a clone, or site-packages."""
    return Path(__file__).resolve().parents[2]


def own_tree() -> Tree:
    folder = own_folder()
    names = [name for package in _OWN_PACKAGES for name in _walk(folder, folder / package)]
    if git.top_folder(folder) != folder:  # installed, perhaps inside somebody's repository
        return Tree(OWN, folder, names)
    ignored = [n for n in git.list_files(folder, ignored=True) if n.startswith(_OWN_PACKAGES)]
    ignored = [name for name in ignored if "__pycache__" not in name and ".egg-info" not in name]
    kept = [name for name in names if not name.startswith(tuple(ignored))]
    return Tree(OWN, folder, kept, ignored=ignored, checkout=git.describe(folder))


def user_trees(files: Iterable[Path]) -> list[Tree]:
    """Return a tree for each repository that holds some of these files, and each other folder."""
    homes: dict[Path, list[Path]] = {}
    listed: dict[Path, list[str]] = {}
    for file in files:
        top = git.top_folder(file.parent)
        if top and top not in listed:
            listed[top] = git.list_files(top)
        if top and file.is_relative_to(top) and file.relative_to(top).as_posix() in listed[top]:
            homes.setdefault(top, []).append(file)
        else:
            homes.setdefault(file.parent, []).append(file)
    return [
        _user_tree(f"project{index if index > 1 else ''}", folder, members, listed.get(folder))
        for index, (folder, members) in enumerate(homes.items(), 1)
    ]


def restored_tree(label: str, folder: Path) -> Tree:
    """Take a snapshot that has been unpacked again as it is."""
    names = _walk(folder, folder, hidden=True)
    return Tree(label, folder, names, set(names))


def _user_tree(label: str, folder: Path, files: Sequence[Path], in_git: list[str] | None) -> Tree:
    named = [file.relative_to(folder).as_posix() for file in files]
    imported = [path.relative_to(folder).as_posix() for path in _imported(files, folder)]
    if in_git is not None:
        known = set(in_git)
        needed = [*named, *(name for name in imported if name in known)]
        ignored = [
            name for name in git.list_files(folder, ignored=True) if "__pycache__" not in name
        ]
        beside = {name.rpartition("/")[0] for name in needed}
        others = [name for name in in_git if _NEVER_ENTERED.isdisjoint(name.split("/"))]
        others.sort(key=lambda name: name.rpartition("/")[0] not in beside)
        names = list(dict.fromkeys([*needed, *others]))
        return Tree(label, folder, names, set(needed), ignored, git.describe(folder))
    # The folder may be a home or /tmp, so go no deeper than the imports lead.
    needed = [*named, *imported]
    places = dict.fromkeys((folder / name).parent for name in needed if name.endswith(".py"))
    others = [name for place in places for name in _walk(folder, place, hidden=True, deep=False)]
    return Tree(label, folder, list(dict.fromkeys([*needed, *others])), set(needed))


def _walk(root: Path, start: Path, hidden: bool = False, deep: bool = True) -> list[str]:
    names: list[str] = []
    for place, folders, files in os.walk(start):
        folders[:] = sorted(name for name in folders if deep and name not in _NEVER_ENTERED)
        shown = sorted(name for name in files if hidden or not name.startswith("."))
        names += [Path(place, name).relative_to(root).as_posix() for name in shown[:_MAX_WALKED]]
    return names


def _imported(files: Sequence[Path], folder: Path) -> list[Path]:
    """Follow import statements to the files under `folder` that they lead to."""
    found = dict.fromkeys(file for file in files if file.suffix == ".py")
    bases, waiting = sorted({folder, *(file.parent for file in found)}), list(found)
    tried: set[tuple[Path, str]] = set()
    while waiting:
        file = waiting.pop()
        for level, parts in _imports(file):
            for base in file.parents[level - 1 : level] if level else bases:
                for end in range(len(parts) + 1):
                    if (base, name := "/".join(parts[:end])) in tried:
                        continue
                    tried.add((base, name))
                    for ending in (".py", "/__init__.py"):
                        if os.path.isfile(text := f"{base}/{name}{ending}"):
                            path = Path(text)
                            if path not in found and path.is_relative_to(folder):
                                found[path] = None
                                waiting.append(path)
    return list(found)


def _imports(file: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield (leading dots, dotted parts) of each name that the file imports.

    This reads lines, because parsing the 300 modules of a large package takes five seconds.
    """
    text = ""
    with suppress(OSError):  # the worker will say so
        if file.stat().st_size <= MAX_FILE_BYTES:
            text = file.read_text("utf-8-sig", "replace")
    for match in _IMPORT.finditer(text):
        line = text[text.rfind("\n", 0, match.start()) + 1 : match.start()]
        if start := _BEFORE_IMPORT.search(line[-200:]):
            dots, module = start[1] or "", (start[2] or "").split(".")
            for item in re.sub(r"#.*|[()\\]", "", match[1]).split(","):
                name = next(iter(item.split()), "")
                yield len(dots), list(filter(None, [*module, *name.split(".")]))
