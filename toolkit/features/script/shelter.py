"""Protects the user's files from an extra run that reaches past its mirror by an absolute path."""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...core.files import write_atomically
from .start import Start
from .watch import Watch
from .watcher.files import copy_entry, kept_name
from .watcher.orders import ASIDE_PREFIX

MAX_SPARE_BYTES = 2 << 30
SPARES_FOLDER = "samerun-kept"
_ASIDE_FILE = "aside.json"
_UNDONE_FILE = "undone"


def undo(watch: Watch, mirror: str) -> None:
    """Take back what an extra run was seen to change outside its mirror."""
    if (watch.folder / _UNDONE_FILE).exists():
        return
    first: dict[str, dict[str, Any]] = {}
    for note in watch.notes("changed"):
        if not note["path"].startswith(f"{mirror}/"):
            first.setdefault(note["path"], note)
    for name, note in reversed(first.items()):
        path, kept = Path(name), watch.kept / kept_name(name)
        with suppress(OSError):
            if note["by_mkdir"]:
                path.rmdir()  # not if another program has begun to use it
            elif not note["existed"]:
                _remove(path)
            elif os.path.lexists(kept):
                _put_back(kept, path)
    (watch.folder / _UNDONE_FILE).touch()


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _put_back(kept: Path, path: Path) -> None:
    if kept.is_file() and path.is_file() and not (kept.is_symlink() or path.is_symlink()):
        shutil.copy2(kept, path)  # in place, for whoever has it open or linked
    else:
        _remove(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(kept, path)


def traces_of(start: Start) -> dict[str, Path | None]:
    """Return what a script would not find as it first did, each with its earlier copy if any."""
    found: dict[str, Path | None] = {}
    for name, output in start.outputs.items():
        path = start.path(name)
        kept = start.kept and start.kept / kept_name(path)
        if output.seen and not output.existed and os.path.lexists(path):
            found[path] = None
        elif output.seen and kept and os.path.lexists(kept):
            found[path] = kept
    return found


def set_aside(traces: dict[str, Path | None], folder: Path) -> None:
    """Hide them beside where they lie, until `bring_back`. Other files in a folder stay."""
    known = set(map(Path, traces))
    movable = {path for path in known if not path.is_dir() or known.issuperset(path.rglob("*"))}
    moves = {
        str(path): str(path.with_name(f"{ASIDE_PREFIX}{os.getpid()}") / path.name)
        if os.path.lexists(path)
        else None
        for path in sorted(movable)
        if movable.isdisjoint(path.parents)
    }
    write_atomically(folder / _ASIDE_FILE, json.dumps(moves).encode())
    for path, hidden in moves.items():
        if hidden:
            Path(hidden).parent.mkdir(exist_ok=True)
            Path(path).rename(hidden)
        if kept := traces[path]:
            copy_entry(kept, Path(path))


def bring_back(folder: Path) -> None:
    if not (folder / _ASIDE_FILE).exists():
        return
    for path, hidden in json.loads((folder / _ASIDE_FILE).read_bytes()).items():
        if not hidden:  # the first run had deleted it
            _remove(Path(path))
            continue
        if os.path.lexists(hidden):
            _remove(Path(path))
            Path(hidden).rename(path)
        with suppress(OSError):  # the last of its files takes it along
            Path(hidden).parent.rmdir()
    (folder / _ASIDE_FILE).unlink()


class Spares:
    """Copies of the outputs whose writing the watcher cannot see, and so cannot take back.

    Another program may own such a file, so a copy is handed to the user and never put back.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._room = folder, MAX_SPARE_BYTES
        self._stamps: dict[Path, int] = {}

    def take(self, start: Start) -> None:
        self._folder.mkdir(exist_ok=True)
        for name, output in start.outputs.items():
            path = Path(start.path(name))
            with suppress(OSError):
                if not (output.seen or path in self._stamps) and path.is_file():
                    facts = path.stat()
                    if facts.st_size <= self._room:
                        shutil.copy2(path, self._folder / kept_name(str(path)))
                        self._stamps[path] = facts.st_mtime_ns
                        self._room -= facts.st_size

    def hand_over(self, target: Path) -> list[str]:
        """Keep in `target` the copies of those that have changed since, and return their paths."""
        changed = [
            path
            for path, stamp in self._stamps.items()
            if not path.exists() or path.stat().st_mtime_ns != stamp
        ]
        for path in changed:
            (copy := target / path.relative_to(path.anchor)).parent.mkdir(
                parents=True, exist_ok=True
            )
            shutil.move(self._folder / kept_name(str(path)), copy)
        return list(map(str, changed))
