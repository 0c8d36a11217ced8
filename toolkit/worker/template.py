"""A process that imports PyTorch once, and forks a fresh worker whenever the host asks.

Each request and each answer is one packet of JSON. A fork comes with its socket and its log.
"""

import ctypes
import gc
import importlib
import json
import mmap
import os
import socket
import sys
from contextlib import suppress
from random import SystemRandom
from typing import Any

from ..core.usage import is_users

PACKET_BYTES = 1 << 20
# These start no thread and open no device when they are imported, so a fork of them is sound.
_SHAREABLE = ("diffusers", "timm", "torch", "torchaudio", "torchvision", "transformers")
_padding: list[object] = []


def shareable_modules() -> list[str]:
    """Return the installed modules of this process that a template may import ahead."""
    return [
        name
        for name, module in list(sys.modules.items())
        if name.partition(".")[0] in _SHAREABLE
        and isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str)
        and not is_users(file)
    ]


def serve_forks(socket_fd: int) -> int:
    """Return only in a fork, with the socket on which that is to serve."""
    gc.disable()
    importlib.import_module("torch").set_num_threads(1)  # OpenMP's threads do not survive a fork
    _import(["torch._dynamo", f"{__package__}.runners.pytorch"], {})
    with socket.socket(fileno=socket_fd) as channel:
        while True:
            packet, files, _, _ = socket.recv_fds(channel, PACKET_BYTES, 2)
            if not packet:
                os._exit(0)
            request, answer = json.loads(packet), None
            if "modules" in request:
                _import(**request)
            elif "poll" in request:
                pid, status = os.waitpid(request["poll"], os.WNOHANG)
                answer = os.waitstatus_to_exitcode(status) if pid else None
            elif not (answer := os.fork()):
                _become_worker(files[1], request["variables"])
                return files[0]
            for file in files:
                os.close(file)
            channel.send(json.dumps(answer).encode())


def _import(modules: list[str], variables: dict[str, str]) -> None:
    """`variables` are those that a worker had when it imported them."""
    before = dict(os.environ)
    os.environ.update(variables)
    for name in modules:
        with suppress(Exception):  # the worker meets it again, and can tell the user
            importlib.import_module(name)
    _set_environment(before)
    gc.freeze()


def _set_environment(variables: dict[str, str]) -> None:
    os.environ.clear()
    os.environ.update(variables)


def _become_worker(log: int, variables: dict[str, str]) -> None:
    os.setsid()
    for stream in (1, 2):
        os.dup2(log, stream)
    os.close(log)
    _set_environment(variables)
    sys.dont_write_bytecode = bool(variables.get("PYTHONDONTWRITEBYTECODE"))
    # Else every fork would have its arrays at the same addresses, and the same luck with caches.
    chance: Any = SystemRandom().randrange
    ctypes.CDLL(None).malloc(16 * chance(1, 8000))
    _padding.append(mmap.mmap(-1, mmap.PAGESIZE * chance(1, 1024)))
