"""What differs between the frameworks. All other worker code is written once, over `lib`."""

import importlib
import os
import platform
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from ....core.packages import installed_packages
from ...failures import Mistake
from ...wire import Array, Inputs, map_inputs

_PROFILED_CALLS = 5


def _median_call_s(events_us: list[float]) -> float | None:
    """The events are in order of time, and each call makes the same ones."""
    calls = np.array_split(events_us, _PROFILED_CALLS)
    return float(np.median([call.sum() for call in calls])) / 1e6 or None


class Adapter(ABC):
    """A framework with PyTorch's API, on one device, with TF32 and cuDNN autotuning off."""

    module: str
    zoo_module: str

    def __init__(self, threads: int) -> None:
        self.lib: Any = importlib.import_module(self.module)
        self.lib.set_num_threads(threads)
        self.threads = threads
        self.device = "cpu"

    @abstractmethod
    def synchronize(self) -> None:
        """Wait until all work that was started has ended."""

    def describe(self) -> dict[str, Any]:
        return {
            "framework": self.module,
            "version": str(self.lib.__version__),
            "python": platform.python_version(),
            "numpy": np.__version__,
            "sees_cuda": bool(self.lib.cuda.is_available()),
            "executable": sys.executable,
            "packages": installed_packages(),
            "numerics": self.numerics(),
        }

    @abstractmethod
    def numerics(self) -> dict[str, Any]:
        """Return the settings in force that bear on rounding and on repeatability."""

    @abstractmethod
    def kernel_s(self, call: Callable[[], object]) -> float | None:
        """Return a call's time in kernels, by the framework's profiler."""

    def _repeat(self, call: Callable[[], object]) -> None:
        for _ in range(_PROFILED_CALLS):
            call()
        self.synchronize()

    def use_device(self, device: str) -> str | None:
        """Switch device, prove it with real operators, and return the GPU's name if it is one."""
        self.device = device
        ones = self.tensor(np.ones((1, 1, 4, 4), np.float32))
        sums = self.lib.nn.functional.conv2d(ones, ones).reshape(1, 1)
        square = self.array(self.lib.matmul(sums, sums)).item()
        if square != 16**2:
            raise RuntimeError(f"a test convolution and product gave {square}, not 256")
        return str(self.lib.cuda.get_device_name(0)) if device == "cuda" else None

    def join(self, rank: int, world_size: int, gpu: int, meeting: str, backend: str | None) -> None:
        """Become one rank of a group, with a GPU of its own. `meeting` is PyTorch's init_method."""
        if self.device == "cuda":
            if (gpus := self.lib.cuda.device_count()) <= gpu:
                raise Mistake(f"Rank {rank} needs a GPU of its own, and there are only {gpus}.")
            self.lib.cuda.set_device(gpu)

    def tensor(self, array: Array) -> Any:
        dtype = getattr(self.lib, array.dtype.name)
        return self.lib.tensor(array, dtype=dtype, device=self.device)

    def inputs(self, inputs: Inputs, dtype: str) -> Any:
        """Return a tensor for each array. Floats get `dtype`, and integers keep their own."""
        return map_inputs(
            inputs, lambda a: self.tensor(a.astype(dtype) if a.dtype.kind == "f" else a)
        )

    def array(self, tensor: Any) -> Array:
        """Return the values on the CPU. They may share memory with the tensor."""
        if str(tensor.dtype).endswith("bfloat16"):  # which NumPy lacks
            tensor = tensor.float()
        return np.asarray(tensor.detach().cpu().numpy())


class TorchAdapter(Adapter):
    module = "torch"
    zoo_module = "torchvision"

    def __init__(self, threads: int) -> None:
        super().__init__(threads)
        self.lib.backends.cuda.matmul.allow_tf32 = False
        self.lib.backends.cudnn.allow_tf32 = False
        self.lib.backends.cudnn.benchmark = False

    def numerics(self) -> dict[str, Any]:
        backends = self.lib.backends
        return {
            "threads": self.lib.get_num_threads(),
            "tf32": backends.cuda.matmul.allow_tf32 or backends.cudnn.allow_tf32,
            "cudnn_benchmark": backends.cudnn.benchmark,
            "deterministic_algorithms": self.lib.are_deterministic_algorithms_enabled(),
            "cpu_capability": backends.cpu.get_cpu_capability(),
        }

    def synchronize(self) -> None:
        if self.device == "cuda":
            self.lib.cuda.synchronize()

    def join(self, rank: int, world_size: int, gpu: int, meeting: str, backend: str | None) -> None:
        super().join(rank, world_size, gpu, meeting, backend)  # OneFlow itself joins at import
        backend = backend or ("nccl" if self.device == "cuda" else "gloo")
        self.lib.distributed.init_process_group(backend, meeting, rank=rank, world_size=world_size)

    def kernel_s(self, call: Callable[[], object]) -> float | None:
        profiler, on_gpu = self.lib.profiler, self.device == "cuda"
        kinds = [profiler.ProfilerActivity.CPU, *[profiler.ProfilerActivity.CUDA] * on_gpu]
        self._repeat(call)  # the heap grows to its full size
        with profiler.profile(activities=kinds) as profile:
            self._repeat(call)
        events = profile.events()
        if on_gpu:
            times = [e.device_time_total for e in events if e.device_type.name == "CUDA"]
        else:
            times = [e.self_cpu_time_total for e in events if e.name.startswith("aten::")]
        return _median_call_s(times)


class OneFlowAdapter(Adapter):
    # OneFlow reads its TF32 setting from the environment: see the backend's entry in the registry.
    module = "oneflow"
    zoo_module = "flowvision"

    def numerics(self) -> dict[str, Any]:
        return {
            "threads": self.threads,  # it cannot be asked
            "tf32": os.environ.get("ONEFLOW_EP_CUDA_ENABLE_TF32_EXECUTION") != "0",
        }

    def synchronize(self) -> None:
        # Eager operators are asynchronous on the CPU too, and cuda.synchronize() ignores those.
        self.lib._oneflow_internal.eager.Sync()
        if self.device == "cuda":
            self.lib.cuda.synchronize()

    def kernel_s(self, call: Callable[[], object]) -> float | None:
        self._repeat(call)
        with self.lib.profiler.profile() as profile:
            self._repeat(call)
        kernels = [event for event in profile.events() if event.event_type.name == "Kernel"]
        return _median_call_s([event.cuda_time_total or 0 for event in kernels])


ADAPTERS: dict[str, type[Adapter]] = {"torch": TorchAdapter, "oneflow": OneFlowAdapter}
