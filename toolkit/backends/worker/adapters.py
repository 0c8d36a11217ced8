"""What differs between the frameworks. All other worker code is written once, over `lib`."""

import importlib
import os
import platform
import sys
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from .packages import installed_packages
from .wire import Array, Inputs, map_inputs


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

    def use_device(self, device: str) -> str | None:
        """Switch device, prove it with real operators, and return the GPU's name if it is one."""
        self.device = device
        ones = self.tensor(np.ones((1, 1, 4, 4), np.float32))
        sums = self.lib.nn.functional.conv2d(ones, ones).reshape(1, 1)
        square = self.array(self.lib.matmul(sums, sums)).item()
        if square != 16**2:
            raise RuntimeError(f"a test convolution and product gave {square}, not 256")
        return str(self.lib.cuda.get_device_name(0)) if device == "cuda" else None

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


ADAPTERS: dict[str, type[Adapter]] = {"torch": TorchAdapter, "oneflow": OneFlowAdapter}
