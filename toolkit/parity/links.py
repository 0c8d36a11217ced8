"""Turns the reference's tensors into the candidate's and back: transposed, joined or split."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from operator import mul

import numpy as np

from ..core.arrays import Array, Tensors

Shapes = Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class Link:
    """Tensors that hold the same numbers. One side has a single one."""

    ours: tuple[str, ...]
    theirs: tuple[str, ...]
    transposed: bool = False
    heads: int = 1  # the single one holds each head's share of all pieces, head after head


def same_order(first: Sequence[int], second: Sequence[int]) -> bool:
    """Say whether one shape only merges neighbouring axes of the other, or drops axes of size 1."""
    cuts = [{1, *accumulate(shape, mul)} for shape in (first, second)]
    return math.prod(first) == math.prod(second) and (cuts[0] <= cuts[1] or cuts[1] <= cuts[0])


def joining_axis(link: Link, ours: Shapes, theirs: Shapes) -> int | None:
    """Return the axis of the reference's tensors along which the pieces join, if they fit."""
    step = -1 if link.transposed else 1
    sides = [list(ours[n]) for n in link.ours], [list(theirs[n])[::step] for n in link.theirs]
    (whole,), pieces = sorted(sides, key=len)
    if len(pieces) == 1:
        return 0 if same_order(whole, pieces[0]) else None
    for axis in range(len(whole)):
        rest = [[*shape[:axis], *shape[axis + 1 :]] for shape in (whole, *pieces)]
        if all(len(p) == len(whole) for p in pieces) and all(r == rest[0] for r in rest):
            sizes = [piece[axis] for piece in pieces]
            if sum(sizes) == whole[axis] and not any(size % link.heads for size in sizes):
                return axis
    return None


class Translation:
    """A tensor without a link is left out."""

    def __init__(self, links: Sequence[Link], ours: Shapes, theirs: Shapes) -> None:
        self.links, self._ours, self._theirs = links, ours, theirs
        self.link_of = {name: link for link in links for name in link.ours}

    def own_names(self, names: Iterable[str]) -> list[str]:
        return [twin for link in self._links(names) for twin in link.theirs]

    def inward(self, tensors: Tensors) -> Tensors:
        found = {}
        for link in self._links(tensors):
            step = -1 if link.transposed else 1
            shapes = [self._theirs[name][::step] for name in link.theirs]
            given = [_or_zeros(tensors, name, self._ours) for name in link.ours]
            for name, values in zip(link.theirs, self._recut(link, given, shapes), strict=True):
                found[name] = np.ascontiguousarray(values.T) if link.transposed else values
        return found

    def outward(self, tensors: Tensors, names: Iterable[str]) -> Tensors:
        """Return the reference's `names` from what the candidate holds."""
        found: Tensors = {}
        for link in self._links(names):
            if any(name in tensors for name in link.theirs):
                given = [_or_zeros(tensors, name, self._theirs) for name in link.theirs]
                given = [values.T if link.transposed else values for values in given]
                shapes = [self._ours[name] for name in link.ours]
                found.update(zip(link.ours, self._recut(link, given, shapes), strict=True))
        return found

    def _links(self, names: Iterable[str]) -> list[Link]:
        return list(dict.fromkeys(self.link_of[name] for name in names if name in self.link_of))

    def _recut(self, link: Link, given: list[Array], shapes: list[Sequence[int]]) -> list[Array]:
        if len(given) == len(shapes):
            return [
                given[0].reshape(shapes[0]) if given[0].size == math.prod(shapes[0]) else given[0]
            ]
        axis = joining_axis(link, self._ours, self._theirs) or 0
        by_head = [a.reshape(*a.shape[:axis], link.heads, -1, *a.shape[axis + 1 :]) for a in given]
        ends = list(accumulate(shape[axis] // link.heads for shape in shapes))
        pieces = np.split(np.concatenate(by_head, axis + 1), ends[:-1], axis + 1)
        return [piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=True)]


def _or_zeros(tensors: Tensors, name: str, shapes: Shapes) -> Array:
    """One piece may lack its gradient."""
    return tensors[name] if name in tensors else np.zeros(shapes[name])
