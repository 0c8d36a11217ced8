"""Offers two models' steps to the timing engine."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from ...backends.config import Allocator
from ...backends.pool import Pool
from ...backends.proxy import Worker, WorkerSpec, together
from ...core.arrays import Inputs
from ...measure.memory import Memory, peak_memory
from ...measure.timing import Round
from ...parity.inference.sides import Loading
from ...parity.lab import Setup
from ...worker.protocols import TrainingBatch


@dataclass
class StepTimer:
    """Opens rounds of steps, and keeps each side's highest peak of memory."""

    pool: Pool
    specs: Sequence[WorkerSpec]
    device: str
    allocator: Allocator
    stage: Callable[[Sequence[Worker]], None]  # loads the models, and chooses their step
    memory: dict[str, Memory] = field(default_factory=dict)
    loads_s: dict[str, list[float]] = field(default_factory=dict)  # by side, then by round

    @contextmanager
    def open_round(self) -> Iterator[Round]:
        with self.pool.running(self.specs, self.device) as workers:
            self.stage(workers)
            for worker in workers:
                seconds = worker.session.seconds_of("load")
                self.loads_s.setdefault(worker.spec.role, []).append(seconds)
            sides = [worker.runner.time_block for worker in workers]

            def make_steady() -> None:
                self._note_memory(workers)  # first, because a steady heap may grow larger
                together(worker.session.steady_allocator for worker in workers)()

            if self.allocator == "steady":
                yield Round(sides, make_steady)
            else:
                yield Round(sides)
                self._note_memory(workers)

    def _note_memory(self, workers: Sequence[Worker]) -> None:
        peaks = {w.spec.role: peak_memory(w, w.spec.device or self.device) for w in workers}
        self.memory = {
            role: max(peak, self.memory.get(role, peak), key=lambda m: m.peak_resident_bytes)
            for role, peak in peaks.items()
        }


def stage_pair(setup: Setup, batch: TrainingBatch, trains: bool, workers: Sequence[Worker]) -> None:
    # A rate of 0 does all of Adam's work and keeps the weights. Learning one batch by heart would
    # end in denormal gradients, which are many times slower on a CPU.
    sides = setup.build(workers, learning_rate=0).sides
    if trains:
        together(side.compile_step for side in sides)(batch)
        together(side.stage_training for side in sides)(batch)
    else:
        together(side.stage_inference for side in sides)(batch.inputs)
        together(side.time_block for side in sides)(1)  # which compiles, where a side does


def stage_inference(loadings: Sequence[Loading], inputs: Inputs, workers: Sequence[Worker]) -> None:
    for worker, loading in zip(workers, loadings, strict=True):
        loading.load(worker, is_timed=True)
    together(worker.runner.stage_inference for worker in workers)(inputs)
