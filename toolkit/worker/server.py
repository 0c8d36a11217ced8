"""Answers the host's requests, one at a time."""

import ctypes
import gc
import importlib
import os
import platform
import re
import resource
import socket
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter
from typing import Any, Literal

import numpy as np

from ..core.errors import InputError, one_line
from ..core.packages import installed_packages
from . import wire
from .failures import is_out_of_memory, log_traceback, spoils_context
from .models import import_file
from .overlay import Taken, current_overlay
from .protocols import RuntimeFacts
from .template import shareable_modules

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # glibc's names for mallopt


@dataclass(frozen=True, kw_only=True)
class WorkerInfo(RuntimeFacts):
    """The fields are the keys of a worker in provenance.json."""

    python: str = platform.python_version()
    numpy: str = np.__version__
    executable: str = sys.executable
    packages: dict[str, str] = field(default_factory=installed_packages)
    gpu: str | None = None
    protocols: list[str] = field(repr=False)


@dataclass(frozen=True)
class Request:
    target: int  # an index of `Session.targets`
    method: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@dataclass(frozen=True)
class Failure:
    kind: Literal["input", "memory", "context", "error"]
    message: str


class Session:
    """What the host may ask of any worker. `targets` are itself, the runner, and its parts."""

    def __init__(self) -> None:
        self.targets: list[Any] = [self]
        self._seconds: dict[str, float] = {}

    def start(self, runner: str, threads: int, is_early: bool, *more: str) -> WorkerInfo:
        """`runner` is a class: MODULE:NAME within `runners`, or FILE.py:NAME. It gets `more`."""
        place, _, name = runner.rpartition(":")
        if place.endswith(".py"):
            module = import_file(Path(place), "samerun_user_runner")
        else:
            module = importlib.import_module(f".runners.{place}", __package__)
        self.targets.append(made := getattr(module, name)(threads, *more))
        if is_early:
            made.import_ahead()
        protocols = [base.__name__ for base in type(made).__mro__]
        return WorkerInfo(**vars(made.describe()), protocols=protocols)

    def attach(self, make: Callable[[Any], object]) -> int:
        self.targets.append(make(self.targets[1]))
        return len(self.targets) - 1

    def steady_allocator(self) -> None:
        """Make glibc's malloc keep what is freed, for the rest of this process's life.

        By default it returns some memory after each step and faults it in again. How much depends
        on the heap's chance layout, so two processes of one program can differ by 30% for good.
        """
        mallopt = ctypes.CDLL(None).mallopt
        if not (mallopt(_M_TRIM_THRESHOLD, -1) and mallopt(_M_MMAP_MAX, 0)):
            raise RuntimeError("malloc refused the settings. Use --allocator system.")

    def imports(self) -> tuple[list[str], dict[str, str]]:
        """Return the modules that a template may import ahead, and the variables that they saw."""
        return shareable_modules(), dict(os.environ)

    def taken(self) -> Taken | None:
        """Return what it has used of a commit, if it runs one."""
        return overlay.taken() if (overlay := current_overlay()) else None

    def seconds_of(self, method: str) -> float:
        """Return how long the last request of this name took."""
        return self._seconds[method]

    def peak_resident_bytes(self) -> int:
        """Return the most memory that this process has held in RAM."""
        if sys.platform == "linux":
            # Not ru_maxrss: on Linux it survives exec, so it starts at the host's size.
            match = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
            if match:
                return int(match[1]) * 1024
        unit = 1 if sys.platform == "darwin" else 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit

    def answer(self, request: Request) -> Any:
        try:
            method, started = getattr(self.targets[request.target], request.method), perf_counter()
            value = method(*request.args, **request.kwargs)
            self._seconds[request.method] = perf_counter() - started
            return value
        except Exception as error:
            # By its code, because a runner from a file has its own copy of the class.
            if getattr(error, "exit_code", None) == InputError.exit_code:
                return Failure("input", str(error))
            log_traceback()
            if is_out_of_memory(error):
                return Failure("memory", one_line(error))
            return Failure("context" if spoils_context(error) else "error", one_line(error))


def serve(socket_fd: int) -> None:
    """Serve until the host closes the socket. Standard output and error are only a log."""
    channel, session = socket.socket(fileno=socket_fd), Session()
    channel.set_inheritable(False)
    try:
        # The first request imports the framework. That takes a third longer with the collector
        # on, and leaves nothing to collect.
        gc.disable()
        wire.send(channel.sendall, session.answer(wire.receive(channel.recv_into)))
        gc.freeze()
        gc.enable()
        while True:
            wire.send(channel.sendall, session.answer(wire.receive(channel.recv_into)))
    except (EOFError, ConnectionError):
        sys.stdout.flush()
        os._exit(0)
