"""The backends that can be a side of a comparison."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Backend:
    """A framework, and how to get an interpreter that has it."""

    name: str
    framework: str  # the worker's adapter
    python: Callable[[], Path]
    counters: tuple[str, ...]  # operation counters that understand its models
    environment: Mapping[str, str] = field(default_factory=dict)


def _oneflow_python() -> Path:
    from toolkit.backends.oneflow_env import ensure_python

    return ensure_python()


BACKENDS = {
    backend.name: backend
    for backend in (
        Backend("torch", "torch", lambda: Path(sys.executable), counters=("thop",)),
        Backend(
            "oneflow",
            "oneflow",
            _oneflow_python,
            counters=("flowflops_eager", "flowflops_graph"),
            environment={"ONEFLOW_EP_CUDA_ENABLE_TF32_EXECUTION": "0"},  # on by default
        ),
    )
}
