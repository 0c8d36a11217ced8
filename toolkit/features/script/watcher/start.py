"""Installs the parts of the watcher that the host has ordered."""

from __future__ import annotations

import atexit
import json
import os
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from ....core.packages import installed_packages
from ....core.usage import record_usage
from . import hooks
from .files import FileWatcher
from .orders import ORDERS_FILE, Orders

_MAX_ASKED = 100  # PyTorch reads some variables in every step
_asked: Counter[object] = Counter()


def start() -> None:
    orders = Orders(**json.loads(Path(hooks.FOLDER, ORDERS_FILE).read_bytes()))
    _describe_python()
    if orders.mirror:
        from . import mirrored, pins

        mirrored.install(orders)
        pins.install(orders.pins)
    if orders.usage:
        record_usage(orders.usage)
    FileWatcher(orders).install()
    hooks.observe(type(os.environ), "__getitem__", _note_variable)

    atexit.register(hooks.guarded(_note_imports))

    def watch_steps(torch: Any) -> None:
        from .steps import StepRecorder

        StepRecorder(torch, orders).install()
        hooks.note("torch", executable=sys.executable)

    hooks.after_import("torch", watch_steps)


def _describe_python() -> None:
    version = ".".join(map(str, sys.version_info[:3]))
    facts = {"python": version, "packages": installed_packages(), "path": sys.path}
    hooks.note("python", executable=sys.executable, **facts)


def _note_imports() -> None:
    hooks.note("imported", names=sorted({name.partition(".")[0] for name in list(sys.modules)}))


def _note_variable(_: object, name: object) -> None:
    """Note a variable that the user's code asks for by name, and not by copying them all."""
    _asked[name] += 1
    for frame in hooks.stack() if _asked[name] <= _MAX_ASKED else ():
        if frame.f_code.co_name not in ("get", "getenv", "__contains__", "setdefault"):
            if isinstance(name, str) and hooks.is_users_frame(frame):
                hooks.note("variable", name=name)
            return
