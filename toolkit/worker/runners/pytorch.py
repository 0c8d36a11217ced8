"""PyTorch, eager and under `torch.compile`."""

import importlib
from collections.abc import Callable
from typing import Any

from ...core.arrays import Inputs
from ..protocols import Layout, ModelSpec, TrainingBatch
from .eager.adapter import median_call_s
from .eager.runner import EagerRunner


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
        kinds = [
            profiler.ProfilerActivity.CPU,
            *([profiler.ProfilerActivity.CUDA] if on_gpu else []),
        ]
        self._repeat(call)  # the heap grows to its full size
        with profiler.profile(activities=kinds) as profile:
            self._repeat(call)
        events = profile.events()
        if on_gpu:
            times = [e.device_time_total for e in events if e.device_type.name == "CUDA"]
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
