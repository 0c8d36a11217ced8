"""Times two models' steps, and finds where any difference comes from."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

from ...backends.cores import OneCore
from ...backends.pool import Pool
from ...backends.proxy import Worker, together
from ...core.arrays import Inputs, Tensors
from ...core.errors import InputError, WorkerError
from ...measure.memory import Memory, peak_memory
from ...measure.speed import PROCESS_SPREAD, Speed, by_round, summarise_speed
from ...measure.stopping import Goal
from ...measure.timing import Round, Sample, time_pairs
from ...parity.inference.sides import Loading
from ...parity.lab import Setup
from ...parity.pair import load_models
from ...parity.zoo import ModelSource
from ...worker.protocols import Trainable, TrainingBatch
from .config import CompareConfig
from .where import where_the_time_went

log = logging.getLogger(__name__)

Stage = Callable[[Sequence[Worker]], None]  # loads the models, and chooses their step


@dataclass
class StepTimer:
    """`speed` can be asked at any moment. It also keeps each side's highest peak of memory."""

    pool: Pool
    config: CompareConfig
    device: str
    stage: Stage
    batch_size: int
    layers: Mapping[str, str] | None = None  # the candidate's names. None asks for no breakdown.
    memory: dict[str, Memory] = field(default_factory=dict)
    loads_s: dict[str, list[float]] = field(default_factory=dict)  # by side, then by round
    compile_s: dict[str, float] = field(default_factory=dict)  # in the first round
    _samples: list[Sample] = field(default_factory=list)
    _seconds: float | None = None
    _explained: Speed | None = None

    @property
    def speed(self) -> Speed:
        config = self.config
        judged = config.allocator, self.batch_size, config.margin, self._seconds, config.precision
        return self._explained or summarise_speed(self._samples, *judged)

    def run(self, goal: Goal | None = None) -> Speed:
        config = self.config
        goal = goal or Goal.of(config.margin, config.precision, PROCESS_SPREAD[config.allocator])

        def record(sample: Sample) -> None:
            is_new = not self._samples or self._samples[-1].round != sample.round
            self._samples.append(sample)
            self._seconds = time.monotonic() - started
            if is_new and (sample.round < 2 or sample.round % 5 == 4):
                log.info("Timing round %d", sample.round + 1)

        def is_enough() -> bool:
            judged = [sample for sample in self._samples if sample.allocator == config.allocator]
            return goal.is_met(by_round(judged))

        with self.pool.forking(config.sides, self.device):
            started = time.monotonic()
            time_pairs(
                self.open_round, config.time_budget_s, config.seed, record, is_enough=is_enough
            )
        return self.speed

    @contextmanager
    def open_round(self) -> Iterator[Round]:
        with self.pool.running(self.config.sides, self.device) as workers:
            self.stage(workers)
            for worker in workers:
                seconds = worker.session.seconds_of("load")
                self.loads_s.setdefault(worker.spec.role, []).append(seconds)
                if compile_s := worker.runner.compile_seconds():
                    self.compile_s.setdefault(worker.spec.role, compile_s)
            core = OneCore()
            sides = [partial(core.turn, worker, worker.runner.time_block) for worker in workers]

            def make_steady() -> None:
                self._note_memory(workers)  # first, because a steady heap may grow larger
                together(worker.session.steady_allocator for worker in workers)()

            explain = partial(self._explain, workers)
            if self.config.allocator == "steady":
                yield Round(sides, make_steady, explain)
            else:
                yield Round(sides, if_last=explain)
                if all(worker.alive for worker in workers):
                    self._note_memory(workers)

    def _explain(self, workers: Sequence[Worker]) -> None:
        if self.layers is not None and (speed := self.speed).verdict in ("faster", "slower"):
            try:
                found = where_the_time_went(workers, self.layers, speed, self.config.time_budget_s)
                self._explained = replace(speed, modules=found[0], operators=found[1])
            except (InputError, WorkerError) as error:  # the verdict does not depend on it
                log.info("The time could not be split up. %s", error)

    def _note_memory(self, workers: Sequence[Worker]) -> None:
        peaks = {w.spec.role: peak_memory(w, w.spec.device or self.device) for w in workers}
        self.memory = {
            role: max(peak, self.memory.get(role, peak), key=lambda m: m.peak_resident_bytes)
            for role, peak in peaks.items()
        }


def stage_pair(setup: Setup, batch: TrainingBatch, trains: bool, workers: Sequence[Worker]) -> None:
    # A rate of 0 does all of Adam's work and keeps the weights. Learning one batch by heart would
    # end in denormal gradients, which are many times slower on a CPU.
    _stage_step(setup.build(workers, learning_rate=0).sides, batch, trains)


def stage_apart(
    config: CompareConfig,
    models: Sequence[ModelSource],
    weights: Tensors,
    batch: TrainingBatch,
    trains: bool,
    workers: Sequence[Worker],
) -> None:
    """For models whose weights need not pair. Each has its own, or else those of a file."""
    layouts = load_models(workers, models, config.seed, config.dtypes)
    for worker, layout in zip(workers, layouts, strict=True):
        fitting = {n: w for n, w in weights.items() if list(w.shape) == layout.shapes.get(n)}
        if weights and (lacking := [name for name in layout.parameters if name not in fitting]):
            raise InputError(
                f"{config.weights} has no {lacking[0]} that fits the {worker.spec.role}."
            )
        worker.trainable.write_state(fitting)
        worker.trainable.start_training(learning_rate=0)
    _stage_step([worker.trainable for worker in workers], batch, trains)


def _stage_step(sides: Sequence[Trainable], batch: TrainingBatch, trains: bool) -> None:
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
