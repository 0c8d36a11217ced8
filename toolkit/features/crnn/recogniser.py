"""The host's handle on a CRNN, which lives in a PyTorch worker."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ...backends.pool import call_each, load_part, running
from ...backends.process import Worker, WorkerSpec
from .labels import Labelled
from .samerun_crnn.lines import Design, Line, decode
from .scoring import LabelledLine


class Recogniser:
    """One worker, or this machine's ranks. The first one reads and saves."""

    design: Design

    def __init__(self, workers: Sequence[Worker]) -> None:
        self._workers = workers
        load_part(workers, "toolkit.ocr.trainer")

    def all(self, method: str, **arguments: Any) -> Any:
        """Call a method of `trainer.CrnnWorker` in every rank, and return the first one's answer."""
        return call_each(self._workers, f"part.{method}", **arguments)[0]

    def first(self, method: str, **arguments: Any) -> Any:
        return self._workers[0].call(f"part.{method}", **arguments)

    def open(self, path: Path, alphabet: str | None, direction: str | None) -> tuple[Design, Any]:
        """Read a checkpoint. Return its design, and what it says of its training."""
        found = self.all("open", path=str(path), alphabet=alphabet, direction=direction)
        return Design(**found["design"]), found["training"]

    def build(self, design: Design, seed: int = 0) -> str:
        """Make the network, with the opened weights if there are any. Return their digest."""
        self.design = design
        return str(self.all("build", design=asdict(design), seed=seed))

    def load(self, path: Path, alphabet: str | None = None, direction: str | None = None) -> str:
        return self.build(self.open(path, alphabet, direction)[0])

    def read(self, lines: list[Line]) -> list[tuple[str, float]]:
        return [(text, confidence) for text, confidence in self.first("read", lines=lines)]


@contextmanager
def open_recogniser(spec: WorkerSpec, device: str) -> Iterator[Recogniser]:
    with running([spec], device) as workers:
        yield Recogniser(workers)


def prepared(design: Design, entries: Iterable[Labelled]) -> Iterator[LabelledLine]:
    return ((entry.name, design.prepare(decode(entry.read())), entry.text) for entry in entries)
