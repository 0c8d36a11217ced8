"""A comparison from start to end: parity, precision, operation counts, speed."""

import logging
import math
from dataclasses import replace
from pathlib import Path

from toolkit.backends.devices import choose_device
from toolkit.backends.pool import running
from toolkit.backends.worker.wire import Tensors
from toolkit.compare.config import LEARNING_RATE, CompareConfig
from toolkit.compare.result import CompareResult, SideInfo
from toolkit.compare.step_timer import StepTimer
from toolkit.interrupts import shielded
from toolkit.measure.counts import count_operations
from toolkit.measure.speed import summarise_speed
from toolkit.measure.timing import Sample, time_pairs
from toolkit.parity.batches import Stream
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
        device = choose_device(self._config.device, self._specs)
        log.info("Device: %s (%s); threads: %d", device.name, device.reason, self._config.threads)
        self.result = replace(self.result, device=device)
        start, classes = self._check_numbers(device.name)
        self._count()
        if self._config.time_budget_s:
            self._time(device.name, start, classes)
        return self.result

    def _check_numbers(self, device: str) -> tuple[Tensors, int]:
        """Run float64 and then float32. Return the starting weights and the number of classes."""
        config, batches = self._config, self._config.batches
        log.info("Starting %s and %s", config.reference, config.candidate)
        with running(self._specs, device) as workers:
            pair = build_pair(workers, config.models, config.seed, "float64", LEARNING_RATE)
            self.result = replace(self.result, sides=self._describe(pair))
            classes, _ = pair.both("check_input", inputs=batches.inputs(Stream.TRAINING))
            log.info("Making the starting weights")
            start = make_start(pair, batches)
            save_checkpoint(start, self._folder / CHECKPOINT, str(config.model), config.seed)
            self.result = replace(self.result, checkpoint=CHECKPOINT)

            pair.load(start)
            float64 = Float64Test(pair, batches, classes)
            for done, parity in enumerate(float64.run(config.steps), 1):
                speed = self.result.speed
                if parity.verdict == "mismatch":
                    speed = replace(speed, verdict="void")
                self.result = replace(self.result, parity=parity, speed=speed)
                error = parity.largest_error
                log.info("Float64 step %d of %d: largest error %.1e", done, config.steps, error)

            pair = build_pair(workers, config.models, config.seed, "float32", LEARNING_RATE)
            pair.load(start)
            for done, precision in enumerate(
                train_freely(pair, batches, classes, float64.outputs), 1
            ):
                self.result = replace(self.result, precision=precision)
                losses = precision.steps[-1].reference_loss, precision.steps[-1].candidate_loss
                log.info("Float32 step %d of %d: losses %.6f and %.6f", done, config.steps, *losses)
        return start, classes

    def _describe(self, pair: Pair) -> dict[str, SideInfo]:
        params = sum(math.prod(pair.shapes[name]) for name in pair.parameters)
        return {
            worker.spec.role: SideInfo(
                worker.spec.backend.name,
                str(model),
                **{key: worker.info[key] for key in ("version", "python", "numpy", "gpu")},
                params=params,
            )
            for worker, model in zip(pair.workers, self._config.models, strict=True)
        }

    def _count(self) -> None:
        log.info("Counting operations")
        for spec, model in zip(self._specs, self._config.models, strict=True):
            counts = count_operations(spec, model.for_worker(), self._config.input_shape)
            self.result = replace(self.result, counts=(*self.result.counts, *counts))

    def _time(self, device: str, start: Tensors, classes: int) -> None:
        config = self._config
        log.info("Timing training steps for about %g s", config.time_budget_s)
        batch = config.batches.training(0, classes)
        timer = StepTimer(
            self._specs, device, config.models, config.seed, config.allocator, start, batch
        )
        samples: list[Sample] = []

        def record(sample: Sample) -> None:
            if not samples or sample.round != samples[-1].round:
                log.info("Timing round %d", sample.round + 1)
            samples.append(sample)

        try:
            time_pairs(timer.open_round, config.time_budget_s, config.seed, record)
        finally:
            with shielded():
                speed = summarise_speed(samples, config.allocator, config.batch_size, config.margin)
                if self.result.parity.verdict == "mismatch":
                    speed = replace(speed, verdict="void")
                self.result = replace(self.result, speed=speed, memory=timer.memory)
