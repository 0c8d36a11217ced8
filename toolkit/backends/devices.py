"""Chooses the one device that both sides use."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..core.errors import SamerunError, WorkerError
from .pool import running
from .process import WorkerSpec


@dataclass(frozen=True)
class DeviceChoice:
    name: str  # "cpu" or "cuda"
    reason: str


def has_nvidia_driver() -> bool:
    """Say whether CUDA could work at all, without the seconds that a framework's import takes."""
    nodes = ("/proc/driver/nvidia", "/dev/nvidiactl", "/dev/dxg")  # the last is WSL's
    return any(Path(node).exists() for node in nodes) or shutil.which("nvidia-smi") is not None


def cuda_obstacle(specs: Sequence[WorkerSpec]) -> str | None:
    """Say why not all of these can use CUDA, or return None.

    Seeing a GPU is not enough: OneFlow's wheel has no code for newer cards, and finds that out
    by aborting. So a throwaway worker runs real operators.
    """
    if not has_nvidia_driver():
        return "this machine has no NVIDIA driver"
    with running(specs) as workers:
        for worker in workers:
            name = f"{worker.spec.backend.name} {worker.info['version']}"
            if not worker.info["sees_cuda"]:
                return f"{name} sees no usable GPU"
            try:
                worker.call("use_device", device="cuda")
            except WorkerError as error:
                return f"{name} sees a GPU but cannot compute on it ({error})"
    return None


def choose_device(requested: str, specs: Sequence[WorkerSpec]) -> DeviceChoice:
    """Resolve auto, cpu or cuda. Asking for CUDA where it does not work is an error."""
    if requested == "cpu":
        return DeviceChoice("cpu", "requested")
    obstacle = cuda_obstacle(specs)
    if obstacle is None:
        reason = "requested" if requested == "cuda" else "auto: both sides computed on the GPU"
        return DeviceChoice("cuda", reason)
    if requested == "cuda":
        raise SamerunError(f"--device cuda cannot be used: {obstacle}. Use --device cpu or auto.")
    return DeviceChoice("cpu", f"auto: {obstacle}")
