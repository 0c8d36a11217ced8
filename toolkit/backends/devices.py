"""Chooses the device of the sides that name none of their own."""

import re
import shutil
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from ..core.errors import SamerunError, WorkerError
from .pool import Pool
from .proxy import WorkerSpec

T = TypeVar("T")

_MIN_DRIVER = {"12": 525, "13": 580}  # by the major version of CUDA


@dataclass(frozen=True)
class DeviceChoice:
    name: str  # "cpu" or "cuda"
    reason: str


def has_nvidia_driver() -> bool:
    """Say whether CUDA could work at all, without the seconds that a framework's import takes."""
    nodes = ("/proc/driver/nvidia", "/dev/nvidiactl", "/dev/dxg")  # the last is WSL's
    return any(Path(node).exists() for node in nodes) or shutil.which("nvidia-smi") is not None


def ask_driver(ask: Callable[[Any, list[Any]], T]) -> T | None:
    """Give `ask` the NVML module and each GPU's handle. Return None if the driver cannot say."""
    if not has_nvidia_driver():
        return None
    import pynvml

    with suppress(pynvml.NVMLError), ExitStack() as stack:
        pynvml.nvmlInit()
        stack.callback(pynvml.nvmlShutdown)
        gpus = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        return ask(pynvml, list(gpus))
    return None


def cuda_obstacle(pool: Pool, specs: Sequence[WorkerSpec]) -> str | None:
    """Say why not all of these can use CUDA, or return None.

    Seeing a GPU is not enough: OneFlow's wheel has no code for newer cards, and finds that out
    by aborting. So a throwaway worker runs real operators.
    """
    if not has_nvidia_driver():
        return "this machine has no NVIDIA driver"
    with pool.running([replace(spec, device=None) for spec in specs]) as workers:
        for worker in workers:
            name = f"{worker.spec.backend.name} {worker.info.version}"
            if not worker.info.sees_cuda:
                package = worker.spec.backend.gpu_package
                why = f", for which it needs the package {package}" if package else ""
                return f"{name} sees no usable GPU{why or _driver_remedy(worker.info.version)}"
            try:
                worker.use_device("cuda")
            except WorkerError as error:
                return f"{name} sees a GPU but cannot compute on it ({error})"
    return None


def _driver_remedy(version: str) -> str:
    """A build such as 2.14.1+cu130 needs a driver for its major version of CUDA."""
    built = re.search(r"\+cu(\d\d)", version)
    supported = ask_driver(lambda driver, _: driver.nvmlSystemGetCudaDriverVersion() // 1000)
    if not (built and supported and supported < int(built[1])):
        return ""
    least = f" to {_MIN_DRIVER[built[1]]} or newer" if built[1] in _MIN_DRIVER else ""
    return (
        f", because it is built for CUDA {built[1]} and the NVIDIA driver stops at CUDA "
        f"{supported}. Update the driver{least}, or install a build for CUDA {supported}"
    )


def choose_device(pool: Pool, requested: str, specs: Sequence[WorkerSpec]) -> DeviceChoice:
    """Resolve auto, cpu or cuda. Asking for CUDA where it does not work is an error."""
    for spec in (spec for spec in specs if spec.device == "cuda"):
        if obstacle := cuda_obstacle(pool, [spec]):
            raise SamerunError(f"--{spec.role}-device cuda cannot be used: {obstacle}.")
    if not (others := [spec for spec in specs if not spec.device]):
        return DeviceChoice(specs[0].device or "cpu", "requested")
    if requested == "cpu":
        return DeviceChoice("cpu", "requested")
    obstacle = cuda_obstacle(pool, others)
    if obstacle is None:
        who = "both sides" if len(others) == len(specs) else f"the {others[0].role}"
        reason = "requested" if requested == "cuda" else f"auto: {who} computed on the GPU"
        return DeviceChoice("cuda", reason)
    if requested == "cuda":
        raise SamerunError(f"--device cuda cannot be used: {obstacle}. Use --device cpu or auto.")
    return DeviceChoice("cpu", f"auto: {obstacle}")
