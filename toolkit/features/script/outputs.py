"""Finds the files that a script wrote: those that the watcher saw, and those that just appeared."""

import hashlib
import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import psutil

from ...core.usage import is_users
from ...provenance.user_files import digest
from .recording import Output

MAX_SURVEYED = 50_000  # entries, which take a third of a second
MAX_IN_FOLDER = 5000  # a larger folder is a data set
MAX_OUTPUTS = 20_000
MAX_HASHED_BYTES = 4 << 30
_MAX_TEXT_BYTES = 16 << 20  # of a file that may quote the mirror's path

Stamp = tuple[int, int] | None  # None for a folder


class FolderSurvey:
    """The entries of some folders before a script runs. It shows what C code or a shell wrote."""

    def __init__(self, roots: Iterable[Path], ignored: Sequence[Path] = ()) -> None:
        self._ignored = tuple(map(str, ignored))
        self._folders = dict(self._walk(map(str, roots)))

    def outputs(self, changed: Iterable[dict[str, Any]], mirror: str = "") -> dict[str, Output]:
        """Return them by path, less `mirror`. `changed` are the watcher's notes."""
        existed: dict[str, bool] = {}
        for note in islice(changed, 10 * MAX_OUTPUTS):
            if not self._is_ignored(note["path"]):
                existed.setdefault(note["path"], note["existed"])
        seen = set(existed)
        streams = _open_in_our_pipeline()
        existed = {p: was for p, was in self._changes() if p not in streams} | existed
        made = [p for p, was in existed.items() if not was and _is_folder(p)]
        for folder, entries in self._walk(made):
            for name in entries:
                existed.setdefault(path := f"{folder}/{name}", False)
                seen |= {path} if folder in seen else set()
        room, found = MAX_HASHED_BYTES, {}
        for path in islice(
            (p for p in sorted(existed) if existed[p] or os.path.lexists(p)), MAX_OUTPUTS
        ):
            sha256 = None
            with suppress(OSError):
                if os.path.isfile(path) and (size := Path(path).stat().st_size) <= room:
                    sha256, room = _digest(Path(path), size, mirror), room - size
            output = Output(existed[path], path in seen, _is_folder(path), sha256)
            found[path.removeprefix(mirror)] = output
        return found

    def _changes(self) -> Iterator[tuple[str, bool]]:
        for folder, before in self._folders.items():
            for name, stamp in (self._entries(folder) or {}).items():
                if name not in before or before[name] != stamp:
                    yield f"{folder}/{name}", name in before

    def _walk(self, roots: Iterable[str]) -> Iterator[tuple[str, dict[str, Stamp]]]:
        waiting, room, done = deque(roots), MAX_SURVEYED, set()
        while waiting and room > 0:
            if (folder := waiting.popleft()) in done:
                continue
            done.add(folder)
            if (entries := self._entries(folder)) is not None and "pyvenv.cfg" not in entries:
                yield folder, entries
                room -= len(entries)
                waiting += [f"{folder}/{name}" for name, stamp in entries.items() if not stamp]

    def _entries(self, folder: str) -> dict[str, Stamp] | None:
        found: dict[str, Stamp] = {}
        try:
            with os.scandir(folder) as listing:
                entries = list(islice(listing, MAX_IN_FOLDER + 1))
        except OSError:
            return None
        if len(entries) > MAX_IN_FOLDER:
            return None
        for entry in entries:
            if not (entry.is_symlink() or entry.name == ".git" or self._is_ignored(entry.path)):
                with suppress(OSError):
                    facts = None if entry.is_dir() else entry.stat()
                    found[entry.name] = facts and (facts.st_mtime_ns, facts.st_size)
        return found

    def _is_ignored(self, path: str) -> bool:
        """A store's journal and lock begin with its name."""
        return not is_users(path) or any(
            path == name or path.startswith((f"{name}/", f"{name}-", f"{name}."))
            for name in self._ignored
        )


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)  # noqa: PTH114


def _digest(path: Path, size: int, mirror: str) -> str:
    if mirror and size <= _MAX_TEXT_BYTES:
        return hashlib.sha256(path.read_bytes().replace(os.fsencode(mirror), b"")).hexdigest()
    return digest(path)


def _open_in_our_pipeline() -> set[str]:
    """Return the files of `> log.txt` and `| tee log.txt`, which are not the script's work."""
    found = set()
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if os.getpgid(pid) == os.getpgrp():
                found |= {file.path for file in psutil.Process(pid).open_files()}
    return found
