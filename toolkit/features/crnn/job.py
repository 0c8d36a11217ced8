"""A CRNN's training from start to end, and the scoring of a stored one."""

import logging
import math
import shutil
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from ...backends.config import choose_allocator
from ...backends.devices import choose_device
from ...backends.pool import Pool
from ...backends.proxy import together
from ...core.errors import InputError
from ...core.files import write_atomically
from ...core.interrupts import shielded
from ...core.job import Job
from ...measure.flops import summarise_cost
from ...runs.context import RunContext
from ...tracking.models import check_registry
from .alphabet import named
from .config import BEST, LAST, EvalConfig, TrainConfig, epoch_file
from .feed import Feed
from .labels import all_labels
from .real_lines import Audit
from .recogniser import Recogniser
from .record import CrnnTracker
from .registration import SERVABLE, register
from .result import FLOPS_LENGTH_PX, Epoch, EvalResult, TrainResult
from .samerun_crnn.documents import read_document
from .samerun_crnn.language import learn
from .scoring import LabelledLine, Score, score_lines
from .training_data import TrainingData, gather, settle_design

log = logging.getLogger(__name__)

_REPORT_STEPS = 20
_MAX_CACHED_LINES = 2000  # of validation, kept ready between epochs


class Training(Job[TrainResult]):
    """Only the first rank has a `tracker`. The model is registered as `name`, if there is one."""

    _recogniser: Recogniser
    _data: TrainingData

    def __init__(self, config: TrainConfig, context: RunContext, name: str | None) -> None:
        self.result = TrainResult()
        self._config, self._context, self._name = config, context, name
        self.tracker = None if config.launch.rank else CrnnTracker(context)
        self._scratch = context.scratch_folder()
        self._validation: list[LabelledLine] = []

    def run(self) -> TrainResult:
        config, pool = self._config, self._context.pool
        if self.tracker:
            check_registry(self._context.run, self._name)
        spec = config.launch.placed(config.lone_worker("crnn"))
        device = choose_device(pool, config.device, [spec])
        self.note(device=device)
        if config.sync_bn and (device.name != "cuda" or config.launch.world_size < 2):
            raise InputError(
                f"--sync-bn needs CUDA and several ranks. This is {device.name} ({device.reason})."
            )
        with config.launch.workers(pool, spec, device.name) as workers:
            for worker in workers if choose_allocator("auto") == "steady" else ():
                worker.session.steady_allocator()  # or each step faults its memory in again
            self._recogniser = Recogniser(workers)
            first_epoch = self._set_up()
            steps = self._prepare(first_epoch)
            for number in range(first_epoch + 1, config.epochs + 1):
                self._epoch(number, steps)
            if self.tracker:
                self._publish()
        return self.result

    def _set_up(self) -> int:
        """Build the network and check the data. Return how many epochs are done."""
        config, recogniser, start = self._config, self._recogniser, self._config.start
        opened = recogniser.open(start.path, config.alphabet, config.direction) if start else None
        design, audit = settle_design(config, opened and opened[0]), Audit()
        self.note(design=design)
        try:
            self._data = gather(config, design, self._scratch, audit)
        finally:
            self.note(**audit.fields())
        digest = recogniser.build(design, config.seed)
        if config.language_model and self.tracker:
            is_wanted = config.language_model == "yes"
            recogniser.first.set_language(learn(self._data.texts(design)) if is_wanted else None)
        cost = summarise_cost(recogniser.first.count_macs(FLOPS_LENGTH_PX))
        real = len(self._data.real or ())
        self.note(start_sha256=digest, weights_sha256=digest, flops=cost.flops, params=cost.params)
        self.note(real_lines=real, validation=self._data.source)
        self.note(reads=self._data.reads(design, is_tuned=bool(start and not start.epoch)))
        if not (start and opened and start.epoch is not None):
            return 0
        stored = opened[1]
        if stored.get("optimizer") not in (None, config.optimisation.optimizer):
            raise InputError(
                f"The checkpoint holds the state of --optimizer {stored['optimizer']}."
            )
        if stored.get("data_sha256", self.result.data_sha256) != self.result.data_sha256:
            log.info("The labelled lines have changed since the checkpoint")
        epochs = tuple(Epoch(**epoch) for epoch in stored.get("epochs", ()))
        self.note(epochs=epochs, best_epoch=stored.get("best_epoch"))
        if self.tracker:
            for epoch in epochs:
                self.tracker.log_epoch(epoch)
            for name, path in ((BEST, start.best), (LAST, start.path)) if start.best else ():
                self._keep(Path(shutil.copy(path, self._scratch / name)))
        return start.epoch

    def _prepare(self, first_epoch: int) -> int:
        config, data = self._config, self._data
        lines = data.real, data.generator, config.samples, config.augment
        feed = Feed(self._recogniser.design, *lines, config.batch_size, config.epochs, config.seed)
        log.info(
            "Training on %d real and %d generated lines an epoch",
            len(data.real or ()),
            config.samples,
        )
        return together(rank.prepare for rank in self._recogniser.ranks)(
            feed, config.optimisation, first_epoch, config.workers, config.amp, config.sync_bn
        )[0]

    def _epoch(self, number: int, steps: int) -> None:
        parts, ranks = [], self._recogniser.ranks
        for done in range(0, steps, _REPORT_STEPS):
            parts.append(
                together(rank.train for rank in ranks)(min(_REPORT_STEPS, steps - done))[0]
            )
            if self.tracker:
                self.tracker.log_steps(parts[-1])
        self.note(weights_sha256=together(rank.digest for rank in ranks)()[0])
        if not self.tracker:
            return
        score = self._validate()
        assert score.cer is not None and score.exact_match is not None
        lines, seconds = sum(part.lines for part in parts), sum(part.seconds for part in parts)
        epoch = Epoch(
            number,
            parts[-1].step,
            math.fsum(part.loss * part.lines for part in parts) / lines,
            parts[-1].lr,
            score.cer,
            score.exact_match,
            lines / seconds,
            sum(part.waited_s for part in parts) / seconds,
            self._recogniser.first.histograms(),
        )
        # The later of equals has learnt more.
        is_best = all(epoch.cer <= earlier.cer for earlier in self.result.epochs)
        with shielded():
            self.note(epochs=(*self.result.epochs, epoch))
            if is_best:
                self.note(best_epoch=number, **vars(score))
            self._save(number, is_best)
            self.tracker.log_epoch(epoch)
        log.info(
            "Epoch %d of %d: loss %.4f, CER %.2f%%, exact %.1f%%, %.0f images/s",
            *(number, self._config.epochs, epoch.loss, 100 * epoch.cer),
            *(100 * epoch.exact_match, epoch.images_per_s),
        )

    def _validate(self) -> Score:
        design = self._recogniser.design
        count = len(self._data.held_out or ()) or self._data.generated_held_out
        if design != self.result.design or count > _MAX_CACHED_LINES:
            return score_lines(self._recogniser.first.read, self._data.validation(design))
        self._validation = self._validation or list(self._data.validation(design))
        return score_lines(self._recogniser.first.read, self._validation)

    def _save(self, number: int, is_best: bool) -> None:
        """The best goes first, so that a stored last one never names a best that is missing."""
        config, result, last = self._config, self.result, self._scratch / LAST
        training = {
            "epoch": number,
            "best_epoch": result.best_epoch,
            "optimizer": config.optimisation.optimizer,
            "data_sha256": result.data_sha256,
            "settings": config.settings,
            "epochs": list(map(asdict, result.epochs)),
        }
        self._recogniser.first.save(last, training)
        files = [Path(shutil.copy(last, self._scratch / BEST)), last] if is_best else [last]
        for file in files:
            self._keep(file)
        if config.output_dir:
            numbered = epoch_file(config.output_dir, self._recogniser.design.direction, number)
            for path in (numbered, *(config.output_dir / file.name for file in files)):
                write_atomically(path, last.read_bytes())

    def _keep(self, checkpoint: Path) -> None:
        """What the store does not take now goes with the artifacts at the end."""
        waiting = self._context.folder / "checkpoints" / checkpoint.name
        if self.tracker and self.tracker.keep(checkpoint):
            waiting.unlink(missing_ok=True)
        else:
            write_atomically(waiting, checkpoint.read_bytes())

    def _publish(self) -> None:
        recogniser, weights = self._recogniser, self._scratch / "weights.safetensors"
        recogniser.load(self._scratch / BEST)
        recogniser.first.save(weights, None)
        score = self._validate()
        self.note(**vars(score))
        log.info(
            "Logging the model of epoch %d, and trying it in a fresh process",
            self.result.best_epoch,
        )
        image = self._data.first_image()
        trial = image, read_document(recogniser.design, recogniser.first.read, image).text
        uri = SERVABLE.log(self._context.run, weights, trial, self._config.timeout_s)
        self.note(model_uri=uri)

        def cer_of(path: Path) -> float | None:
            recogniser.load(path)
            return self._validate().cer

        if self._name:
            self.note(registration=register(self._context, self._name, self.result, cer_of))


class Evaluation(Job[EvalResult]):
    def __init__(self, config: EvalConfig, pool: Pool) -> None:
        self.result = EvalResult()
        self._config, self._pool = config, pool

    def run(self) -> EvalResult:
        config, audit, seen = self._config, Audit(), set[str]()
        specs = [config.lone_worker("crnn")]
        device = choose_device(self._pool, config.device, specs)
        with self._pool.running(specs, device.name) as workers:
            recogniser = Recogniser(workers)
            digest = recogniser.load(config.weights, config.alphabet, config.direction)
            design = recogniser.design
            self.result = EvalResult(device=device, design=design, weights_sha256=digest)
            recogniser.first.decode_by(config.decoder == "greedy", config.words)
            entries = all_labels(config.data, config.image_root)

            def samples() -> Iterator[LabelledLine]:
                for entry, line in audit.prepared(entries, design, to_learn=False):
                    seen.update(entry.text)
                    yield entry.name, line, entry.text

            score = score_lines(recogniser.first.read, samples())
        self.note(**vars(score), **audit.fields())
        if not score.samples:
            raise InputError(f"--data has no line that can be used: {audit.in_full()}")
        if unknown := seen - set(design.alphabet):
            log.info(
                "These count as errors, because the model cannot write them: %s", named(unknown)
            )
        return self.result
