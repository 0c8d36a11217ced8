"""Scores a stored CRNN on labelled lines."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from ...backends.devices import choose_device
from ...backends.pool import own_torch
from ...core.errors import InputError
from ...core.job import Job
from .alphabet import named
from .labels import read_labels
from .real_lines import Audit
from .recogniser import open_recogniser
from .result import EvalResult
from .scoring import LabelledLine, score_lines

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EvalConfig:
    model: str
    data: list[Path]
    alphabet: str | None
    direction: str | None
    max_cer: float
    device: str
    threads: int
    timeout_s: float
    weights: Path = field(repr=False)


class Evaluation(Job[EvalResult]):
    def __init__(self, config: EvalConfig, folder: Path) -> None:
        self.result = EvalResult()
        self._config = config
        self._spec = own_torch("crnn", config.threads, config.timeout_s, folder / "logs")

    def run(self) -> EvalResult:
        config, audit, seen = self._config, Audit(), set[str]()
        device = choose_device(config.device, [self._spec])
        with open_recogniser(self._spec, device.name) as recogniser:
            digest = recogniser.load(config.weights, config.alphabet, config.direction)
            design = recogniser.design
            self.result = EvalResult(device=device, design=design, weights_sha256=digest)
            entries = chain.from_iterable(map(read_labels, config.data))

            def samples() -> Iterator[LabelledLine]:
                for entry, line in audit.prepared(entries, design, to_learn=False):
                    seen.update(entry.text)
                    yield entry.name, line, entry.text

            score = score_lines(recogniser.read, samples())
        self.note(**vars(score), **audit.fields())
        if not score.samples:
            raise InputError(f"--data has no line that can be used: {audit.in_full()}")
        if unknown := seen - set(design.alphabet):
            log.info(
                "These count as errors, because the model cannot write them: %s", named(unknown)
            )
        return self.result
