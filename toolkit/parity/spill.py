"""Keeps a large model's starting weights on disk, where they take no memory between uses."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from ..core.arrays import Array


class Spilled(Mapping[str, Array]):
    def __init__(self, tensors: Iterable[tuple[str, Array]], folder: Path) -> None:
        self._files: dict[str, Path] = {}
        for name, values in tensors:
            self._files[name] = folder / f"{len(self._files)}.npy"
            np.save(self._files[name], values)

    def __getitem__(self, name: str) -> Array:
        values: Array = np.load(self._files[name])
        return values

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)
