"""A comparison from start to end: parity, precision, operation counts, faulty layers, speed."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...backends.devices import choose_device
from ...backends.pool import Pool
from ...backends.proxy import Worker
from ...core.arrays import Tensors
from ...core.errors import InputError, SamerunError, WorkerError, WorkerExhausted
from ...core.interrupts import shielded
from ...core.job import Job
from ...measure.counts import compared_with, count_operations
from ...measure.flops import summarise_cost
from ...measure.speed import Speed, summarise_speed
from ...measure.timing import Sample, time_pairs
from ...parity.batches import Stream
from ...parity.blame import Locator
from ...parity.pair import Pair, Reference, build_pair
from ...parity.precision import train_freely
from ...parity.procedure import ParityTest, compare_inference
from ...parity.rules import FLOAT32, FLOAT64, Rule
from ...parity.weights import make_start, read_weights, save_checkpoint, start_from, state_digest
from ...worker.flops.counters import Counters
from ...worker.protocols import Converter, Inspectable, Layout, Trainable, TrainingBatch
from .config import CompareConfig
from .result import CompareResult, SideInfo
from .step_timer import StepTimer, stage_inference, stage_training

log = logging.getLogger(__name__)

CHECKPOINT = "checkpoints/start.safetensors"


class _NoFirstStep(Exception):
    """A side could not take one step in this dtype. Its cause says why."""


class Comparison(Job[CompareResult]):
    _device: str
    _classes: int | None
    _stage: Callable[[Sequence[Worker]], None]  # makes fresh workers ready to be timed

    def __init__(self, config: CompareConfig, pool: Pool, folder: Path) -> None:
        """The checkpoint is written under `folder`."""
        self.result = CompareResult()
        self._config, self._pool, self._folder = config, pool, folder
        self._models = list(config.models)
        self._start: Tensors = {}

    def run(self) -> CompareResult:
        config = self._config
        device = choose_device(self._pool, config.device, config.sides)
        self._device = device.name
        self.note(device=device)
        log.info("Device: %s (%s); threads: %d", device.name, device.reason, config.threads)
        try:
            test = self._compare(FLOAT64)
        except _NoFirstStep as failure:
            test = self._compare_in_float32(str(failure))
        if test and self.result.parity.verdict == "mismatch":
            self._locate(test)
        if config.time_budget_s:
            self._time()
        return self.result

    def _caveat(self, text: str) -> None:
        self.note(caveats=(*self.result.caveats, text))

    def _compare_in_float32(self, obstacle: str) -> ParityTest | None:
        log.info("No step could be taken in float64. Trying float32")
        # A remedy for a wrong input would mislead: if this works, the input was right.
        self.note(caveats=(), float64_error=obstacle.partition(". Check --")[0])
        try:
            return self._compare(FLOAT32)
        except _NoFirstStep as failure:  # so the dtype was not the cause
            self.note(float64_error=None)
            raise failure.__cause__ or failure from None

    def _compare(self, rule: Rule) -> ParityTest | None:
        """Run what both sides can. Return the test of their training, if they took one."""
        config, pool, test = self._config, self._pool, None
        weights = read_weights(pool, config, config.weights) if config.weights else {}
        log.info("Starting %s and %s", config.reference, config.candidate)
        with pool.running(config.sides, self._device) as workers:
            if all(worker.can(Trainable) for worker in workers):
                test = self._compare_training(workers, rule, weights)
            else:
                self._compare_inference(workers, weights)
            log.info("Counting operations")
            self._count(workers)
        return test

    def _compare_training(
        self, workers: Sequence[Worker], rule: Rule, weights: Tensors
    ) -> ParityTest:
        config, pair = self._config, self._build(workers, rule.dtype)
        self._describe(workers, [pair.layout, pair.candidate_layout])
        self.note(unpaired=pair.unpaired)
        with self._first_step():
            pair = self._agree_on_task(pair, rule.dtype)
        self._make_start(pair, weights)
        test = ParityTest(pair, config.batches, self._classes, rule)
        with self._first_step():
            self._check_parity(test)
        self._note_caveats(workers)
        batch = config.batches.training(0, self._classes)
        self._stage = partial(stage_training, self._models, config.seed, self._start, batch)
        self._compile(pair := self._build(workers, "float32"), batch)
        if rule is FLOAT64:
            self._check_precision(pair, test)
        return test

    def _compare_inference(self, workers: Sequence[Worker], weights: Tensors) -> None:
        config, (reference, candidate) = self._config, workers
        unable = " and ".join(w.spec.backend.name for w in workers if not w.can(Trainable))
        self.note(mode="infer")
        models, inputs = [m.spec for m in self._models], config.batches.inputs(Stream.EVALUATION)
        layout = reference.runner.load(models[0], config.seed, "float32")
        is_one_model = config.model == config.candidate_model
        if is_one_model and reference.can(Trainable) and candidate.can(Converter):
            self._make_start(Reference(reference.trainable, layout, layout.parameters), weights)
            (folder := self._folder / "converted").mkdir()
            convert = candidate.converter.convert
            models[1] = convert(models[0], config.seed, self._start, inputs, folder)
        elif weights:
            raise InputError(f"--weights cannot be given to {unable}. Load them in the model file.")
        else:
            self._caveat(f"each side kept its own weights, because {unable} takes none")
        self._describe(workers, [layout, candidate.runner.load(models[1], config.seed, "float32")])
        parity = compare_inference([w.runner for w in workers], config.batches, config.steps)
        untested = f"training, float64 and single layers, because {unable} can only infer"
        self.note(parity=replace(parity, untested=(untested,)))
        self._note_speed(Speed())
        self._note_caveats(workers)
        self._stage = partial(stage_inference, models, config.seed, self._start, inputs)

    def _note_caveats(self, workers: Sequence[Worker]) -> None:
        for worker in workers:
            for text in worker.runner.caveats():
                self._caveat(f"{worker.spec.role}: {text}")

    @contextmanager
    def _first_step(self) -> Iterator[None]:
        try:
            yield
        except (InputError, WorkerError) as error:
            if isinstance(error, WorkerExhausted) or self.result.parity.steps:
                raise
            raise _NoFirstStep(str(error)) from error

    def _build(self, workers: Sequence[Worker], dtype: str) -> Pair:
        return build_pair(workers, self._models, self._config.seed, dtype)

    def _describe(self, workers: Sequence[Worker], layouts: Sequence[Layout]) -> None:
        sides = {
            worker.spec.role: SideInfo(
                worker.spec.backend.name,
                str(model),
                **{key: getattr(worker.info, key) for key in ("version", "python", "numpy", "gpu")},
                params=sum(math.prod(layout.shapes.get(name, [0])) for name in layout.parameters),
            )
            for worker, model, layout in zip(workers, self._models, layouts, strict=True)
        }
        self.note(sides=sides)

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

    def _make_start(self, pair: Reference, weights: Tensors) -> None:
        log.info("Making the starting weights")
        config = self._config
        if config.weights:
            self._start = start_from(pair, weights, config.weights)
            weights.clear()  # they take as much memory as the model
        else:
            self._start = make_start(pair, config.batches)
        save_checkpoint(self._start, self._folder / CHECKPOINT, str(config.model), config.seed)
        self.note(checkpoint=CHECKPOINT, start_sha256=state_digest(self._start))
        pair.load(self._start)

    def _check_parity(self, test: ParityTest) -> None:
        steps, dtype = self._config.steps, test.rule.dtype.capitalize()
        for done, parity in enumerate(test.run(steps), 1):
            self.note(parity=parity)
            self._note_speed(Speed())
            log.info(
                "%s step %d of %d: largest error %.1e", dtype, done, steps, parity.largest_error
            )

    def _compile(self, pair: Pair, batch: TrainingBatch) -> None:
        """Compile each side's float32 step, one side at a time, and note how long that took."""
        for worker in pair.workers:
            if worker.spec.backend.compiles:
                role = worker.spec.role
                log.info("Compiling the %s's float32 step", role)
                seconds = worker.trainable.compile_step(batch)
                side = replace(self.result.sides[role], compile_s=seconds)
                self.note(sides={**self.result.sides, role: side})

    def _check_precision(self, pair: Pair, float64: ParityTest) -> None:
        config = self._config
        pair.load(self._start)
        results = train_freely(pair, config.batches, self._classes, float64.outputs)
        for done, found in enumerate(results, 1):
            self.note(precision=found)
            losses = found.steps[-1].reference_loss, found.steps[-1].candidate_loss
            log.info("Float32 step %d of %d: losses %.6f and %.6f", done, config.steps, *losses)

    def _count(self, workers: Sequence[Worker]) -> None:
        """Count one sample. The workers are of no use afterwards."""
        config, (sample, _) = self._config, self._config.batches.one_sample()
        sides = list(zip(workers, config.models, strict=True))
        self.note(cost_error="it counts PyTorch models only")
        for worker, model in [s for s in sides if s[0].spec.backend.framework == "torch"][:1]:
            try:
                counted = worker.attach(Counters).own(model.spec, config.seed, sample)
                self.note(cost=summarise_cost(counted), cost_side=worker.spec.role, cost_error=None)
            except SamerunError as failure:  # the verdicts do not depend on it
                self.note(cost_error=str(failure))
        macs = self.result.cost.macs if self.result.cost else None
        real = sample if config.inputs else None
        counts = (
            compared_with(count, macs)
            for worker, model in sides
            for count in count_operations(self._pool, worker, model.spec, config.input_shape, real)
        )
        self.note(counts=tuple(counts))

    def _locate(self, test: ParityTest) -> None:
        log.info("Looking for the faulty layers")
        specs, parity = self._config.sides, self.result.parity
        with self._pool.running(self._config.eager_sides, self._device) as workers:
            if unable := [w.spec.backend.name for w in workers if not w.can(Inspectable)]:
                untested = f"single layers, because {unable[0]} cannot be looked into"
                self.note(parity=replace(parity, untested=(untested,)))
                return
            pair = self._build(workers, test.rule.dtype)
            locator = Locator(pair, self._start, self._config.batches, parity)
            self.note(parity=locator.locate(test.wrong_updates))
        if closed := [spec.backend.name for spec in specs if spec.backend.compiles]:
            found = any(fault.layer is not None for fault in self.result.parity.faults)
            self._caveat(
                f"{' and '.join(closed)} cannot be looked into, so layers were replayed in eager "
                f"mode{'' if found else '. None is wrong there, which points to the compiler'}"
            )

    def _time(self) -> None:
        config = self._config
        steps = "training steps" if self.result.mode == "train" else "inference"
        log.info("Timing %s for about %g s", steps, config.time_budget_s)
        timer = StepTimer(self._pool, config.sides, self._device, config.allocator, self._stage)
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
