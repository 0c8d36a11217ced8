"""PyTorch, eager and under `torch.compile`."""

import importlib
import re
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import numpy as np

from ...core.arrays import Array, Inputs
from ..models import seed_generators
from ..protocols import LayerCall, Layout, ModelSpec, Scene, TrainingBatch
from ..trees import Arguments, tensors_in
from .eager.adapter import dtype_of, median_call_s
from .eager.loaded import release_memory
from .eager.replay import intercepted
from .eager.runner import EagerRunner
from .sources import caller

_NARROW = ("bfloat16", "float16", "float8_e4m3fn", "float8_e5m2")
_QUANTISED = re.compile(r"torch\.ao\.nn\.(intrinsic\.)?quantized")


class TorchRunner(EagerRunner):
    module = "torch"
    zoo_module = "torchvision"

    def __init__(self, threads: int) -> None:
        super().__init__(threads)
        self.lib.backends.cuda.matmul.allow_tf32 = False
        self.lib.backends.cudnn.allow_tf32 = False
        self.lib.backends.cudnn.benchmark = False

    def import_ahead(self) -> None:
        importlib.import_module("torch._dynamo")  # which optimizers and dispatch modes import

    def seed(self, seed: int) -> None:
        seed_generators(seed)
        self.lib.default_generator.manual_seed(seed)  # `manual_seed` takes a hundred times as long
        if self.device == "cuda":
            self.lib.cuda.manual_seed_all(seed)

    def array(self, tensor: Any) -> Array:
        tensor = tensor.detach()
        if tensor.is_nested:
            tensor = tensor.to_padded_tensor(0)
        tensor = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
        return super().array(tensor.resolve_conj().resolve_neg())

    def narrowings(self, scene: Scene) -> dict[str, tuple[str, str | None]]:
        found: dict[str, tuple[str, str | None]] = {}
        running: list[str] = []

        def call(which: LayerCall, forward: Any, args: Any, kwargs: Any) -> Any:
            running.append(which[0])
            try:
                return forward(*args, **kwargs)
            finally:
                running.pop()

        def watch(_: Any, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
            made = function(*args, **(kwargs or {}))
            if running and isinstance(made, self.lib.Tensor) and dtype_of(made) in _NARROW:
                given = {dtype_of(tensor) for tensor in tensors_in(self.lib, (args, kwargs))}
                if dtype_of(made) not in given:
                    found.setdefault(running[-1], (dtype_of(made), caller(self.lib)))
            return made

        mode = type(
            "Watcher", (self.lib.overrides.TorchFunctionMode,), {"__torch_function__": watch}
        )
        with self._playing(scene) as forward, intercepted(self._callees(), call), mode():
            forward()
        return found

    def leave_fast_path(self) -> None:
        """Run attention layer by layer, as an export does, and not as one fused operator."""
        self.lib.backends.mha.set_fastpath_enabled(False)

    def example_call(self, inputs: Inputs) -> tuple[Arguments, dict[str, Any]]:
        """Go into evaluation mode. Return the model's arguments, and their tensors by name."""
        self._begin("eval")
        tensors = self.inputs(inputs, self._dtype)
        named = tensors if isinstance(tensors, dict) else {"arr_0": tensors}
        return self._placed(self.model, tensors), named

    def _cast(self, dtype: str) -> None:
        """`Module.to` would drop the imaginary part of a complex weight."""
        real = getattr(self.lib, dtype)
        pairs = self.lib.complex128 if dtype == "float64" else self.lib.complex64

        def cast(tensor: Any) -> Any:
            if tensor.numel() > 1 << 20:
                release_memory()  # of the tensors before it
            is_real = tensor.is_floating_point()
            return tensor.to(pairs if tensor.is_complex() else real if is_real else tensor.dtype)

        self.model._apply(cast)

    def _fill(self, tensor: Any, values: Array) -> None:
        """PyTorch casts as it copies, which spares two copies of a large embedding."""
        if tensor.layout != self.lib.strided:
            return super()._fill(tensor, values)
        tensor.copy_(
            self.lib.from_numpy(np.require(values, requirements=["C", "W"])).reshape(tensor.shape)
        )

    def _has_fixed_shape(self) -> bool:
        return hasattr(self.model, "graph") and "_in_spec" in vars(self.model)  # by `torch.export`

    def _is_quantised(self) -> bool:
        """By `torch.ao`, whose layers are its own, or by torchao, whose weights are."""
        return any(_QUANTISED.match(type(m).__module__) for m in self.model.modules()) or any(
            type(p).__module__.startswith("torchao.") for p in self.model.parameters()
        )

    def numerics(self) -> dict[str, Any]:
        backends, cudnn = self.lib.backends, self.lib.backends.cudnn
        if hasattr(cudnn, "conv"):  # from 2.9 on, where `allow_tf32` raises once these are set
            parts = backends.cuda.matmul, cudnn.conv, cudnn.rnn
            tf32 = any(part.fp32_precision == "tf32" for part in parts)
        else:
            tf32 = backends.cuda.matmul.allow_tf32 or cudnn.allow_tf32
        return {
            "threads": self.lib.get_num_threads(),
            "tf32": tf32,
            "cudnn_benchmark": cudnn.benchmark,
            "cudnn_deterministic": cudnn.deterministic,
            "deterministic_algorithms": self.lib.are_deterministic_algorithms_enabled(),
            "cpu_capability": backends.cpu.get_cpu_capability(),
        }

    def synchronize(self) -> None:
        if self.device == "cuda":
            self.lib.cuda.synchronize()

    def prefer_repeatable_kernels(self) -> None:
        if self.device == "cuda":
            # An operator that has no such kernel still runs, and `torch.empty` stays as it is.
            self.lib.use_deterministic_algorithms(True, warn_only=True)
            self.lib.utils.deterministic.fill_uninitialized_memory = False

    def join(
        self, rank: int, world_size: int, meeting: str, backend: str | None, timeout_s: float
    ) -> None:
        backend = backend or ("nccl" if self.device == "cuda" else "gloo")
        patience = timedelta(seconds=timeout_s)  # NCCL's own is 10 minutes
        self.lib.distributed.init_process_group(backend, meeting, patience, world_size, rank)

    def kernel_s(self, call: Callable[[], object]) -> float | None:
        profiler, on_gpu = self.lib.profiler, self.device == "cuda"
        kinds = [
            profiler.ProfilerActivity.CPU,
            *([profiler.ProfilerActivity.CUDA] if on_gpu else []),
        ]
        self._repeat(call)  # the heap grows to its full size
        with profiler.profile(activities=kinds) as profile:
            self._repeat(call)
        events = profile.events()
        if on_gpu:
            # An annotation such as `Optimizer.step#Adam.step` spans kernels that are listed too.
            kernels = (e for e in events if e.device_type.name == "CUDA")
            times = [e.device_time_total for e in kernels if not e.is_user_annotation]
        else:
            times = [e.self_cpu_time_total for e in events if e.name.startswith("aten::")]
        return median_call_s(times)


class CompiledRunner(TorchRunner):
    """The model is compiled with the default settings. Loss and optimizer stay eager."""

    mode = "compile"

    def load(self, model: ModelSpec, seed: int, dtype: str) -> Layout:
        layout = super().load(model, seed, dtype)
        dynamo = importlib.import_module("torch._dynamo")
        dynamo.reset()  # it gives up on code that it has compiled eight times
        dynamo.config.suppress_errors = False  # else a failed compilation runs eagerly
        self._counters = dynamo.utils.counters
        self._counters.clear()
        self._callable = self.lib.compile(self.model, dynamic=False)
        return layout

    def _evaluate(self, inputs: Inputs) -> list[Any]:
        outputs = super()._evaluate(inputs)
        if not self._counters["stats"]["unique_graphs"]:
            raise RuntimeError("torch.compile compiled nothing. Is TORCHDYNAMO_DISABLE set?")
        return outputs

    def compile_step(self, batch: TrainingBatch) -> float:
        return self._first_run_extra_s(lambda: self._backpropagate(batch))

    def caveats(self) -> list[str]:
        if not self._counters["graph_break"]:
            return []
        return ["torch.compile could not take the model whole, so parts of it ran eagerly"]
