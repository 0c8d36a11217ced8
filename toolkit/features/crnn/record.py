"""A CRNN training's way into MLflow while it runs, and the entries of both CRNN recipes."""

import logging
import time
from collections.abc import Callable
from pathlib import Path

from ...core.errors import SamerunError
from ...core.records import Record
from ...runs.context import RunContext
from .config import TrainConfig
from .result import Epoch, EvalResult, Progress, TrainResult

log = logging.getLogger(__name__)

_SEND_EVERY_S = 10
_RETRY_AFTER_S = 60


class CrnnTracker:
    """A store that is away stops no training: what it has missed is in `record` at the end."""

    def __init__(self, context: RunContext) -> None:
        self._context = context
        self._unsent = Record()
        self._sent_at = self._away_until = 0.0

    def log_steps(self, steps: Progress) -> None:
        self._unsent.add("train/loss", steps.loss, steps.step)
        self._unsent.add("train/lr", steps.lr, steps.step)
        self._unsent.add("train/images_per_s", steps.lines / steps.seconds, steps.step)
        if time.monotonic() > self._sent_at + _SEND_EVERY_S:
            self._send()

    def log_epoch(self, epoch: Epoch) -> None:
        figures = {
            "epoch/loss": epoch.loss,
            "epoch/data_wait_percent": 100 * epoch.data_wait,
            "val/cer_percent": 100 * epoch.cer,
            "val/exact_match_percent": 100 * epoch.exact_match,
            **{
                f"weight_deviation/{name}": found["deviation"]
                for name, found in epoch.weights.items()
            },
        }
        for key, value in figures.items():
            self._unsent.add(key, value, epoch.epoch)
        self._send()

    def keep(self, checkpoint: Path) -> bool:
        """Store it now, and say whether that worked."""
        return self._attempt(lambda: self._context.run.replace_file(checkpoint, "checkpoints"))

    def record(self, config: TrainConfig, result: TrainResult) -> Record:
        record = eval_record(result)
        record.metrics += self._unsent.metrics
        record.add("model/gflops", result.flops and result.flops / 1e9)
        record.add("model/params_millions", result.params and result.params / 1e6)
        record.add("best_epoch", result.best_epoch)
        if config.start and config.start.run_id:
            record.tags["samerun.resumes"] = config.start.run_id
        if found := result.registration:
            record.tags["crnn.registered"] = f"{found.name}/{found.version}"
        return record

    def _send(self) -> None:
        self._sent_at = time.monotonic()
        if self._attempt(lambda: self._context.run.log(self._unsent)):
            self._unsent = Record()

    def _attempt(self, write: Callable[[], None]) -> bool:
        if time.monotonic() < self._away_until:
            return False
        try:
            write()
        except SamerunError as error:
            log.info("%s Training goes on", error)
            self._away_until = time.monotonic() + _RETRY_AFTER_S
            return False
        return True


def eval_record(result: EvalResult) -> Record:
    record = Record()
    if design := result.design:
        record.params |= {"resolved.arch": design.arch, "resolved.direction": design.direction}
        record.params["resolved.characters"] = str(len(design.alphabet))
    if result.cer is not None and result.exact_match is not None:
        record.add("cer_percent", 100 * result.cer)
        record.add("exact_match_percent", 100 * result.exact_match)
        record.add("lines/scored", result.samples)
        record.add("lines/skipped", sum(result.skipped_counts.values()))
    return record
