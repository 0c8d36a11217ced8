"""Opens a fresh set of processes for each kind of row, and makes its rows ready one by one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from ...backends.cores import OneCore
from ...backends.pool import Pool
from ...backends.proxy import Worker, begin, collect, together
from ...backends.ranks import running_ranks
from ...core.arrays import State
from ...core.errors import WorkerError
from ...measure.timing import TimedSide
from ...parity.batches import Batches
from ...parity.pair import build_pair
from ...parity.zoo import ModelSource
from ...worker.protocols import TrainingBatch
from ...worker.stopwatch import Block
from .config import RowTask, SpeedConfig
from .worker import LoaderBench

T = TypeVar("T")
StageRow = Callable[[RowTask], list[TimedSide]]


@dataclass(frozen=True)
class Workload:
    """What both sides train, as the parity check has settled it."""

    models: Sequence[ModelSource]
    state: State
    shape: tuple[int, ...]
    classes: int | None


@dataclass(frozen=True)
class Rounds:
    config: SpeedConfig
    pool: Pool
    device: str
    work: Workload

    @contextmanager
    def steps(self) -> Iterator[StageRow]:
        compiles = any(spec.backend.compiles for spec in self.config.sides)
        with self.pool.running(self.config.sides, self.device) as workers:
            self._steady(workers)
            if not compiles:
                self._build(workers)

            def stage(task: RowTask) -> list[TimedSide]:
                if compiles:  # for one batch size only
                    self._build(workers)
                batch, sides = self._batch(task, rank=0), [worker.trainable for worker in workers]
                if self.config.backward:
                    together(side.stage_training for side in sides)(batch)
                else:
                    together(side.stage_inference for side in sides)(batch.inputs)
                if compiles:
                    together(side.time_block for side in sides)(1)
                core = OneCore()
                return [partial(core.turn, w, w.runner.time_block) for w in workers]

            yield stage

    @contextmanager
    def ddp(self) -> Iterator[StageRow]:
        with ExitStack() as stack:
            sides = [
                stack.enter_context(
                    running_ranks(self.pool, spec, self.device, self.config.world_size)
                )
                for spec in self.config.sides
            ]
            for pair in zip(*sides, strict=True):
                self._steady(pair)
                self._build(pair)
            smallest = min(self.config.tasks, key=lambda task: task.batch_size)
            for ranks in sides:
                digests = self._each_its_batch([w.eager.distribute for w in ranks], smallest)
                if len(set(digests)) > 1:
                    raise WorkerError(f"{ranks[0]}: DDP left its ranks with different gradients.")

            def stage(task: RowTask) -> list[TimedSide]:
                for ranks in sides:
                    self._each_its_batch([w.trainable.stage_training for w in ranks], task)
                return [partial(_slowest_block, ranks) for ranks in sides]

            yield stage

    @contextmanager
    def loaders(self, files: list[Path]) -> Iterator[StageRow]:
        with self.pool.running(self.config.sides) as workers:  # a loader's work is on the CPU
            self._steady(workers)
            benches = [worker.attach(LoaderBench) for worker in workers]

            def stage(task: RowTask) -> list[TimedSide]:
                together(bench.stage for bench in benches)(files, task.batch_size, task.processes)
                return [bench.time_block for bench in benches]

            yield stage

    def _steady(self, workers: Sequence[Worker]) -> None:
        if self.config.allocator == "steady":
            together(worker.session.steady_allocator for worker in workers)()

    def _build(self, workers: Sequence[Worker]) -> None:
        # A rate of 0 does all of Adam's work, and keeps the weights.
        pair = build_pair(workers, self.work.models, self.config.seed, "float32", learning_rate=0)
        pair.load(self.work.state)

    def _batch(self, task: RowTask, rank: int) -> TrainingBatch:
        batches = Batches(self.config.seed, task.batch_size, self.work.shape)
        return batches.training(rank, self.work.classes)

    def _each_its_batch(self, ranks: list[Callable[[TrainingBatch], T]], task: RowTask) -> list[T]:
        return collect(begin(call, self._batch(task, rank)) for rank, call in enumerate(ranks))


def _slowest_block(ranks: Sequence[Worker], calls: int) -> Block:
    blocks = together(rank.runner.time_block for rank in ranks)(calls)
    return replace(max(blocks, key=lambda b: b.total_s), cpu_s=sum(b.cpu_s for b in blocks))
