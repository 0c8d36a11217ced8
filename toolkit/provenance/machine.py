"""The machine that a run is on, and the environment variables that can change its numbers."""

import getpass
import os
import platform
import socket
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from ..backends.devices import ask_driver
from .secrets import masked

IMAGE_VARIABLE = "SAMERUN_IMAGE_ID"  # set by `samerun image run`
VARIABLES = (
    "ATEN_CPU_CAPABILITY",
    "CUBLAS_WORKSPACE_CONFIG",
    "CUDA_LAUNCH_BLOCKING",
    "CUDA_VISIBLE_DEVICES",
    "DNNL_MAX_CPU_ISA",
    "GOMP_CPU_AFFINITY",
    "KMP_AFFINITY",
    "LD_PRELOAD",
    "MKL_CBWR",
    "MKL_ENABLE_INSTRUCTIONS",
    "OMP_PROC_BIND",
    "OMP_WAIT_POLICY",
    "ONEDNN_DEFAULT_FPMATH_MODE",
    "ONEDNN_MAX_CPU_ISA",
    "OPENBLAS_CORETYPE",
    "PYTHONHASHSEED",
    "PYTORCH_CUDA_ALLOC_CONF",
)
# The instruction sets by which the frameworks choose kernels.
_FEATURES = {"avx", "avx2", "fma", "avx512f", "avx512_bf16", "amx_tile", "asimd", "sve"}


@dataclass(frozen=True)
class Hardware:
    system: str
    cpu: str | None
    cpu_features: str | None
    cores: int | None
    memory_gb: int
    gpus: str | None
    gpu_driver: str | None


def describe_hardware() -> Hardware:
    facts: dict[str, str] = {}
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        for line in lines:
            if not line.strip():  # the first processor is enough
                break
            name, _, value = line.partition(":")
            facts[name.strip()] = value.strip()
    flags = facts.get("flags") or facts.get("Features") or ""
    return Hardware(
        f"{platform.system()} {platform.machine()}",
        facts.get("model name") or platform.processor() or None,
        " ".join(sorted(_FEATURES.intersection(flags.split()))) or None,
        psutil.cpu_count(logical=False),
        round(psutil.virtual_memory().total / 2**30),
        *_gpus_and_driver(),
    )


def _gpus_and_driver() -> tuple[str | None, str | None]:
    def ask(driver: Any, gpus: list[Any]) -> tuple[str, str]:
        return ", ".join(map(driver.nvmlDeviceGetName, gpus)), driver.nvmlSystemGetDriverVersion()

    return ask_driver(ask) or (None, None)


def named_variables() -> dict[str, str]:
    return {name: masked(os.environ[name]) for name in VARIABLES if name in os.environ}


def user_name() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's uid need not have a name
        return None


def host_name() -> str:
    return socket.gethostname()
