"""Counts one model in a PyTorch worker, and its port in a OneFlow worker."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from ...backends.devices import DeviceChoice, choose_device
from ...backends.pool import running
from ...backends.process import Worker, WorkerSpec
from ...backends.registry import BACKENDS
from ...core.errors import SamerunError
from ...core.job import Job
from ...core.repeats import Repeats
from ...measure.counts import Count, compared_with, count_operations
from ...measure.flops import KindCost, ModuleCost, Uncounted, summarise_cost
from ...parity.batches import Batches, Stream
from ...parity.input_files import RealInputs
from ...parity.zoo import ModelSource

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FlopsConfig:
    model: ModelSource
    oneflow_model: ModelSource | None  # for flowflops
    batch_size: int
    input_shape: tuple[int, ...]
    inputs: RealInputs | None
    device: str
    threads: int
    seed: int
    timeout_s: float

    @property
    def batches(self) -> Batches:
        return Batches(self.seed, self.batch_size, self.input_shape, self.inputs)


@dataclass(frozen=True)
class FlopsResult:
    """The fields of a `Cost` for the whole batch, and the other counters' figures for the same."""

    device: DeviceChoice | None = None
    flops: int | None = None
    macs: int | None = None
    params: int | None = None
    uncounted: tuple[Uncounted, ...] = ()
    kinds: tuple[KindCost, ...] = ()
    modules: tuple[ModuleCost, ...] = ()
    counts: tuple[Count, ...] = ()

    repeats: ClassVar = Repeats(context=("device", "counts"))


class Counting(Job[FlopsResult]):
    """The workers' logs are written under `folder`."""

    def __init__(self, config: FlopsConfig, folder: Path) -> None:
        self.result = FlopsResult()
        self._config = config
        self._torch, self._oneflow = (
            WorkerSpec(
                name,
                BACKENDS[name],
                config.threads,
                config.timeout_s,
                folder / "logs" / f"{name}.log",
            )
            for name in ("torch", "oneflow")
        )

    def run(self) -> FlopsResult:
        config = self._config
        device = choose_device(config.device, [self._torch])
        self.note(device=device)
        log.info("Counting %s", config.model)
        with running([self._torch], device.name) as (worker,):
            inputs, source = config.batches.inputs(Stream.EVALUATION), config.model.for_worker()
            counted = worker.call("count_macs", source=source, seed=config.seed, inputs=inputs)
            self.note(**vars(summarise_cost(counted)))
            self._ask_others(worker, config.model)
        if config.oneflow_model:
            log.info("Asking flowflops")
            try:
                with running([self._oneflow]) as (worker,):
                    self._ask_others(worker, config.oneflow_model)
            except SamerunError as error:  # our own figure stands without theirs
                counters = self._oneflow.backend.counters
                self._add([Count("oneflow", name, "failed", error=str(error)) for name in counters])
        return self.result

    def _ask_others(self, worker: Worker, model: ModelSource) -> None:
        batches = self._config.batches
        sample, samples = batches.one_sample()
        real = sample if batches.real else None
        counts = count_operations(worker, model.for_worker(), batches.sample_shape, real)
        self._add([compared_with(count, self.result.macs, samples) for count in counts])

    def _add(self, counts: list[Count]) -> None:
        self.note(counts=(*self.result.counts, *counts))
