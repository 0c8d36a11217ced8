"""The host's handle on a CRNN, which lives in a PyTorch worker."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...backends.proxy import Worker, together
from . import make_worker
from .samerun_crnn.lines import Design


class Recogniser:
    """One worker, or this machine's ranks. The first one reads and saves."""

    design: Design

    def __init__(self, workers: Sequence[Worker]) -> None:
        self.ranks = [worker.attach(make_worker) for worker in workers]
        self.first = self.ranks[0]

    def open(self, path: Path, alphabet: str | None, direction: str | None) -> tuple[Design, Any]:
        """Read a checkpoint. Return its design, and what it says of its training."""
        return together(rank.open for rank in self.ranks)(path, alphabet, direction)[0]

    def build(self, design: Design, seed: int = 0) -> str:
        """Make the network, with the opened weights if there are any. Return their digest."""
        self.design = design
        return together(rank.build for rank in self.ranks)(design, seed)[0]

    def load(self, path: Path, alphabet: str | None = None, direction: str | None = None) -> str:
        return self.build(self.open(path, alphabet, direction)[0])
