"""Finds, by value alone, which of the reference's tensors a tensor of a graph is."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.arrays import Array
from ...worker.protocols import Boundary
from ..rules import error_in
from ..tensors import MASK, Gap, measure_gap, with_masks_of

_BINS = 251  # a prime, so that no layout keeps each value in its bin

Kind = tuple[int, bool]  # the number of values, and whether they are floats


def kind_of(value: Any) -> Kind | None:
    """A graph also holds numbers and lists, which stand for no layer's tensor."""
    return (value.size, value.dtype.kind == "f") if isinstance(value, np.ndarray) else None


def sketch(values: Array) -> Array:
    """Return a few sums, whose distance to another tensor's follows that of all the values."""
    flat = values.ravel().real
    with np.errstate(all="ignore"):
        sums = _binned(flat)
        if not np.abs(sums).max(initial=0) < MASK**2:
            sums = _binned(np.clip(np.nan_to_num(flat.astype(np.float32)), -MASK, MASK))
    return sums


def _binned(flat: Array) -> Array:
    whole = flat.size - flat.size % _BINS
    sums: Array = flat[:whole].reshape(-1, _BINS).sum(0, dtype=np.float64)
    sums[: flat.size - whole] += flat[whole:]
    return sums


class Twins:
    def __init__(self, boundaries: Sequence[Boundary], coarse: str | None = None) -> None:
        self.boundaries, self._coarse = boundaries, coarse
        self.of_kind: dict[Kind | None, list[int]] = defaultdict(list)
        for index, boundary in enumerate(boundaries):
            self.of_kind[kind_of(boundary.values)].append(index)
        self._sketches = {
            kind: np.stack([sketch(boundaries[index].values) for index in indices])
            for kind, indices in self.of_kind.items()
        }
        # A constant tensor equals another by chance, and so is no evidence.
        self.telling = {i for i, b in enumerate(boundaries) if _varies(b.values)}

    def ranked(self, value: Any) -> list[tuple[float, int]]:
        """Return the boundaries of its kind, each with a distance, the nearest first."""
        if (kind := kind_of(value)) not in self._sketches:
            return []
        ours = self._sketches[kind]
        scale = np.linalg.norm(ours, axis=1) + 1e-30
        distances = np.linalg.norm(ours - sketch(value), axis=1) / scale
        return sorted(zip(distances.tolist(), self.of_kind[kind], strict=True))

    def gap(self, index: int, value: Any) -> Gap:
        if not isinstance(value, np.ndarray):
            return Gap(defect="it is no tensor")
        ours = self.boundaries[index].values
        theirs = value.reshape(ours.shape) if value.size == ours.size else value
        return measure_gap(with_masks_of(theirs, ours), theirs)

    def error(self, index: int, value: Any, distance: float = 0, limit: float = math.inf) -> float:
        """A `distance` far over `limit` spares a look at all the values."""
        return math.inf if distance > 8 * limit else error_in(self._coarse, self.gap(index, value))

    def stand_in(self, index: int, like: Any, values: Array | None = None) -> Array:
        """Return the reference's tensor, or `values` for it, in the form that the graph has."""
        values = self.boundaries[index].values if values is None else values
        if not isinstance(like, np.ndarray):
            return values
        shaped = values.reshape(like.shape) if like.size == values.size else values
        with np.errstate(over="ignore"):
            return with_masks_of(like, shaped).astype(like.dtype, copy=False)


def _varies(values: Array) -> bool:
    return values.size > 1 and values.dtype.kind == "f" and values.min() != values.max()
