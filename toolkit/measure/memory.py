"""The memory that a worker has used."""

from dataclasses import dataclass
from typing import Any

from ..backends.devices import ask_driver
from ..backends.proxy import Worker


@dataclass(frozen=True)
class Memory:
    """Of the whole process, the framework's own code and buffers included."""

    peak_resident_bytes: int
    peak_gpu_bytes: int | None


def peak_memory(worker: Worker, device: str) -> Memory:
    gpu_bytes = _gpu_bytes(worker.pid) if device == "cuda" else None
    return Memory(worker.session.peak_resident_bytes(), gpu_bytes)


def _gpu_bytes(pid: int) -> int | None:
    """Ask the driver, so that all frameworks are measured alike.

    Their allocators keep what they once took, so the present use is the peak. The driver does
    not know the process by this id in a container or under WSL, and then the answer is None.
    """

    def ask(driver: Any, gpus: list[Any]) -> int | None:
        users = [p for gpu in gpus for p in driver.nvmlDeviceGetComputeRunningProcesses(gpu)]
        return sum(user.usedGpuMemory or 0 for user in users if user.pid == pid) or None

    return ask_driver(ask)
