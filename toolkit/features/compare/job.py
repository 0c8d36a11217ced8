"""A comparison from start to end: parity, precision, operation counts, faulty layers, speed."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

from ...backends.devices import choose_device
from ...backends.pool import Pool
from ...backends.proxy import Worker, WorkerSpec, together
from ...core.arrays import State, Tensors
from ...core.errors import InputError, PairingError, SamerunError, WorkerError, WorkerExhausted
from ...core.files import scratch
from ...core.interrupts import shielded
from ...core.job import Job
from ...measure.counts import compared_with, count_operations
from ...measure.flops import summarise_cost
from ...measure.speed import Speed
from ...parity.inference.judge import Judge
from ...parity.lab import Lab
from ...parity.pair import LARGE_MODEL, count_parameters
from ...parity.precision import train_freely
from ...parity.procedure import ParityTest
from ...parity.rules import FLOAT32, FLOAT64, Rule
from ...parity.verdict import Parity
from ...parity.weights import read_weights, save_checkpoint, state_digest
from ...worker.flops.counters import Counters
from ...worker.protocols import Inspectable, Layout, Trainable, TrainingBatch
from ...worker.runners.pytorch import TorchRunner
from .base import files_of_base, unpaired_parity
from .config import CompareConfig
from .examination import Examination
from .preparation import Preparation, Unpaired
from .result import CompareResult, SideInfo
from .shipping import Shipping
from .step_timer import Stage, StepTimer, stage_inference, stage_pair

log = logging.getLogger(__name__)

CHECKPOINT = "checkpoints/start.safetensors"


class _NoFirstStep(Exception):
    """A side could not take one step in this dtype. Its cause says why."""


class Comparison(Job[CompareResult]):
    _device: str
    _stage: Stage

    def __init__(
        self, config: CompareConfig, pool: Pool, folder: Path | None, is_brief: bool = False
    ) -> None:
        """Files are written under `folder`. Without one, none is.

        A brief one only judges: it counts nothing, and does not ask which files a commit used.
        """
        self._is_brief, self._layers = is_brief, dict[str, str]()
        self.result = CompareResult()
        self._config, self._pool, self._folder = config, pool, folder

    def run(self) -> CompareResult:
        needs_none = self._config.is_live and not self._config.has_graph
        with nullcontext() if needs_none else scratch() as self._spill:
            return self._run()

    def _run(self) -> CompareResult:
        config = self._config
        device = choose_device(self._pool, config.device, config.sides)
        self._device = device.name
        self.note(device=device)
        log.info("Device: %s (%s); threads: %d", device.name, device.reason, config.threads)
        try:
            self._compare(FLOAT64)
        except _NoFirstStep as failure:
            self._compare_in_float32(str(failure))
        if config.time_budget_s:
            self._time()
        return self.result

    def _caveat(self, text: str) -> None:
        self.note(caveats=(*self.result.caveats, text))

    def _compare_in_float32(self, obstacle: str) -> None:
        log.info("No step could be taken in float64. Trying float32")
        # A remedy for a wrong input would mislead: if this works, the input was right.
        self.note(caveats=(), float64_error=obstacle.partition(". Check --")[0])
        try:
            self._compare(FLOAT32)
        except _NoFirstStep as failure:  # so the dtype was not the cause
            self.note(float64_error=None)
            raise failure.__cause__ or failure from None

    def _compare(self, rule: Rule) -> None:
        """Run what both sides can."""
        config, pool = self._config, self._pool
        weights = read_weights(pool, config, config.weights) if config.weights else {}
        log.info("Starting %s and %s", config.reference, config.candidate)
        with ExitStack() as stack:

            def start(specs: Sequence[WorkerSpec]) -> list[Worker]:
                started = stack.enter_context(pool.running(specs, self._device))
                if not config.is_live:  # whose process is the caller's, and is timed too
                    together(worker.runner.prefer_repeatable_kernels for worker in started)()
                return started

            workers = start(config.sides)

            def revive() -> list[Worker]:
                for index, worker in enumerate(workers):
                    if not worker.alive:
                        (workers[index],) = start([worker.spec])
                return workers

            prepared = Preparation(config, revive, self._spill)
            if all(w.can(Trainable) and w.can(Inspectable) for w in workers) and prepared.build():
                try:
                    self._examine(prepared, rule, weights)
                except Unpaired as error:
                    if not config.base:
                        raise
                    self._note_parity(unpaired_parity(error, prepared.layouts))
                    self._stage = prepared.staging_apart({})
                    self._caveat("each side is timed with the weights that it builds")
            else:
                self._compare_inference(revive, weights)
            if config.base and not self._is_brief:
                self.note(changed_files=(used := files_of_base(config, revive()[0])).changed)
                self.note(caveats=(*self.result.caveats, *used.caveats))
            if config.time_budget_s or config.head:
                pool.share_imports(revive())
            if config.is_live:
                self.note(cost_error="samerun.count_flops counts a live module")
            elif not self._is_brief:
                log.info("Counting operations")
                self._count(revive())

    def _examine(self, prepared: Preparation, rule: Rule, weights: Tensors) -> None:
        config, layouts = self._config, prepared.layouts
        prepared.choose_task()
        self._describe(prepared.revive(), layouts)
        self.note(mode="train" if prepared.trains else "infer")
        self.note(loss=prepared.task.loss if prepared.trains else None)
        with self._first_step():
            lab, constants = prepared.widen(rule, weights)
            weights.clear()  # they take as much memory as the model
            self._keep_start(prepared.start, layouts[0])
            del prepared.start
            inferred = prepared.inferred.entries() if prepared.inferred else None
            self.note(
                unpaired=lab.pair.unpaired if lab.pair.is_synced else {}, inferred_names=inferred
            )
            examination = Examination(prepared, lab, self._note_parity)
            examination.exactly(constants)
        if rule is FLOAT64 and examination.is_spoilt_by_widening():
            self.note(parity=Parity())
            raise _NoFirstStep("It gives NaN in float64, and not as it is built")
        self._note_caveats(lab.pair.workers)
        examination.further()
        self.note(caveats=(*self.result.caveats, *prepared.caveats, *examination.caveats))
        self._note_compilers(lab.pair.workers)
        batch = config.batches.training(0, prepared.task.classes)
        self._stage = partial(stage_pair, lab.setup, batch, prepared.trains)
        self._layers = lab.setup.pairing.layers
        if examination.test:
            self._compile(lab, batch)
            if rule is FLOAT64 and {layout.dtype for layout in layouts} == {"float32"}:
                self._check_precision(lab, prepared.task.classes, examination.test)

    def _note_parity(self, parity: Parity) -> None:
        self.note(parity=parity)
        self._note_speed(Speed())

    def _compare_inference(self, revive: Callable[[], list[Worker]], weights: Tensors) -> None:
        config = self._config
        self.note(mode="infer")
        shipping = Shipping(config, revive, self._folder or self._spill or Path(), self._spill)
        sides = shipping.prepare(weights)
        weights.clear()
        if shipping.start:
            self._keep_start(shipping.start, sides.layouts[0])
        self._describe(sides.workers, sides.layouts)
        self.note(caveats=tuple(shipping.caveats), batch_size=sides.batches.size)
        self._note_caveats(sides.workers)
        judge = Judge(sides, config.steps, config.probes == "auto")
        parity = judge.run()
        untested = f"training, because {shipping.unable} can only infer"
        self._note_parity(replace(parity, untested=(untested, *parity.untested)))
        self.note(caveats=(*self.result.caveats, *judge.caveats))
        self.note(caveats=(*self.result.caveats, *shipping.remedies(sides, parity)))
        self._stage = partial(stage_inference, sides.loadings, sides.usual.inputs)

    def _note_caveats(self, workers: Sequence[Worker]) -> None:
        for worker in workers:
            for text in worker.runner.caveats():
                self._caveat(f"{worker.spec.role}: {text}")

    @contextmanager
    def _first_step(self) -> Iterator[None]:
        try:
            yield
        except (InputError, WorkerError) as error:
            if isinstance(error, (WorkerExhausted, PairingError)) or self.result.parity.steps:
                raise
            raise _NoFirstStep(str(error)) from error

    def _describe(self, workers: Sequence[Worker], layouts: Sequence[Layout]) -> None:
        sides = {
            worker.spec.role: SideInfo(
                worker.spec.backend.name,
                str(model),
                **{key: getattr(worker.info, key) for key in ("version", "python", "numpy", "gpu")},
                params=count_parameters(layout),
                dtype=layout.dtype,
                device=worker.spec.device or self._device,
                file_bytes=sum(file.stat().st_size for file in layout.files) or None,
            )
            for worker, model, layout in zip(workers, self._config.models, layouts, strict=True)
        }
        self.note(sides=sides)

    def _keep_start(self, start: State, layout: Layout) -> None:
        config = self._config
        self.note(start_sha256=state_digest(start))
        is_wanted = config.save_checkpoint == "yes" or (
            config.save_checkpoint == "auto" and count_parameters(layout) <= LARGE_MODEL
        )
        if is_wanted and self._folder:
            save_checkpoint(start, self._folder / CHECKPOINT, str(config.model), config.seed)
            self.note(checkpoint=CHECKPOINT)

    def _compile(self, lab: Lab, batch: TrainingBatch) -> None:
        """Compile each side's step, one side at a time, and note how long that took."""
        for worker in lab.pair.workers:
            if worker.spec.backend.compiles:
                role = worker.spec.role
                log.info("Compiling the %s's step", role)
                seconds = worker.trainable.compile_step(batch)
                side = replace(self.result.sides[role], compile_s=seconds)
                self.note(sides={**self.result.sides, role: side})

    def _check_precision(self, lab: Lab, classes: int | None, float64: ParityTest) -> None:
        config = self._config
        lab.rewind()
        results = train_freely(lab.pair, config.batches, classes, float64.outputs)
        for done, found in enumerate(results, 1):
            self.note(precision=found)
            losses = found.steps[-1].reference_loss, found.steps[-1].candidate_loss
            log.info("Float32 step %d of %d: losses %.6f and %.6f", done, config.steps, *losses)

    def _count(self, workers: Sequence[Worker]) -> None:
        """Count one sample. The workers are of no use afterwards."""
        config, (sample, _) = self._config, self._config.batches.one_sample()
        sides = [
            (w, replace(m, example=sample)) for w, m in zip(workers, config.models, strict=True)
        ]
        self.note(cost_error="it counts PyTorch models only")
        for worker, model in [s for s in sides if s[0].can(TorchRunner)][:1]:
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

    def _note_compilers(self, workers: Sequence[Worker]) -> None:
        closed = [worker.spec.backend.name for worker in workers if worker.spec.backend.compiles]
        if closed and (faults := self.result.parity.faults):
            found = any(fault.layer is not None for fault in faults)
            self._caveat(
                f"{' and '.join(closed)} cannot be looked into, so layers were replayed in eager "
                f"mode{'' if found else '. None is wrong there, which points to the compiler'}"
            )

    def _time(self) -> None:
        config = self._config
        steps = "training steps" if self.result.mode == "train" else "inference"
        log.info("Timing %s for up to %g s", steps, config.time_budget_s)
        size = self.result.batch_size or config.batch_size
        layers = None if self.result.parity.verdict == "mismatch" else self._layers
        timer = StepTimer(self._pool, config, self._device, self._stage, size, layers)
        try:
            timer.run()
        finally:
            with shielded():
                loads = {role: median(seconds) for role, seconds in timer.loads_s.items()}
                sides = {
                    r: replace(
                        s, load_s=loads.get(r), compile_s=timer.compile_s.get(r, s.compile_s)
                    )
                    for r, s in self.result.sides.items()
                }
                self.note(memory=timer.memory, sides=sides)
                self._note_speed(timer.speed)

    def _note_speed(self, speed: Speed) -> None:
        is_void = self.result.parity.verdict == "mismatch"
        self.note(speed=replace(speed, verdict="void") if is_void else speed)
