"""Makes an extra run import from its mirror, and list folders in the original's order."""

from __future__ import annotations

import importlib.util
import os
import posix
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from .hooks import note, replace, users_line
from .orders import ASIDE_PREFIX, Orders


def install(orders: Orders) -> None:
    mirror = str(orders.mirror)

    def ordered(folder: Any, entries: list[Any]) -> list[Any]:
        def name(entry: Any) -> str:
            return os.fsdecode(getattr(entry, "name", entry))

        entries = [entry for entry in entries if not name(entry).startswith(ASIDE_PREFIX)]
        if "file_order" in orders.pins:
            note("used", pin="file_order", source=users_line())
            return sorted(entries, key=name)
        real = "" if isinstance(folder, int) else os.path.realpath(os.fsdecode(folder or "."))
        if real.startswith(f"{mirror}/"):
            with suppress(OSError):
                places = {n: at for at, n in enumerate(posix.listdir(real[len(mirror) :]))}
                return sorted(entries, key=lambda entry: places.get(name(entry), len(places)))
        return entries

    # Beneath a `listdir` of the user's `sitecustomize`, the order would not be ours to set.
    if "file_order" in orders.pins or os.listdir is posix.listdir:
        replace(os, "listdir", lambda listdir, path=".": ordered(path, listdir(path)))
    replace(os, "scandir", lambda scan, path=".": _Entries(ordered(path, list(scan(path)))))
    os.supports_fd.update((os.listdir, os.scandir))
    sys.meta_path.insert(0, _StoredFirst(mirror))
    sys.path += [mirror + root for root in orders.import_roots]  # in case the original is gone


class _Entries:
    """What `os.scandir` returns."""

    def __init__(self, entries: list[Any]) -> None:
        self._rest = iter(entries)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return next(self._rest)

    def __enter__(self) -> _Entries:
        return self

    def close(self, *_: object) -> None:
        pass

    __exit__ = close


class _StoredFirst:
    """However a module is found, by PYTHONPATH or an editable install, its stored copy is taken."""

    def __init__(self, mirror: str) -> None:
        self._mirror = mirror

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            find = getattr(finder, "find_spec", None)
            if spec := find and find(name, path, target):
                if spec.has_location and spec.origin.endswith(".py"):
                    copy = Path(self._mirror + os.path.realpath(spec.origin))
                    if copy.is_file() and copy.resolve() == copy:
                        return importlib.util.spec_from_file_location(name, copy)
                return spec
        return None
