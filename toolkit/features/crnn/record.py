"""A CRNN training's way into MLflow while it runs, and the entries of both CRNN recipes."""

import logging
import re
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from mlflow.exceptions import MlflowException

from ...core.errors import InputError, SamerunError
from ...core.records import Record
from ...tracking import models as crnn_models
from ...tracking.runs import Run
from .result import Epoch, EvalResult, TrainResult

log = logging.getLogger(__name__)

CHAMPION = "champion"
_SEND_EVERY_S = 10
_RETRY_AFTER_S = 60


def check_model_name(name: str) -> None:
    if not re.fullmatch(r"\w[\w .-]{0,200}", name):
        raise InputError("--register takes a name of letters, digits, spaces, `.`, `_` and `-`.")


class CrnnTracker:
    """A store that is away stops no training: what it has missed is in `record` at the end."""

    def __init__(self, run: Callable[[], Run], name: str | None, timeout_s: float) -> None:
        self._run, self._name, self._timeout_s = run, name, timeout_s
        self._unsent = Record()
        self._sent_at = self._away_until = 0.0

    def log_steps(self, figures: dict[str, float]) -> None:
        step = int(figures["step"])
        self._unsent.add("train/loss", figures["loss"], step)
        self._unsent.add("train/lr", figures["lr"], step)
        self._unsent.add("train/images_per_s", figures["lines"] / figures["seconds"], step)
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
        return self._attempt(lambda: self._run().replace_file(checkpoint, "checkpoints"))

    def log_model(self, weights: Path, image: bytes, text: str) -> str:
        return crnn_models.log_model(self._run(), weights, image, text, self._timeout_s)

    def register(self, model_uri: str, cer: float) -> tuple[str, str] | None:
        if self._name is None:
            return None
        run = self._run()
        client, model_id = run.store.connect(), model_uri.removeprefix("models:/")
        with run.store.reporting_failure():
            with suppress(MlflowException):  # it exists, or the next request fails too
                client.create_registered_model(self._name)
            words = f"CER {cer:.2%} on its validation lines"
            made = client.create_model_version(
                self._name, model_uri, run.id, description=words, model_id=model_id
            )
        return self._name, str(made.version)

    def champion(self, folder: Path) -> tuple[str, Path] | None:
        store = self._run().store
        with store.reporting_failure():
            aliases = store.connect().get_registered_model(str(self._name)).aliases
        if not (version := aliases.get(CHAMPION)):
            return None
        uri = f"models:/{self._name}/{version}"
        return str(version), crnn_models.fetch_weights(uri, store, Path, folder)

    def crown(self, version: str) -> None:
        store = self._run().store
        with store.reporting_failure():
            store.connect().set_registered_model_alias(str(self._name), CHAMPION, version)

    def record(self, result: TrainResult) -> Record:
        record = eval_record(result)
        record.metrics += self._unsent.metrics
        record.add("model/gflops", result.flops and result.flops / 1e9)
        record.add("model/params_millions", result.params and result.params / 1e6)
        record.add("best_epoch", result.best_epoch)
        if found := result.registration:
            record.tags["crnn.registered"] = f"{found.name}/{found.version}"
        return record

    def _send(self) -> None:
        self._sent_at = time.monotonic()
        if self._attempt(lambda: self._run().log(self._unsent)):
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
    if result.device:
        record.params["resolved.device"] = result.device.name
    if design := result.design:
        record.params |= {"resolved.arch": design.arch, "resolved.direction": design.direction}
        record.params["resolved.characters"] = str(len(design.alphabet))
    if result.cer is not None and result.exact_match is not None:
        record.add("cer_percent", 100 * result.cer)
        record.add("exact_match_percent", 100 * result.exact_match)
        record.add("lines/scored", result.samples)
        record.add("lines/skipped", sum(result.skipped_counts.values()))
    return record
