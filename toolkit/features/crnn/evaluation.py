"""Scores a stored CRNN on labelled lines."""

import logging
from collections.abc import Iterator
from itertools import chain

from ...backends.devices import choose_device
from ...backends.pool import Pool
from ...core.errors import InputError
from ...core.job import Job
from .alphabet import named
from .config import EvalConfig
from .labels import read_labels
from .real_lines import Audit
from .recogniser import Recogniser
from .result import EvalResult
from .scoring import LabelledLine, score_lines

log = logging.getLogger(__name__)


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
            entries = chain.from_iterable(map(read_labels, config.data))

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
