"""This process's resident memory, and its allocator."""

import ctypes
import re
import resource
import sys
from pathlib import Path

_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4


def steady_allocator() -> None:
    """Make glibc's malloc keep what is freed, for the rest of this process's life.

    By default it returns some memory after each step and faults it in again. How much depends on
    the heap's chance layout, so two processes of one program can differ by 30% for good.
    """
    mallopt = ctypes.CDLL(None).mallopt
    if not (mallopt(_M_TRIM_THRESHOLD, -1) and mallopt(_M_MMAP_MAX, 0)):
        raise RuntimeError("malloc refused the settings. Use --allocator system.")


def peak_resident_bytes() -> int:
    """Return the most memory that this process has held in RAM."""
    if sys.platform == "linux":
        # Not ru_maxrss: on Linux it survives exec, so it starts at the host's size.
        match = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
        if match:
            return int(match[1]) * 1024
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
