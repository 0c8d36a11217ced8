"""The memory that a worker has used, and the allocator under which it is timed."""

import platform
from dataclasses import dataclass

from ..backends.process import Worker
from ..core.errors import InputError
from .timing import Allocator


@dataclass(frozen=True)
class Memory:
    """Of the whole process, the framework's own code and buffers included."""

    peak_resident_bytes: int
    peak_gpu_bytes: int | None


def choose_allocator(requested: str) -> Allocator:
    """Resolve auto, steady or system. Only glibc's malloc can be made steady."""
    possible = platform.libc_ver()[0] == "glibc"
    if requested == "steady" and not possible:
        raise InputError("--allocator steady needs Linux with glibc. Use --allocator auto.")
    return "steady" if possible and requested != "system" else "system"


def peak_memory(worker: Worker, device: str) -> Memory:
    gpu_bytes = _gpu_bytes(worker.pid) if device == "cuda" else None
    return Memory(worker.call("peak_resident_bytes"), gpu_bytes)


def _gpu_bytes(pid: int) -> int | None:
    """Ask the driver, so that all frameworks are measured alike.

    Their allocators keep what they once took, so the present use is the peak. The driver does
    not know the process by this id in a container or under WSL, and then the answer is None.
    """
    import pynvml

    try:
        pynvml.nvmlInit()
        try:
            gpus = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
            users = [p for gpu in gpus for p in pynvml.nvmlDeviceGetComputeRunningProcesses(gpu)]
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError:
        return None
    return sum(user.usedGpuMemory or 0 for user in users if user.pid == pid) or None
