"""The backends that can be a side of a comparison."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path


@dataclass(frozen=True)
class Backend:
    """A framework, the mode that it runs in, and how to get an interpreter that has it."""

    name: str
    framework: str  # the worker's adapter
    python: Callable[[], Path]
    counters: tuple[str, ...]  # operation counters that understand its models
    environment: Mapping[str, str] = field(default_factory=dict)
    mode: str = "eager"  # the worker's trainer
    queues_work: bool = False  # a call returns before its work is done, on a CPU too
    profiled_devices: tuple[str, ...] = ("cpu", "cuda")  # where its profiler gives kernel times

    @property
    def eager(self) -> "Backend":
        """The same framework in the mode that can be looked into."""
        return BACKENDS[self.framework]


def _oneflow_python() -> Path:
    from .oneflow_env import ensure_python

    return ensure_python()


_TORCH = Backend("torch", "torch", lambda: Path(sys.executable), counters=("thop",))
_ONEFLOW = Backend(
    "oneflow",
    "oneflow",
    _oneflow_python,
    counters=("flowflops_eager", "flowflops_graph"),
    environment={"ONEFLOW_EP_CUDA_ENABLE_TF32_EXECUTION": "0"},  # on by default
    queues_work=True,
    profiled_devices=("cuda",),  # without a GPU driver it aborts
)

BACKENDS = {
    backend.name: backend
    for backend in (
        _TORCH,
        _ONEFLOW,
        replace(_TORCH, name="torch-compile", mode="compile"),
        replace(_ONEFLOW, name="oneflow-graph", mode="graph"),
    )
}

ROLES = ("reference", "candidate")
