"""What differs between frameworks with PyTorch's API. The rest is written once, over `lib`."""

import importlib.metadata
import random
import sys
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from ....core.arrays import Array, Inputs, Tensors, map_inputs
from ....core.errors import InputError
from ...failures import blame_user, input_failure
from ...models import build_from_file, seed_generators
from ...protocols import ModelSpec, Runner, RuntimeFacts
from ...trees import Arguments, as_arguments

_PROFILED_CALLS = 5


def dtype_of(tensor: Any) -> str:
    return str(tensor.dtype).rpartition(".")[2]


def median_call_s(events_us: list[float]) -> float | None:
    """The events are in order of time, and each call makes the same ones."""
    calls = np.array_split(events_us, _PROFILED_CALLS)
    return float(np.median([call.sum() for call in calls])) / 1e6 or None


class Adapter(Runner):
    """A framework with PyTorch's API, on one device, with TF32 and cuDNN autotuning off."""

    module: str
    zoo_module: str
    mode = "eager"

    def __init__(self, threads: int) -> None:
        self.lib: Any = importlib.import_module(self.module)
        self.lib.set_num_threads(threads)
        self.threads = threads
        self.device = "cpu"

    @abstractmethod
    def synchronize(self) -> None:
        """Wait until all work that was started has ended."""

    def describe(self) -> RuntimeFacts:
        sees_cuda = bool(self.lib.cuda.is_available())
        return RuntimeFacts(self.module, str(self.lib.__version__), sees_cuda, self.numerics())

    def describe_zoo(self) -> str:
        importlib.import_module(f"{self.zoo_module}.models")  # fails if built for another release
        return f"{self.zoo_module} {importlib.metadata.version(self.zoo_module)}"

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
        """Prove the device with real operators."""
        self.device = device
        ones = self.tensor(np.ones((1, 1, 4, 4), np.float32))
        sums = self.lib.nn.functional.conv2d(ones, ones).reshape(1, 1)
        square = self.array(self.lib.matmul(sums, sums)).item()
        if square != 16**2:
            raise RuntimeError(f"a test convolution and product gave {square}, not 256")
        return str(self.lib.cuda.get_device_name()) if device == "cuda" else None

    def choose_gpu(self, index: int) -> None:
        """Before `use_device`, which would else leave each rank with a context on the first GPU."""
        if (count := self.lib.cuda.device_count()) <= index:
            raise InputError(
                f"Each rank needs a GPU of its own, and this machine shows {count}. Start no more "
                "ranks on it than that, check CUDA_VISIBLE_DEVICES, or use --device cpu."
            )
        self.lib.cuda.set_device(index)

    def join(
        self, rank: int, world_size: int, meeting: str, backend: str | None, timeout_s: float
    ) -> None:
        """Become one rank of a group. `meeting` is PyTorch's init_method.

        OneFlow has already joined at its import.
        """

    def seed(self, seed: int) -> None:
        seed_generators(seed)
        self.lib.manual_seed(seed)

    def has_drawn(self, seed: int) -> bool:
        """Say whether a global generator has been used since it got this seed."""

        def next_numbers() -> list[float]:
            ours = [self.lib.rand(1, device=device).item() for device in {"cpu", self.device}]
            return [*ours, random.random(), np.random.random()]  # noqa: NPY002

        found = next_numbers()
        self.seed(seed)
        return found != next_numbers()

    def build(self, spec: ModelSpec, seed: int) -> Any:
        """Return a new module, from the user's file or from the framework's zoo."""
        self.seed(seed)
        model = self._construct(spec, seed)
        lazy = [p for p in model.parameters() if type(p).__name__ == "UninitializedParameter"]
        if lazy and spec.example is not None:
            args, kwargs = self.arguments(model, spec.example, dtype_of(lazy[0]))
            with blame_user(*input_failure(spec.example)), self.lib.no_grad():
                model.to(self.device).eval()(*args, **kwargs)
        return model

    def _construct(self, spec: ModelSpec, seed: int) -> Any:
        if spec.path is None:
            return self._from_zoo(spec.zoo_names.get(self.zoo_module, spec.function))(
                **spec.arguments
            )
        remedy = (
            f"This side needs a function without arguments that returns a {self.module}.nn.Module."
            " In a comparison, --model and --candidate-model give each side its own."
        )
        if self.module == "oneflow":  # the default candidate, so it may not have been meant
            remedy += " For a PyTorch model, give another --candidate, such as onnxruntime."
        if not isinstance(model := build_from_file(spec, seed, remedy), self.lib.nn.Module):
            kind = f"{type(model).__module__}.{type(model).__name__}"
            raise InputError(f"{spec.path}:{spec.function} returned a {kind}. {remedy}")
        return model

    def _from_zoo(self, name: str) -> Any:
        zoo = self.zoo_module
        remedy = f"Install the {zoo} that matches its {self.module}, or give FILE.py:FUNC."
        with blame_user(f"{sys.executable} cannot give {zoo}'s {name}", remedy):
            return getattr(importlib.import_module(f"{zoo}.models"), name)

    def tensor(self, array: Array, beside: Any = None) -> Any:
        """With `beside`, on that tensor's device: a packed sequence's sizes stay on the CPU."""
        device = self.device if beside is None else beside.device
        return self.lib.tensor(array, dtype=getattr(self.lib, array.dtype.name), device=device)

    def inputs(self, inputs: Inputs, dtype: str) -> Any:
        """Return a tensor for each array. Floats get `dtype`, and integers keep their own."""

        def convert(array: Array) -> Any:
            if array.dtype.kind == "f" and dtype == "bfloat16":  # which NumPy lacks
                return self.tensor(array).to(self.lib.bfloat16)
            return self.tensor(array.astype(dtype) if array.dtype.kind == "f" else array)

        return map_inputs(inputs, convert)

    def arguments(self, model: Any, inputs: Inputs, dtype: str) -> Arguments:
        return self._placed(model, self.inputs(inputs, dtype))

    def _placed(self, model: Any, tensors: Any) -> Arguments:
        return as_arguments(model, tensors)

    def presented(self, converted: Any) -> Tensors:
        """Take what a user's converter has made of the weights."""
        return {
            str(name): self.array(one) if isinstance(one, self.lib.Tensor) else np.asarray(one)
            for name, one in converted.items()
        }

    def array(self, tensor: Any) -> Array:
        """Return a copy of the values, which a caller in this process may keep."""
        if dtype_of(tensor) == "bfloat16":  # which NumPy lacks
            tensor = tensor.float()
        return np.array(tensor.detach().cpu().numpy())
