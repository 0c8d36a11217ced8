"""The backends that can be a side of a comparison."""

import importlib.metadata
import importlib.util
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from . import oneflow_env
from .environments import Environment


@dataclass(frozen=True)
class Backend:
    """A runner, and what the host must know of it before it runs."""

    name: str
    runner: str  # its class: MODULE:NAME within `worker.runners`, or FILE.py:NAME
    framework: str  # the module that its interpreter must have
    installation: Callable[[], Environment] | None = None  # None is samerun's own
    counters: tuple[str, ...] = ()  # third-party operation counters that understand its models
    environment: Mapping[str, str] = field(default_factory=dict)
    compiles: str | None = None  # the backend whose models it compiles
    queues_work: bool = False  # a call returns before its work is done, on a CPU too
    profiled_devices: tuple[str, ...] = ("cpu", "cuda")  # where its profiler gives kernel times
    suffix: str | None = None  # of its models, if they are files
    extra: str | None = None  # samerun's that installs it
    modules: tuple[str, ...] = ()  # which that extra brings
    gpu_package: str | None = None  # that it needs for CUDA, and its extra does not bring
    plugin: str | None = None  # its entry point's MODULE:CLASS

    @property
    def runs_exports(self) -> bool:
        return bool(self.suffix or self.plugin)

    @property
    def eager(self) -> "Backend":
        """The same framework in the mode that can be looked into."""
        return BACKENDS[self.compiles] if self.compiles else self

    @property
    def missing(self) -> str | None:
        """Say what samerun's own interpreter lacks of it, and how to get that."""
        absent = [name for name in self.modules if not importlib.util.find_spec(name)]
        remedy = f"Run `pip install 'samerun[{self.extra}]'`."
        return f"{self.name} needs {', '.join(absent)}. {remedy}" if absent else None

    def python(self) -> Path:
        """Return its interpreter, whose environment is built on first use."""
        return self.installation().ensure() if self.installation else Path(sys.executable)


_TORCH = Backend("torch", "pytorch:TorchRunner", "torch", counters=("thop",))
_ONEFLOW = Backend(
    "oneflow",
    "oneflow:OneFlowRunner",
    "oneflow",
    oneflow_env.environment,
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
        replace(_TORCH, name="torch-compile", runner="pytorch:CompiledRunner", compiles="torch"),
        replace(
            _ONEFLOW, name="oneflow-graph", runner="oneflow:OneFlowGraphRunner", compiles="oneflow"
        ),
        Backend(
            "onnxruntime",
            "graphs.onnxruntime:OnnxRunner",
            "onnxruntime",
            suffix=".onnx",
            extra="onnx",
            modules=("onnx", "onnxruntime", "onnxscript"),
            gpu_package="onnxruntime-gpu",
        ),
        Backend(
            "jax",
            "flax.inspection:JaxRunner",
            "jax",
            extra="jax",
            modules=("jax", "flax", "optax"),
            gpu_package="jax[cuda13]",
        ),
        Backend("torch-export", "graphs.exported:ExportRunner", "torch", suffix=".pt2"),
        Backend("aot-inductor", "graphs.compiled:AotRunner", "torch", suffix=".pt2"),
    )
}


def plugins() -> list[tuple[str, Backend]]:
    """Return each with its package's name. None is imported here, so none can harm the host."""
    return [
        (
            entry.dist.name if entry.dist else entry.value,
            Backend(
                entry.name,
                "graphs.plugin:PluginRunner",
                re.split("[.:]", entry.value)[0],
                plugin=entry.value,
            ),
        )
        for entry in importlib.metadata.entry_points(group="samerun.runtimes")
    ]


for _, _plugin in plugins():
    BACKENDS.setdefault(_plugin.name, _plugin)  # it never takes another's place

ROLES = ("reference", "candidate")
