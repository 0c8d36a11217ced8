"""Notes what a script writes and lists, and copies a file before the script changes it."""

from __future__ import annotations

import hashlib
import os
import posix
import shutil
import sys
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from ....core.usage import is_users, unrecorded
from .hooks import FOLDER, after_import, guarded, note, observe, users_line
from .orders import KEPT, Orders

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_MAX_LISTINGS = 100  # each is listed a second time, to see its order
_MAX_REMEMBERED = 10_000
# The arguments of an audit event that are changed, and those that say relative to what.
_CHANGES = {
    "os.link": ((1, 3),),
    "os.mkdir": ((0, 2),),
    "os.remove": ((0, 1),),
    "os.rename": ((0, 2), (1, 3)),
    "os.rmdir": ((0, 1),),
    "os.symlink": ((1, 2),),
    "os.truncate": ((0, None),),
    "shutil.rmtree": ((0, None),),
}
_EVENTS = frozenset({"open", "os.listdir", "os.scandir", *_CHANGES})


def kept_name(path: str) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:32]


class FileWatcher:
    def __init__(self, orders: Orders) -> None:
        self._orders = orders
        self._private = tuple(f"{folder}/" for folder in (FOLDER, *orders.private))
        self._outputs = frozenset(orders.outputs)
        self._changed: set[str] = set()
        self._listed: set[str] = set()

    def install(self) -> None:
        on_event = guarded(self._on_event)
        sys.addaudithook(lambda event, args: on_event(event, args) if event in _EVENTS else None)
        after_import("torch", _announce_torch)
        after_import("safetensors.torch", _announce_safetensors)

    def _on_event(self, event: str, args: Any) -> None:
        if event in _CHANGES:
            for at, base in _CHANGES[event]:
                if base is None or args[base] in (None, -1):  # else `rmtree` has been seen
                    self._changing(args[at], event)
        elif event != "open":
            self._listing(args[0])
        elif args[2] & _WRITING:
            self._changing(args[0], event)
        elif self._outputs:
            self._real(args[0])

    def _real(self, name: Any, follow: bool = True) -> str | None:
        """Return the path, if it is the user's. An extra run ends where it meets an output."""
        if isinstance(name, int):
            return None
        given = Path(os.fsdecode(name or "."))
        path = str(given.resolve() if follow else given.parent.resolve() / given.name)
        if f"{path}/".startswith(self._private) or not is_users(path):
            return None
        if path in self._outputs:
            note("met", path=path)
            os._exit(1)
        return path

    def _changing(self, name: Any, event: str) -> None:
        path = self._real(name, follow=event in ("open", "os.truncate"))
        if path is None or path in self._changed:
            return
        existed = os.path.lexists(path)
        if existed and event == "os.mkdir":
            note("folder", path=path)
            return
        if len(self._changed) > _MAX_REMEMBERED:
            self._changed.clear()
        self._changed.add(path)
        mirror = self._orders.mirror
        if existed and self._orders.keep and not (mirror and path.startswith(f"{mirror}/")):
            try:
                _keep(Path(path))
            except OSError:
                note("fault", text=f"no copy could be kept of {path}")
                if mirror:
                    os._exit(1)
        note("changed", path=path, existed=existed, by_mkdir=event == "os.mkdir")

    def _listing(self, name: Any) -> None:
        path = self._real(name)
        is_new = path and path not in self._listed and len(self._listed) < _MAX_LISTINGS
        if path and is_new and (source := users_line()):
            self._listed.add(path)
            with suppress(OSError):
                found = posix.listdir(os.fsencode(path))
                order, names = (zlib.crc32(b"/".join(each)) for each in (found, sorted(found)))
                note("listed", path=path, names=names, order=order, source=source)


def _keep(path: Path) -> None:
    """The first process to come here for this path makes the copy that counts."""
    target = Path(FOLDER, KEPT, kept_name(str(path)))
    if os.path.lexists(target) or not (path.is_file() or path.is_dir() or path.is_symlink()):
        return
    partial = target.with_suffix(f".{os.getpid()}")
    with unrecorded():
        copy_entry(path, partial)
    if not os.path.lexists(target):
        partial.rename(target)


def copy_entry(source: Path, target: Path) -> None:
    if source.is_dir() and not source.is_symlink():
        shutil.copytree(source, target, symlinks=True)
    else:
        shutil.copy2(source, target, follow_symlinks=False)


def _announce(name: Any, writing: bool) -> None:
    """Raise the audit event that code in C++ or Rust does not."""
    if isinstance(name, (str, os.PathLike)):
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC if writing else os.O_RDONLY
        sys.audit("open", os.fspath(name), "w" if writing else "r", flags)


def _announce_torch(torch: Any) -> None:
    writer = torch.serialization._open_zipfile_writer_file
    observe(writer, "__init__", lambda _, name: _announce(name, True))


def _announce_safetensors(module: Any) -> None:
    observe(module, "save_file", lambda tensors, filename, *_, **__: _announce(filename, True))
    observe(module, "load_file", lambda filename, *_, **__: _announce(filename, False))
