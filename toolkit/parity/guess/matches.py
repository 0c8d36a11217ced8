"""Which units of two models are the same: by name where names say so, else by order and shape."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ...worker.protocols import Layout
from ..links import Link, joining_axis
from .units import Unit

_SIZES = (1, 1), (3, 1), (1, 3), (2, 1), (1, 2), (4, 1), (1, 4)  # of a match, on each side


@dataclass(frozen=True)
class Match:
    ours: tuple[Unit, ...]
    theirs: tuple[Unit, ...]
    transposed: bool = False
    heads: int = 1

    def links(self, layouts: Sequence[Layout]) -> list[Link]:
        sides = (
            zip(*(unit.tensors for unit in side), strict=True) for side in (self.ours, self.theirs)
        )
        return [
            Link(ours, theirs, self.transposed and len(layouts[0].shapes[ours[0]]) == 2, self.heads)
            for ours, theirs in zip(*sides, strict=True)
        ]

    def fits(self, layouts: Sequence[Layout]) -> bool:
        if len({len(unit.tensors) for unit in (*self.ours, *self.theirs)}) > 1:
            return False
        links, shapes = self.links(layouts), [layout.shapes for layout in layouts]
        is_joined = len(self.ours) + len(self.theirs) > 2
        if (self.transposed and not links[0].transposed) or (
            is_joined and len(shapes[0][links[0].ours[0]]) < 2
        ):
            return False
        return all(joining_axis(link, *shapes) is not None for link in links)


def _fitting(
    ours: Sequence[Unit], theirs: Sequence[Unit], layouts: Sequence[Layout]
) -> Match | None:
    plain = Match(tuple(ours), tuple(theirs))
    return next((m for m in (plain, replace(plain, transposed=True)) if m.fits(layouts)), None)


def alignments(
    ours: list[Unit], theirs: list[Unit], layouts: Sequence[Layout]
) -> Iterator[list[Match]]:
    """Yield the likeliest matches, and then those of order alone. Some tensors may be left."""
    for by_name in (True, False):
        rest, found = [ours, theirs], list[Match]()
        for step in (_by_name, _by_order, _by_shape)[0 if by_name else 1 :]:
            found += step(rest[0], rest[1], layouts)
            taken = {u for m in found for u in m.ours}, {u for m in found for u in m.theirs}
            rest = [
                [u for u in side if u not in used] for side, used in zip(rest, taken, strict=True)
            ]
        found.sort(key=lambda match: ours.index(match.ours[0]))
        singly = [[Unit(u.holder, (name,)) for u in side for name in u.tensors] for side in rest]
        yield found + _by_shape(singly[0], singly[1], layouts)


def _by_name(ours: list[Unit], theirs: list[Unit], layouts: Sequence[Layout]) -> list[Match]:
    """A name counts by its last word and its numbers. A place in a Sequential says nothing."""

    def key(unit: Unit) -> object:
        attribute = unit.tensors[0].rpartition(".")[2]
        return unit.word.isdigit() or (unit.word, attribute, *re.findall(r"\d+", unit.parent))

    if {unit.tensors for unit in ours} == {unit.tensors for unit in theirs}:
        twins = {unit.tensors: unit for unit in theirs}
        found = [_fitting([unit], [twins[unit.tensors]], layouts) for unit in ours]
    else:
        counts = [Counter(map(key, side)) for side in (ours, theirs)]
        keyed = {key(u): u for u in theirs if counts[0][key(u)] == counts[1][key(u)] == 1}
        found = [
            _fitting([u], [keyed[key(u)]], layouts)
            for u in ours
            if key(u) in keyed and key(u) is not True
        ]
    return list(filter(None, found))


def _by_order(ours: list[Unit], theirs: list[Unit], layouts: Sequence[Layout]) -> list[Match]:
    """Pair as many units as can be without crossing, and join as few as that allows."""
    best: dict[tuple[int, int], tuple[float, tuple[Match, ...]]] = {}
    sizes = [
        [_size(unit, layout) for unit in side]
        for side, layout in zip((ours, theirs), layouts, strict=True)
    ]
    for a in range(len(ours), -1, -1):
        for b in range(len(theirs), -1, -1):
            options = [best[at] for at in ((a + 1, b), (a, b + 1)) if at in best]
            for m, n in _SIZES:
                is_even = (a + m, b + n) in best and sum(sizes[0][a : a + m]) == sum(
                    sizes[1][b : b + n]
                )
                if is_even and (match := _fitting(ours[a : a + m], theirs[b : b + n], layouts)):
                    score, rest = best[a + m, b + n]
                    gain = m + n - 0.01 * match.transposed - 0.1 * (m + n > 2)
                    options.insert(0, (score + gain, (match, *rest)))
            best[a, b] = max(options, key=lambda option: option[0], default=(0, ()))
    return list(best[0, 0][1])


def _size(unit: Unit, layout: Layout) -> int:
    return sum(math.prod(layout.shapes[name]) for name in unit.tensors)


def _by_shape(ours: list[Unit], theirs: list[Unit], layouts: Sequence[Layout]) -> list[Match]:
    found: list[Match] = []
    for unit in ours:
        free = (twin for twin in theirs if all(twin not in match.theirs for match in found))
        fitting = filter(None, (_fitting([unit], [twin], layouts) for twin in free))
        found += sorted(fitting, key=lambda match: match.transposed)[:1]
    return found
