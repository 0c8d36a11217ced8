"""The speed table from start to end: one step of parity, then each kind of row."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from ...backends.devices import DeviceChoice, choose_device
from ...backends.pool import running
from ...core.defaults import RowKind
from ...core.errors import InputError, WorkerError, WorkerExhausted
from ...core.files import scratch
from ...core.interrupts import shielded
from ...core.job import Job
from ...core.repeats import Repeats
from ...measure.suite import time_suite
from ...measure.timing import BLOCK_S, Sample
from ...parity.batches import Batches, Stream
from ...parity.float64 import Float64Test
from ...parity.pair import build_pair
from ...parity.weights import make_start
from ..compare.config import LEARNING_RATE
from .config import RowTask, SpeedConfig
from .images import generate_images
from .result import SpeedRow, make_row
from .rounds import Rounds, StageRow, Workload

log = logging.getLogger(__name__)

_BUDGET_WEIGHTS: dict[RowKind, float] = {"step": 1, "ddp": 2, "loader": 0.7}  # of each row
_PARITY_BATCH_SIZE = 2


@dataclass(frozen=True)
class SpeedResult:
    device: DeviceChoice | None = None
    versions: dict[str, str] = field(default_factory=dict)  # of each side's framework
    input_shape: tuple[int, ...] | None = None
    parity: str | None = None  # the verdict on one float64 step, if both sides can take one
    parity_reason: str | None = None
    rows: tuple[SpeedRow, ...] = ()

    repeats: ClassVar = Repeats(
        context=("device", "versions", "parity_reason", "rows.*.samples"), times=("rows",)
    )


class SpeedTable(Job[SpeedResult]):
    """The workers' logs are written under `folder`."""

    def __init__(self, config: SpeedConfig, folder: Path) -> None:
        self.result = SpeedResult()
        self._config, self._specs = config, config.workers(folder / "logs")

    def run(self) -> SpeedResult:
        config = self._config
        device = choose_device(config.device, self._specs)
        self.note(device=device, input_shape=config.shape_on(device.name))
        rounds = Rounds(config, self._specs, device.name, self._workload(device.name))
        self._time("step", rounds.steps)
        if config.world_size > 1:
            if any(spec.backend.framework == "oneflow" for spec in self._specs):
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
        eager = [replace(spec, backend=spec.backend.eager) for spec in self._specs]
        with running(eager, device) as workers:
            self.note(versions={worker.spec.role: worker.info["version"] for worker in workers})
            build = partial(build_pair, workers, seed=config.seed, learning_rate=LEARNING_RATE)
            task = (pair := build(config.models, dtype="float32")).task(batches)
            models = task.fitted(config.models)
            if config.backward:  # BatchNorm may refuse a single sample
                smallest = replace(batches, size=min(config.batch_sizes))
                pair.both("check_input", inputs=smallest.inputs(Stream.TRAINING))
            work = Workload(models, make_start(pair, batches), shape, task.classes)
            log.info("Checking one step in float64")
            try:
                (pair := build(models, dtype="float64")).load(work.state)
                *_, parity = Float64Test(pair, batches, task.classes).run(1)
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
        log.info("Timing %d %s rows for about %.0f s", len(tasks), kind, budget_s)

        @contextmanager
        def by_index() -> Any:
            with open_round() as stage:
                yield lambda index: stage(tasks[index])

        try:
            time_suite(
                by_index,
                len(tasks),
                budget_s,
                blocks_s=[BLOCK_S] * 2,
                allocator=config.allocator,
                seed=config.seed,
                record=lambda index, sample: samples[tasks[index]].append(sample),
            )
        finally:
            with shielded():
                is_void = kind != "loader" and self.result.parity == "mismatch"
                rows = (make_row(config, task, samples[task], is_void) for task in tasks)
                self.note(rows=(*self.result.rows, *rows))
