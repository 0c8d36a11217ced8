"""Names the process that is making a run, so that another can tell when it is gone."""

import hashlib
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import psutil

from .machine import host_name

_SAME_START_S = 2


@dataclass(frozen=True)
class Owner:
    place: str  # where the pid means something: a machine, or a container on it
    pid: int
    started_s: int  # after the boot, which no change of the clock moves. A pid is used again.

    @classmethod
    def this(cls) -> Self:
        return cls(_place(), os.getpid(), _started_s(psutil.Process()))

    @classmethod
    def parse(cls, text: str) -> Self | None:
        match = re.fullmatch(r"(\w+):([1-9][0-9]{0,8}):([0-9]{1,12})", text)
        return cls(match[1], int(match[2]), int(match[3])) if match else None

    def __str__(self) -> str:
        return f"{self.place}:{self.pid}:{self.started_s}"

    def is_gone(self) -> bool | None:
        """Return None where that cannot be told from here."""
        if self.place != _place():
            return None
        try:
            process = psutil.Process(self.pid)
            is_another = abs(_started_s(process) - self.started_s) > _SAME_START_S
            return is_another or process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True
        except psutil.AccessDenied:
            return None


def _started_s(process: psutil.Process) -> int:
    return max(0, round(process.create_time() - psutil.boot_time()))


def _place() -> str:
    parts = [host_name(), str(os.getuid())]  # another user's processes may be hidden
    with suppress(OSError):
        parts.append(str(Path("/proc/self/ns/pid").readlink()))
    with suppress(OSError):
        parts.append(Path("/etc/machine-id").read_text())
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:12]
