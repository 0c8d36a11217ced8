"""Opens a fresh set of processes for each kind of row, and makes its rows ready one by one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from ...backends.config import timed_side
from ...backends.pool import call_each, collect, running
from ...backends.process import Worker, WorkerSpec
from ...backends.ranks import running_ranks
from ...core.errors import WorkerError
from ...measure.timing import Block, TimedSide
from ...parity.batches import Batches
from ...parity.pair import build_pair
from ...parity.zoo import ModelSource
from ...worker.wire import Tensors
from .config import RowTask, SpeedConfig

StageRow = Callable[[RowTask], list[TimedSide]]


@dataclass(frozen=True)
class Workload:
    """What both sides train, as the parity check has settled it."""

    models: Sequence[ModelSource]
    state: Tensors
    shape: tuple[int, ...]
    classes: int | None


@dataclass(frozen=True)
class Rounds:
    config: SpeedConfig
    specs: Sequence[WorkerSpec]
    device: str
    work: Workload

    @contextmanager
    def steps(self) -> Iterator[StageRow]:
        compiles = any(spec.backend.mode != "eager" for spec in self.specs)
        with running(self.specs, self.device) as workers:
            self._steady(workers)
            if not compiles:
                self._build(workers)

            def stage(task: RowTask) -> list[TimedSide]:
                if compiles:  # for one batch size only
                    self._build(workers)
                batch = self._batch(task, rank=0)
                if self.config.backward:
                    call_each(workers, "stage_training_step", **batch)
                else:
                    call_each(workers, "stage_forward", inputs=batch["inputs"])
                if compiles:
                    call_each(workers, "time_block", calls=1)
                return list(map(timed_side, workers))

            yield stage

    @contextmanager
    def ddp(self) -> Iterator[StageRow]:
        with ExitStack() as stack:
            sides = [
                stack.enter_context(running_ranks(spec, self.device, self.config.world_size))
                for spec in self.specs
            ]
            for pair in zip(*sides, strict=True):
                self._steady(pair)
                self._build(pair)
            smallest = min(self.config.tasks, key=lambda task: task.batch_size)
            for ranks in sides:
                call_each(ranks, "trainer.distribute")
                digests = self._each_its_batch(ranks, "trainer.gradient_digest", smallest)
                if len(set(digests)) > 1:
                    raise WorkerError(f"{ranks[0]}: DDP left its ranks with different gradients.")

            def stage(task: RowTask) -> list[TimedSide]:
                for ranks in sides:
                    self._each_its_batch(ranks, "stage_training_step", task)
                return [partial(_slowest_block, ranks) for ranks in sides]

            yield stage

    @contextmanager
    def loaders(self, files: Sequence[Path]) -> Iterator[StageRow]:
        with running(self.specs) as workers:  # a loader's work is on the CPU
            self._steady(workers)

            def per_batch(worker: Worker, task: RowTask, calls: int) -> Block:
                epoch, batches = timed_side(worker)(calls), len(files) / task.batch_size
                return replace(
                    epoch,
                    calls=round(calls * batches),
                    phases_s={"batch": epoch.total_s / batches},
                    cpu_s=epoch.cpu_s / batches,
                    page_faults=epoch.page_faults / batches,
                )

            def stage(task: RowTask) -> list[TimedSide]:
                sizes = {"batch_size": task.batch_size, "processes": task.processes}
                call_each(workers, "stage_loader", files=list(map(str, files)), **sizes)
                return [partial(per_batch, worker, task) for worker in workers]

            yield stage

    def _steady(self, workers: Sequence[Worker]) -> None:
        if self.config.allocator == "steady":
            call_each(workers, "steady_allocator")

    def _build(self, workers: Sequence[Worker]) -> None:
        # A rate of 0 does all of Adam's work, and keeps the weights.
        pair = build_pair(workers, self.work.models, self.config.seed, "float32", learning_rate=0)
        pair.load(self.work.state)

    def _batch(self, task: RowTask, rank: int) -> dict[str, Any]:
        batches = Batches(self.config.seed, task.batch_size, self.work.shape)
        return batches.training(rank, self.work.classes)

    def _each_its_batch(self, ranks: Sequence[Worker], operation: str, task: RowTask) -> list[Any]:
        for rank, worker in enumerate(ranks):
            worker.submit(operation, **self._batch(task, rank))
        return collect(ranks)


def _slowest_block(ranks: Sequence[Worker], calls: int) -> Block:
    blocks = [Block(**block) for block in call_each(ranks, "time_block", calls=calls)]
    return replace(max(blocks, key=lambda b: b.total_s), cpu_s=sum(b.cpu_s for b in blocks))
