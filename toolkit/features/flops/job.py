"""Counts one model in a PyTorch worker, and its port in a OneFlow worker."""

import logging

from ...backends.devices import choose_device
from ...backends.pool import Pool
from ...backends.proxy import Worker
from ...backends.registry import BACKENDS
from ...core.errors import SamerunError
from ...core.job import Job
from ...measure.counts import Count, compared_with, count_operations
from ...measure.flops import summarise_cost
from ...parity.batches import Stream
from ...parity.zoo import ModelSource
from ...worker.flops.counters import Counters
from .config import FlopsConfig
from .result import FlopsResult

log = logging.getLogger(__name__)


class Counting(Job[FlopsResult]):
    def __init__(self, config: FlopsConfig, pool: Pool) -> None:
        self.result = FlopsResult()
        self._config, self._pool = config, pool

    def run(self) -> FlopsResult:
        config, torch = self._config, self._config.lone_worker("torch")
        self.note(device=(device := choose_device(self._pool, config.device, [torch])))
        log.info("Counting %s", config.model)
        with self._pool.running([torch], device.name) as (worker,):
            inputs = config.batches.inputs(Stream.EVALUATION)
            counted = worker.attach(Counters).own(config.model.spec, config.seed, inputs)
            self.note(**vars(summarise_cost(counted)))
            self._ask_others(worker, config.model)
        if config.oneflow_model:
            log.info("Asking flowflops")
            try:
                with self._pool.running([config.lone_worker("oneflow", "oneflow")]) as (worker,):
                    self._ask_others(worker, config.oneflow_model)
            except SamerunError as error:  # our own figure stands without theirs
                counters = BACKENDS["oneflow"].counters
                self._add([Count("oneflow", name, "failed", error=str(error)) for name in counters])
        return self.result

    def _ask_others(self, worker: Worker, model: ModelSource) -> None:
        batches = self._config.batches
        sample, samples = batches.one_sample()
        real = sample if batches.real else None
        counts = count_operations(self._pool, worker, model.spec, batches.sample_shape, real)
        self._add([compared_with(count, self.result.macs, samples) for count in counts])

    def _add(self, counts: list[Count]) -> None:
        self.note(counts=(*self.result.counts, *counts))
