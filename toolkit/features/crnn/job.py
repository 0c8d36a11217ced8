"""A CRNN's training from start to end: data, epochs, checkpoints, and the registry."""

import logging
import math
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Protocol

from ...backends.devices import choose_device
from ...backends.pool import own_torch
from ...core.errors import InputError
from ...core.files import scratch, write_atomically
from ...core.interrupts import shielded
from ...core.job import Job
from ...measure.flops import summarise_cost
from .config import TrainConfig, epoch_file
from .real_lines import Audit
from .recogniser import Recogniser
from .registration import Registry, register
from .result import FLOPS_LENGTH_PX, Epoch, TrainResult
from .scoring import LabelledLine, Score, score_lines
from .training_data import TrainingData, gather, settle_design

log = logging.getLogger(__name__)

LAST, BEST = "last.safetensors", "best.safetensors"
_REPORT_STEPS = 20
_MAX_CACHED_LINES = 2000  # of validation, kept ready between epochs


class Tracker(Registry, Protocol):
    """Where a training's progress and its model go while it runs."""

    def log_steps(self, figures: dict[str, float]) -> None: ...

    def log_epoch(self, epoch: Epoch) -> None: ...

    def keep(self, checkpoint: Path) -> bool:
        """Store it now, and say whether that worked."""


class Training(Job[TrainResult]):
    """Without a tracker, this is a rank other than the first."""

    _recogniser: Recogniser
    _data: TrainingData
    _scratch: Path

    def __init__(self, config: TrainConfig, tracker: Tracker | None, folder: Path) -> None:
        self.result = TrainResult()
        self._config, self._tracker, self._folder = config, tracker, folder
        self._spec = own_torch("crnn", config.threads, config.timeout_s, folder / "logs")
        self._validation: list[LabelledLine] = []

    def run(self) -> TrainResult:
        config = self._config
        device = choose_device(config.device, [self._spec])
        self.note(device=device)
        if config.sync_bn and (device.name != "cuda" or config.launch.world_size < 2):
            raise InputError(
                f"--sync-bn needs CUDA and several ranks. This is {device.name} ({device.reason})."
            )
        with (
            scratch() as self._scratch,
            config.launch.workers(self._spec, device.name) as workers,
        ):
            self._recogniser = Recogniser(workers)
            first_epoch = self._set_up()
            steps = self._prepare(first_epoch)
            for number in range(first_epoch + 1, config.epochs + 1):
                self._epoch(number, steps)
            if self._tracker:
                self._publish(self._tracker)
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
        cost = summarise_cost(recogniser.first("count_macs", length_px=FLOPS_LENGTH_PX))
        real = len(self._data.real or ())
        self.note(start_sha256=digest, weights_sha256=digest, flops=cost.flops, params=cost.params)
        self.note(real_lines=real, validation=self._data.source)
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
        if self._tracker:
            for epoch in epochs:
                self._tracker.log_epoch(epoch)
            for name, path in ((BEST, start.best), (LAST, start.path)) if start.best else ():
                self._keep(Path(shutil.copy(path, self._scratch / name)))
        return start.epoch

    def _prepare(self, first_epoch: int) -> int:
        config, data = self._config, self._data
        feed = {
            "real": str(data.real.path) if data.real else None,
            "generator": asdict(data.generator) if data.generator else None,
            "generated": config.samples,
            **{name: getattr(config, name) for name in ("augment", "batch_size", "epochs", "seed")},
        }
        log.info(
            "Training on %d real and %d generated lines an epoch",
            len(data.real or ()),
            config.samples,
        )
        return int(
            self._recogniser.all(
                "prepare",
                feed=feed,
                optimisation=asdict(config.optimisation),
                first_epoch=first_epoch,
                loaders=config.workers,
                amp=config.amp,
                sync_bn=config.sync_bn,
            )
        )

    def _epoch(self, number: int, steps: int) -> None:
        parts = []
        for done in range(0, steps, _REPORT_STEPS):
            parts.append(self._recogniser.all("train", steps=min(_REPORT_STEPS, steps - done)))
            if self._tracker:
                self._tracker.log_steps(parts[-1])
        self.note(weights_sha256=self._recogniser.all("digest"))
        if not self._tracker:
            return
        score = self._validate()
        assert score.cer is not None and score.exact_match is not None
        lines, seconds, waited_s = (
            sum(p[k] for p in parts) for k in ("lines", "seconds", "waited_s")
        )
        epoch = Epoch(
            number,
            parts[-1]["step"],
            math.fsum(part["loss"] * part["lines"] for part in parts) / lines,
            parts[-1]["lr"],
            score.cer,
            score.exact_match,
            lines / seconds,
            waited_s / seconds,
            self._recogniser.first("histograms"),
        )
        # The later of equals has learnt more.
        is_best = all(epoch.cer <= earlier.cer for earlier in self.result.epochs)
        with shielded():
            self.note(epochs=(*self.result.epochs, epoch))
            if is_best:
                self.note(best_epoch=number, **vars(score))
            self._save(number, is_best)
            self._tracker.log_epoch(epoch)
        log.info(
            "Epoch %d of %d: loss %.4f, CER %.2f%%, exact %.1f%%, %.0f images/s",
            *(number, self._config.epochs, epoch.loss, 100 * epoch.cer),
            *(100 * epoch.exact_match, epoch.images_per_s),
        )

    def _validate(self) -> Score:
        design = self._recogniser.design
        count = len(self._data.held_out or ()) or self._data.generated_held_out
        if design != self.result.design or count > _MAX_CACHED_LINES:
            return score_lines(self._recogniser.read, self._data.validation(design))
        self._validation = self._validation or list(self._data.validation(design))
        return score_lines(self._recogniser.read, self._validation)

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
        self._recogniser.first("save", path=str(last), training=training)
        files = [Path(shutil.copy(last, self._scratch / BEST)), last] if is_best else [last]
        for file in files:
            self._keep(file)
        if config.output_dir:
            numbered = epoch_file(config.output_dir, self._recogniser.design.direction, number)
            for path in (numbered, *(config.output_dir / file.name for file in files)):
                write_atomically(path, last.read_bytes())

    def _keep(self, checkpoint: Path) -> None:
        """What the store does not take now goes with the artifacts at the end."""
        waiting = self._folder / "checkpoints" / checkpoint.name
        if self._tracker and self._tracker.keep(checkpoint):
            waiting.unlink(missing_ok=True)
        else:
            write_atomically(waiting, checkpoint.read_bytes())

    def _publish(self, tracker: Tracker) -> None:
        recogniser, weights = self._recogniser, self._scratch / "weights.safetensors"
        recogniser.load(self._scratch / BEST)
        recogniser.first("save", path=str(weights), training=None)
        score = self._validate()
        self.note(**vars(score))
        log.info(
            "Logging the model of epoch %d, and trying it in a fresh process",
            self.result.best_epoch,
        )
        uri = tracker.log_model(weights, self._data.first_image(), score.examples[0].predicted)
        self.note(model_uri=uri)

        def cer_of(path: Path) -> float | None:
            recogniser.load(path)
            return self._validate().cer

        self.note(registration=register(tracker, uri, score.cer or 0, cer_of, self._scratch))
