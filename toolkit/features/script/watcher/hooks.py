"""Ways into a script that cannot hurt it, and the notes that the watcher leaves for the host."""

from __future__ import annotations

import functools
import importlib.util
import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import FrameType
from typing import Any

from ....core.usage import is_users
from .orders import NOTES_FILE, VARIABLE

FOLDER = os.environ.get(VARIABLE, "")
_MAX_REMEMBERED = 10_000  # notes. Past that, one may be written twice.
_noted: set[str] = set()
_waiting: dict[str, list[Callable[[Any], None]]] = {}


def note(kind: str, **facts: object) -> bool:
    """Tell the host, at once and only once. Return whether it was news."""
    line = json.dumps({"kind": kind, **facts}) + "\n"
    if line in _noted:
        return False
    if len(_noted) > _MAX_REMEMBERED:
        _noted.clear()
    _noted.add(line)
    file = os.open(f"{FOLDER}/{NOTES_FILE}", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    try:
        os.write(file, line.encode())
    finally:
        os.close(file)
    return True


def guarded(observer: Callable[..., Any]) -> Callable[..., Any]:
    """Return the function, with any failure turned into a note."""

    @functools.wraps(observer)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return observer(*args, **kwargs)
        except Exception as error:
            # The script's own handler of a signal, or PyTorch's for a dead worker, may raise here.
            if _comes_from_a_handler(error):
                raise
            with suppress(OSError):
                note("fault", text=f"{observer.__name__}: {type(error).__name__}")
        return None

    return call


def _comes_from_a_handler(error: Exception) -> bool:
    import signal
    import traceback

    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    codes = {getattr(handler, "__code__", None) for handler in handlers}
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))


def replace(owner: Any, name: str, by: Callable[..., Any]) -> None:
    """Make calls go to `by`, which gets the original function before their arguments."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        return by(original, *args, **kwargs)

    if isinstance(owner, type(sys)):  # so that it can be pickled, for a spawned worker
        call.__module__, call.__qualname__ = owner.__name__, name
    setattr(owner, name, call)


def observe(owner: Any, name: str, observer: Callable[..., Any]) -> None:
    """Show `observer` the arguments of each call, before it is made."""
    safe = guarded(observer)

    def watched(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        safe(*args, **kwargs)
        return original(*args, **kwargs)

    replace(owner, name, watched)


def after_import(name: str, action: Callable[[Any], None]) -> None:
    """Give `action` the module as soon as the script has imported it, if it ever does."""
    if name in sys.modules:
        guarded(action)(sys.modules[name])
        return
    if not _waiting:
        sys.meta_path.insert(0, _Finder())
    _waiting.setdefault(name, []).append(guarded(action))


class _Finder:
    def __init__(self) -> None:
        self._asking: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if not _waiting.get(name) or name in self._asking:
            return None
        self._asking.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._asking.discard(name)

        def load(original: Any, module: Any) -> None:
            original(module)
            while module.__name__ == name and _waiting[name]:
                _waiting[name].pop(0)(module)

        if spec and spec.loader:
            replace(spec.loader, "exec_module", load)
        return spec


def stack() -> Iterator[FrameType]:
    """Yield the frames that are not the watcher's, from the innermost."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if not str(frame.f_globals.get("__name__")).startswith(__package__):
            yield frame
        frame = frame.f_back


@functools.lru_cache(maxsize=4096)
def _is_users_code(file: str) -> bool:
    return not file.startswith("<") and is_users(os.path.realpath(file))


def is_users_frame(frame: FrameType) -> bool:
    return _is_users_code(frame.f_code.co_filename)


def users_line() -> str | None:
    """Return the innermost `file:line` of the user's that led here, other than by an import."""
    for frame in stack():
        if is_users_frame(frame):
            return f"{os.path.realpath(frame.f_code.co_filename)}:{frame.f_lineno}"
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            break
    return None
