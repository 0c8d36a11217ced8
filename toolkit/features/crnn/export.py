"""Writes a CRNN as ONNX, and holds the file against the network."""

import json
import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from ...backends.config import WorkerConfig
from ...core.errors import CheckFailed
from ...core.files import write_atomically
from ...core.job import Job, Repeats
from ...core.records import Record
from ...parity.verdict import Parity
from ...runs.context import RunContext
from .alphabet import NAMED
from .fonts import shipped_fonts
from .generator import Generator
from .recogniser import Recogniser
from .samerun_crnn.lines import Design

log = logging.getLogger(__name__)

FILE = "model.onnx"  # among the artifacts
_CHECKED_CHARACTERS = 4, 100
_REFERENCE = """from toolkit.features.crnn.samerun_crnn.reader import load_model

def build():
    return load_model({!r})[1].eval()
"""


@dataclass(frozen=True)
class ExportConfig(WorkerConfig):
    model: str
    alphabet: str | None
    direction: str | None
    output: Path | None
    weights: Path = field(repr=False)


@dataclass(frozen=True)
class ExportResult:
    design: Design | None = None
    weights_sha256: str | None = None
    file_bytes: int | None = None
    lengths_px: tuple[int, ...] = ()  # of the lines that it was checked on
    parity: Parity | None = None  # of the last of them

    repeats: ClassVar = Repeats(context=("parity.reason",), rounding=("parity",))


class Exporting(Job[ExportResult]):
    """`compare` is `samerun.compare`."""

    def __init__(self, config: ExportConfig, context: RunContext, compare: Callable[..., Any]):
        self.result = ExportResult()
        self._config, self._context, self._compare = config, context, compare

    def run(self) -> ExportResult:
        config, folder = self._config, self._context.scratch_folder()
        file, weights = self._context.folder / FILE, folder / "weights.safetensors"
        with self._context.pool.running([config.lone_worker("crnn")], "cpu") as workers:
            recogniser = Recogniser(workers)
            digest = recogniser.load(config.weights, config.alphabet, config.direction)
            self.note(design=(design := recogniser.design), weights_sha256=digest)
            recogniser.first.save(weights, None)
            described = {"alphabet": design.alphabet, "design": json.dumps(asdict(design))}
            recogniser.first.export(file, described)
        self.note(file_bytes=file.stat().st_size)
        (reference := folder / "crnn.py").write_text(_REFERENCE.format(str(weights)))
        for characters in _CHECKED_CHARACTERS:
            lines = _sample_batch(design, characters, config.seed)
            log.info("Comparing it with the network on lines of %d px", lines.shape[2])
            settings = {"threads": config.threads, "timeout": config.timeout_s, "device": "cpu"}
            parity = self._compare(f"{reference}:build", file, inputs=lines, **settings).parity
            self.note(parity=parity, lengths_px=(*self.result.lengths_px, lines.shape[2]))
            if parity.verdict != "match":
                return self.result
        if config.output:
            write_atomically(config.output, file.read_bytes())
        return self.result


def export_record(result: ExportResult) -> Record:
    record = Record()
    record.add("model/file_mb", result.file_bytes and result.file_bytes / 1e6)
    if result.parity:
        record.tags["parity.verdict"] = result.parity.verdict
    return record


def export_summary(title: str, config: ExportConfig, result: ExportResult) -> list[str]:
    if not (parity := result.parity):
        return [title, "Parity     not measured"]
    lengths = " and ".join(map(str, result.lengths_px))
    place = (parity.verdict == "match" and config.output) or f"the run's {FILE}"
    return [
        title,
        f"Parity     {parity.verdict}: {parity.reason}",
        f"File       {place}, {(result.file_bytes or 0) / 1e6:.1f} MB, checked at {lengths} px",
    ]


def export_failure(result: ExportResult) -> CheckFailed | None:
    if result.parity and result.parity.verdict == "match":
        return None
    return CheckFailed("--output was not written: the file does not match the network.")


def _sample_batch(design: Design, characters: int, seed: int) -> Any:
    fonts, lengths = list(map(str, shipped_fonts())), [characters] * 2
    generator = Generator(NAMED["alnum"], design.direction, fonts, [], lengths, "print", seed)
    lines = [design.prepare(generator.sample(index)[0]) for index in range(2)]
    return design.stack(lines, design.padded_px(max(map(len, lines))))
