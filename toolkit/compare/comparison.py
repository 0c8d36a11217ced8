"""A comparison from start to end: parity, precision, operation counts, faulty layers, speed."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from toolkit.backends.devices import choose_device
from toolkit.backends.pool import running
from toolkit.backends.process import Worker
from toolkit.backends.worker.wire import Tensors
from toolkit.compare.config import LEARNING_RATE, CompareConfig
from toolkit.compare.result import CompareResult, SideInfo
from toolkit.compare.step_timer import StepTimer
from toolkit.interrupts import shielded
from toolkit.measure.counts import count_operations
from toolkit.measure.speed import Speed, summarise_speed
from toolkit.measure.timing import Sample, time_pairs
from toolkit.parity.blame import Locator
from toolkit.parity.float64 import Float64Test
from toolkit.parity.pair import Pair, build_pair
from toolkit.parity.precision import train_freely
from toolkit.parity.weights import make_start, save_checkpoint

log = logging.getLogger(__name__)

CHECKPOINT = "checkpoints/start.safetensors"


class Comparison:
    """`result` grows as `run` goes, so it holds what was measured even if `run` raises."""

    def __init__(self, config: CompareConfig, folder: Path) -> None:
        """The checkpoint and the workers' logs are written under `folder`."""
        self.result = CompareResult()
        self._config = config
        self._folder = folder
        self._specs = config.workers(folder / "logs")

    def run(self) -> CompareResult:
        config = self._config
        device = choose_device(config.device, self._specs)
        self.result = replace(self.result, device=device)
        log.info("Device: %s (%s); threads: %d", device.name, device.reason, config.threads)
        log.info("Starting %s and %s", config.reference, config.candidate)
        with running(self._specs, device.name) as workers:
            pair = self._build(workers, "float64")
            self._describe(pair)
            classes = pair.classes(config.batches)
            start = self._make_start(pair)
            float64 = Float64Test(pair, config.batches, classes)
            self._check_parity(float64)
            pair = self._build(workers, "float32")
            pair.load(start)
            self._check_precision(pair, classes, float64)
            self._count(workers)
        if self.result.parity.verdict == "mismatch":
            self._locate(device.name, start, float64)
        if config.time_budget_s:
            self._time(device.name, start, classes)
        return self.result

    def _build(self, workers: Sequence[Worker], dtype: str) -> Pair:
        return build_pair(workers, self._config.models, self._config.seed, dtype, LEARNING_RATE)

    def _describe(self, pair: Pair) -> None:
        params = sum(math.prod(pair.shapes[name]) for name in pair.parameters)
        sides = {
            worker.spec.role: SideInfo(
                worker.spec.backend.name,
                str(model),
                **{key: worker.info[key] for key in ("version", "python", "numpy", "gpu")},
                params=params,
            )
            for worker, model in zip(pair.workers, self._config.models, strict=True)
        }
        self.result = replace(self.result, sides=sides)

    def _make_start(self, pair: Pair) -> Tensors:
        log.info("Making the starting weights")
        config = self._config
        start = make_start(pair, config.batches)
        save_checkpoint(start, self._folder / CHECKPOINT, str(config.model), config.seed)
        self.result = replace(self.result, checkpoint=CHECKPOINT)
        pair.load(start)
        return start

    def _check_parity(self, test: Float64Test) -> None:
        steps = self._config.steps
        for done, parity in enumerate(test.run(steps), 1):
            speed = Speed("void") if parity.verdict == "mismatch" else Speed()
            self.result = replace(self.result, parity=parity, speed=speed)
            log.info("Float64 step %d of %d: largest error %.1e", done, steps, parity.largest_error)

    def _check_precision(self, pair: Pair, classes: int, float64: Float64Test) -> None:
        config = self._config
        for done, found in enumerate(
            train_freely(pair, config.batches, classes, float64.outputs), 1
        ):
            self.result = replace(self.result, precision=found)
            losses = found.steps[-1].reference_loss, found.steps[-1].candidate_loss
            log.info("Float32 step %d of %d: losses %.6f and %.6f", done, config.steps, *losses)

    def _count(self, workers: Sequence[Worker]) -> None:
        log.info("Counting operations")
        for worker, model in zip(workers, self._config.models, strict=True):
            counts = count_operations(worker, model.for_worker(), self._config.input_shape)
            self.result = replace(self.result, counts=(*self.result.counts, *counts))

    def _locate(self, device: str, start: Tensors, float64: Float64Test) -> None:
        log.info("Looking for the faulty layers")
        with running(self._specs, device) as workers:
            pair = self._build(workers, "float64")
            locator = Locator(pair, start, self._config.batches, self.result.parity)
            self.result = replace(self.result, parity=locator.locate(float64.wrong_updates))

    def _time(self, device: str, start: Tensors, classes: int) -> None:
        config = self._config
        log.info("Timing training steps for about %g s", config.time_budget_s)
        batch = config.batches.training(0, classes)
        timer = StepTimer(
            self._specs, device, config.models, config.seed, config.allocator, start, batch
        )
        samples: list[Sample] = []

        def record(sample: Sample) -> None:
            samples.append(sample)
            if len(samples) == 1 or sample.round != samples[-2].round:
                log.info("Timing round %d", sample.round + 1)

        try:
            time_pairs(timer.open_round, config.time_budget_s, config.seed, record)
        finally:
            with shielded():
                speed = summarise_speed(samples, config.allocator, config.batch_size, config.margin)
                if self.result.speed.verdict == "void":
                    speed = replace(speed, verdict="void")
                self.result = replace(self.result, speed=speed, memory=timer.memory)
