"""A comparison from start to end: parity, precision, operation counts, faulty layers, speed."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ...backends.devices import choose_device
from ...backends.pool import running
from ...backends.process import Worker
from ...core.errors import InputError, WorkerError, WorkerExhausted
from ...core.interrupts import shielded
from ...core.job import Job
from ...measure.speed import Speed, summarise_speed
from ...measure.timing import Sample, time_pairs
from ...parity.blame import Locator
from ...parity.float32 import Float32Test
from ...parity.float64 import Float64Test
from ...parity.pair import Pair, build_pair
from ...parity.precision import train_freely
from ...parity.weights import make_start, read_weights, save_checkpoint, start_from, state_digest
from ...worker.wire import Tensors
from .config import LEARNING_RATE, CompareConfig
from .operations import count_sides
from .result import CompareResult, SideInfo
from .step_timer import StepTimer

log = logging.getLogger(__name__)

CHECKPOINT = "checkpoints/start.safetensors"


class _NoFirstStep(Exception):
    """A side could not take one step in this dtype. Its cause says why."""


class Comparison(Job[CompareResult]):
    _device: str
    _classes: int | None
    _start: Tensors

    def __init__(self, config: CompareConfig, folder: Path) -> None:
        """The checkpoint and the workers' logs are written under `folder`."""
        self.result = CompareResult()
        self._config, self._folder = config, folder
        self._specs = config.workers(folder / "logs")
        self._models = list(config.models)

    def run(self) -> CompareResult:
        config = self._config
        device = choose_device(config.device, self._specs)
        self._device = device.name
        self.note(device=device)
        log.info("Device: %s (%s); threads: %d", device.name, device.reason, config.threads)
        try:
            test = self._compare(Float64Test)
        except _NoFirstStep as failure:
            test = self._compare_in_float32(str(failure))
        if self.result.parity.verdict == "mismatch":
            self._locate(test)
        if config.time_budget_s:
            self._time()
        return self.result

    def _caveat(self, text: str) -> None:
        self.note(caveats=(*self.result.caveats, text))

    def _compare_in_float32(self, obstacle: str) -> Float64Test:
        log.info("No step could be taken in float64. Trying float32")
        # A remedy for a wrong input would mislead: if this works, the input was right.
        self.note(caveats=(), float64_error=obstacle.partition(". Check --")[0])
        try:
            return self._compare(Float32Test)
        except _NoFirstStep as failure:  # so the dtype was not the cause
            self.note(float64_error=None)
            raise failure.__cause__ or failure from None

    def _compare(self, kind: type[Float64Test]) -> Float64Test:
        config = self._config
        weights = read_weights(config.weights, self._specs[0]) if config.weights else None
        log.info("Starting %s and %s", config.reference, config.candidate)
        with running(self._specs, self._device) as workers:
            pair = self._build(workers, kind.rule)
            self._describe(pair)
            with self._first_step():
                pair = self._agree_on_task(pair, kind.rule)
            self._make_start(pair, weights)
            del weights
            test = kind(pair, config.batches, self._classes)
            with self._first_step():
                self._check_parity(test)
            for worker in workers:
                for text in worker.call("trainer.caveats"):
                    self._caveat(f"{worker.spec.role}: {text}")
            pair = self._build(workers, "float32")
            self._compile(pair)
            if kind is Float64Test:
                self._check_precision(pair, test)
            log.info("Counting operations")
            self.note(**count_sides(workers, config))
        return test

    @contextmanager
    def _first_step(self) -> Iterator[None]:
        try:
            yield
        except (InputError, WorkerError) as error:
            if isinstance(error, WorkerExhausted) or self.result.parity.steps:
                raise
            raise _NoFirstStep(str(error)) from error

    def _build(self, workers: Sequence[Worker], dtype: str) -> Pair:
        return build_pair(workers, self._models, self._config.seed, dtype, LEARNING_RATE)

    def _describe(self, pair: Pair) -> None:
        sides = {
            worker.spec.role: SideInfo(
                worker.spec.backend.name,
                str(model),
                **{key: worker.info[key] for key in ("version", "python", "numpy", "gpu")},
                params=sum(math.prod(layout.shapes.get(name, [0])) for name in layout.parameters),
            )
            for worker, model, layout in zip(pair.workers, self._models, pair.layouts, strict=True)
        }
        self.note(sides=sides, unpaired=pair.unpaired)

    def _agree_on_task(self, pair: Pair, dtype: str) -> Pair:
        task = pair.task(self._config.batches)
        if task.outputs[0] != task.outputs[1]:
            self._caveat(
                f"the sides return {task.outputs[0]} and {task.outputs[1]} tensors, "
                "so only the first, the class scores, was compared"
            )
            self._models = task.fitted(self._models)
            return self._agree_on_task(self._build(pair.workers, dtype), dtype)
        self._classes = task.classes
        self.note(loss=task.loss)
        return pair

    def _make_start(self, pair: Pair, weights: Tensors | None) -> None:
        log.info("Making the starting weights")
        config = self._config
        if config.weights and weights:
            self._start = start_from(pair, weights, config.weights)
        else:
            self._start = make_start(pair, config.batches)
        save_checkpoint(self._start, self._folder / CHECKPOINT, str(config.model), config.seed)
        self.note(checkpoint=CHECKPOINT, start_sha256=state_digest(self._start))
        pair.load(self._start)

    def _check_parity(self, test: Float64Test) -> None:
        steps, dtype = self._config.steps, test.rule.capitalize()
        for done, parity in enumerate(test.run(steps), 1):
            self.note(parity=parity)
            self._note_speed(Speed())
            log.info(
                "%s step %d of %d: largest error %.1e", dtype, done, steps, parity.largest_error
            )

    def _compile(self, pair: Pair) -> None:
        """Compile each side's float32 step, one side at a time, and note how long that took."""
        batch = self._config.batches.training(0, self._classes)
        for worker in pair.workers:
            if worker.spec.backend.mode != "eager":
                role = worker.spec.role
                log.info("Compiling the %s's float32 step", role)
                seconds = worker.call("trainer.compile_step", **batch)
                side = replace(self.result.sides[role], compile_s=seconds)
                self.note(sides={**self.result.sides, role: side})

    def _check_precision(self, pair: Pair, float64: Float64Test) -> None:
        config = self._config
        pair.load(self._start)
        results = train_freely(pair, config.batches, self._classes, float64.outputs)
        for done, found in enumerate(results, 1):
            self.note(precision=found)
            losses = found.steps[-1].reference_loss, found.steps[-1].candidate_loss
            log.info("Float32 step %d of %d: losses %.6f and %.6f", done, config.steps, *losses)

    def _locate(self, test: Float64Test) -> None:
        log.info("Looking for the faulty layers")
        eager = [replace(spec, backend=spec.backend.eager) for spec in self._specs]
        with running(eager, self._device) as workers:
            pair = self._build(workers, test.rule)
            locator = Locator(pair, self._start, self._config.batches, self.result.parity)
            self.note(parity=locator.locate(test.wrong_updates))
        if closed := [spec.backend.name for spec in self._specs if spec.backend.mode != "eager"]:
            found = any(fault.layer is not None for fault in self.result.parity.faults)
            self._caveat(
                f"{' and '.join(closed)} cannot be looked into, so layers were replayed in eager "
                f"mode{'' if found else '. None is wrong there, which points to the compiler'}"
            )

    def _time(self) -> None:
        config = self._config
        log.info("Timing training steps for about %g s", config.time_budget_s)
        batch = config.batches.training(0, self._classes)
        timer = StepTimer(
            self._specs,
            self._device,
            self._models,
            config.seed,
            config.allocator,
            self._start,
            batch,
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
                self.note(memory=timer.memory)
                self._note_speed(speed)

    def _note_speed(self, speed: Speed) -> None:
        is_void = self.result.parity.verdict == "mismatch"
        self.note(speed=replace(speed, verdict="void") if is_void else speed)
