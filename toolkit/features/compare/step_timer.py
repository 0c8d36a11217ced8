"""Offers two models' training steps to the timing engine."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from ...backends.config import timed_side
from ...backends.pool import call_each, running
from ...backends.process import Worker, WorkerSpec
from ...measure.memory import Memory, peak_memory
from ...measure.timing import Allocator, Round
from ...parity.pair import build_pair
from ...parity.zoo import ModelSource
from ...worker.wire import Tensors


@dataclass
class StepTimer:
    """Opens rounds of float32 training steps, and keeps each side's highest peak of memory."""

    specs: Sequence[WorkerSpec]
    device: str
    models: Sequence[ModelSource]
    seed: int
    allocator: Allocator
    state: Tensors
    batch: dict[str, Any]
    memory: dict[str, Memory] = field(default_factory=dict)

    @contextmanager
    def open_round(self) -> Iterator[Round]:
        with running(self.specs, self.device) as workers:
            # A rate of 0 does all of Adam's work and keeps the weights. Learning one batch by
            # heart would end in denormal gradients, which are many times slower on a CPU.
            build_pair(workers, self.models, self.seed, "float32", learning_rate=0).load(self.state)
            call_each(workers, "trainer.compile_step", **self.batch)
            call_each(workers, "stage_training_step", **self.batch)
            sides = list(map(timed_side, workers))

            def make_steady() -> None:
                self._note_memory(workers)  # first, because a steady heap may grow larger
                call_each(workers, "steady_allocator")

            if self.allocator == "steady":
                yield Round(sides, make_steady)
            else:
                yield Round(sides)
                self._note_memory(workers)

    def _note_memory(self, workers: Sequence[Worker]) -> None:
        peaks = {worker.spec.role: peak_memory(worker, self.device) for worker in workers}
        self.memory = {
            role: max(peak, self.memory.get(role, peak), key=lambda m: m.peak_resident_bytes)
            for role, peak in peaks.items()
        }
