"""This process's resident memory."""

import re
import resource
import sys
from pathlib import Path


def peak_resident_bytes() -> int:
    """Return the most memory that this process has held in RAM."""
    if sys.platform == "linux":
        # Not ru_maxrss: on Linux it survives exec, so it starts at the host's size.
        match = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
        if match:
            return int(match[1]) * 1024
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
