"""The speed table from start to end: one step of parity, then each kind of row."""

import logging
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial

from ...backends.devices import choose_device
from ...backends.pool import Pool
from ...core.defaults import RowKind
from ...core.errors import InputError, WorkerError, WorkerExhausted
from ...core.files import scratch
from ...core.interrupts import shielded
from ...core.job import Job
from ...measure.speed import by_round
from ...measure.suite import time_suite
from ...measure.timing import BLOCK_S, Sample
from ...parity.batches import Batches
from ...parity.pair import build_pair
from ...parity.procedure import ParityTest
from ...parity.rules import FLOAT64
from ...parity.weights import make_start
from .config import RowTask, SpeedConfig
from .images import generate_images
from .result import SpeedResult, make_row
from .rounds import Rounds, StageRow, Workload

log = logging.getLogger(__name__)

_BUDGET_WEIGHTS: dict[RowKind, float] = {"step": 1, "ddp": 2, "loader": 0.7}  # of each row
_PARITY_BATCH_SIZE = 2
_SHARED_BLOCK_S = 0.05  # where several processes must get going


class SpeedTable(Job[SpeedResult]):
    def __init__(self, config: SpeedConfig, pool: Pool) -> None:
        self.result = SpeedResult()
        self._config, self._pool = config, pool

    def run(self) -> SpeedResult:
        config = self._config
        device = choose_device(self._pool, config.device, config.sides)
        self.note(device=device, input_shape=config.shape_on(device.name))
        rounds = Rounds(config, self._pool, device.name, self._workload(device.name))
        with self._pool.forking(config.sides, device.name):
            self._time("step", rounds.steps)
        if config.world_size > 1:
            if any(spec.backend.framework == "oneflow" for spec in config.sides):
                log.info("OneFlow's DDP listens on every network interface while it runs")
            self._time("ddp", rounds.ddp)
        if config.loader_workers:
            with scratch() as folder:
                files = config.image_files or generate_images(folder, config.seed)
                self._time("loader", partial(rounds.loaders, files))
        return self.result

    def _workload(self, device: str) -> Workload:
        """Make the weights, try each batch size, and see that the sides do the same work."""
        config, shape = self._config, self._config.shape_on(device)
        batches = Batches(config.seed, _PARITY_BATCH_SIZE, shape)
        log.info("Starting %s and %s on %s", config.reference, config.candidate, device)
        with self._pool.running(config.eager_sides, device) as workers:
            self.note(versions={worker.spec.role: worker.info.version for worker in workers})
            build = partial(build_pair, workers, seed=config.seed)
            task = (pair := build(config.models, dtype="float32")).task(batches)
            models = task.fitted(config.models)
            if config.backward:  # BatchNorm may refuse a single sample
                smallest = replace(batches, size=min(config.batch_sizes))
                pair.task(smallest)
            work = Workload(models, make_start(pair, batches), shape, task.classes)
            self._pool.share_imports(workers)
            log.info("Checking one step in float64")
            try:
                (pair := build(models, dtype="float64")).load(work.state)
                *_, parity = ParityTest(pair, batches, task.classes, FLOAT64).run(1)
                self.note(parity=parity.verdict, parity_reason=parity.reason)
            except WorkerExhausted:
                raise
            except (InputError, WorkerError) as error:
                self.note(parity_reason=f"no step could be taken in float64 ({error})")
        return work

    def _time(
        self, kind: RowKind, open_round: Callable[[], AbstractContextManager[StageRow]]
    ) -> None:
        config = self._config
        tasks = [task for task in config.tasks if task.kind == kind]
        total = sum(_BUDGET_WEIGHTS[task.kind] for task in config.tasks)
        budget_s = config.time_budget_s * _BUDGET_WEIGHTS[kind] * len(tasks) / total
        samples: dict[RowTask, list[Sample]] = {task: [] for task in tasks}
        log.info("Timing %d %s rows for up to %.0f s", len(tasks), kind, budget_s)
        started = time.monotonic()
        try:
            time_suite(
                open_round,
                tasks,
                budget_s,
                blocks_s=[BLOCK_S if kind == "step" else _SHARED_BLOCK_S] * 2,
                allocator=config.allocator,
                seed=config.seed,
                record=lambda task, sample: samples[task].append(sample),
                is_enough=lambda task: config.goal(task).is_met(by_round(samples[task])),
            )
        finally:
            with shielded():
                spent_s = time.monotonic() - started
                is_void = kind != "loader" and self.result.parity == "mismatch"
                rows = (make_row(config, task, samples[task], is_void, spent_s) for task in tasks)
                self.note(rows=(*self.result.rows, *rows))
