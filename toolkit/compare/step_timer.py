"""Offers two models' training steps to the timing engine."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from toolkit.backends.pool import call_each, running
from toolkit.backends.process import Worker, WorkerSpec
from toolkit.backends.worker.wire import Tensors
from toolkit.measure.memory import Memory, peak_memory
from toolkit.measure.timing import Block, Side
from toolkit.parity.pair import build_pair
from toolkit.parity.zoo import ModelSource


@dataclass
class StepTimer:
    """Opens rounds of float32 training steps, and keeps each side's highest peak of memory."""

    specs: Sequence[WorkerSpec]
    device: str
    models: Sequence[ModelSource]
    seed: int
    state: Tensors
    batch: Tensors
    memory: dict[str, Memory] = field(default_factory=dict)

    @contextmanager
    def open_round(self) -> Iterator[list[Side]]:
        with running(self.specs, self.device) as workers:
            # A rate of 0 does all of Adam's work and keeps the weights. Learning one batch by
            # heart would end in denormal gradients, which are many times slower on a CPU.
            build_pair(workers, self.models, self.seed, "float32", learning_rate=0).load(self.state)
            call_each(workers, "stage_training_step", **self.batch)
            yield [_side(worker) for worker in workers]
            for worker in workers:
                role, peak = worker.spec.role, peak_memory(worker, self.device)
                peaks = (peak, self.memory.get(role, peak))
                self.memory[role] = max(peaks, key=lambda memory: memory.peak_resident_bytes)


def _side(worker: Worker) -> Side:
    return lambda calls: Block(**worker.call("time_block", calls=calls))
