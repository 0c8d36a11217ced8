"""Infers a name map. Where shapes allow several layouts, each is tried on its layer."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import groupby, permutations
from typing import Any

from ...backends.proxy import Worker, together
from ...core.errors import InputError
from ...worker.protocols import Layout, Scene
from ..name_map import NameMap
from ..pairing import pair_names
from ..replay import Observation
from ..search import repeated
from .matches import Match, alignments
from .naming import name_map_for, shortened
from .units import units_of

_MAX_HEADS = 64
_ORIENTED = "Linear$|^MultiheadAttention$|^Embedding$"  # whose matrices have one layout

Change = Callable[[Sequence[Match]], list[Match]]  # of the matches at one site


def infer_names(
    workers: Sequence[Worker],
    layouts: Sequence[Layout],
    scene: Scene,
    try_out: Callable[[NameMap], list[Observation]] | None,
) -> NameMap:
    """`try_out` copies the weights by a map, and returns what then differs."""
    with suppress(InputError):
        pair_names(layouts[0], layouts[1], NameMap())
        return NameMap()
    listed = together(worker.inspectable.list_places for worker in workers)(scene, False)
    places = [side or [] for side in listed]
    units = [units_of(layout, side) for layout, side in zip(layouts, places, strict=True)]
    options: list[list[Match]] = []
    for matches in alignments(units[0], units[1], layouts):
        paired = [
            name
            for match in matches
            for link in match.links(layouts)
            for name in (*link.ours, *link.theirs)
        ]
        if (
            len(paired) == sum(len(unit.tensors) for side in units for unit in side)
            and matches not in options
            and not (options and _crosses_names(matches))
        ):
            options.append(matches)
    if not options:
        matches = next(alignments(units[0], units[1], layouts))
        pair_names(layouts[0], layouts[1], name_map_for(matches, layouts, places))  # which raises
        return NameMap()

    def wrong(matches: Sequence[Match]) -> list[Observation]:
        return try_out(name_map_for(matches, layouts, places)) if try_out else []

    best: tuple[list[Match], list[Observation]] | None = None
    for matches in options:
        found = _best_layouts(matches, layouts, wrong)
        best = found if best is None or len(found[1]) < len(best[1]) else best
        if not best[1]:
            break
    assert best is not None
    return shortened(name_map_for(best[0], layouts, places), layouts)


def _crosses_names(matches: Sequence[Match]) -> bool:
    """Pairing a with b and b with a would explain away that they run in the wrong order."""
    words = {(match.ours[0].word, match.theirs[0].word) for match in matches}
    return any(a != b and not a.isdigit() and (b, a) in words for a, b in words)


def _best_layouts(
    matches: list[Match],
    layouts: Sequence[Layout],
    wrong: Callable[[Sequence[Match]], list[Observation]],
) -> tuple[list[Match], list[Observation]]:
    """All blocks of a model get the same change at a site."""
    seen = wrong(matches)
    for sites, changes in _choices(matches, layouts):
        holders = [f"{matches[site[0]].ours[0].holder}." for site in sites]
        start = matches
        for change in changes:
            around = tuple(f"{one.layer}.".lstrip(".") for one in seen)
            if 2 * sum(holder.startswith(around) for holder in holders) < len(holders):
                break  # a wrong layout would spoil every block, so these are faults
            tried = list(start)
            for site in sites:
                for at, match in zip(site, change([start[at] for at in site]), strict=True):
                    tried[at] = match
            if tried != start and all(match.fits(layouts) for match in tried):
                found = wrong(tried)
                if len(found) < len(seen) or (
                    len(found) == len(seen) and _badness(found) < _badness(seen) - 1
                ):
                    matches, seen = tried, found
    return matches, seen


def _badness(seen: Sequence[Observation]) -> float:
    return sum(math.log(min(one.error, 10)) for one in seen)


def _choices(
    matches: Sequence[Match], layouts: Sequence[Layout]
) -> Iterator[tuple[list[list[int]], list[Change]]]:
    """Yield the places where a layout is in doubt, as indices of matches, with its alternatives."""

    def grouped(sites: Sequence[list[int]]) -> list[list[list[int]]]:
        groups: dict[object, list[list[int]]] = {}
        for site in sites:
            key = (
                tuple(repeated(matches[at].ours[0].tensors[0]) for at in site),
                *(layouts[1].kinds.get(matches[at].theirs[0].holder) for at in site),
            )
            groups.setdefault(key, []).append(site)
        return list(groups.values())

    def may_be_transposed(match: Match) -> bool:
        """Under an equal name, a transposed square is a porting bug. Equal classes agree."""
        ours, theirs = match.ours[0], match.theirs[0]
        kinds = layouts[0].kinds.get(ours.holder), layouts[1].kinds.get(theirs.holder)
        declared = [
            unit.tensors[0] in layout.oriented
            for unit, layout in zip((ours, theirs), layouts, strict=True)
        ]
        if any(declared):  # so only a layer of the user's own may hold it the other way round
            known = (re.search(_ORIENTED, kind or "") for kind in kinds)
            return not all(a or b for a, b in zip(declared, known, strict=True))
        short, long = sorted((ours.tensors[0], theirs.tensors[0]), key=len)
        is_equal = short == long or ("." in short and long.endswith(f".{short}"))  # or wrapped
        return not is_equal and kinds != ("Linear", "Linear")

    indices = range(len(matches))
    doubtful = [
        [at]
        for at in indices
        if may_be_transposed(matches[at]) and _flipped([matches[at]])[0].fits(layouts)
    ]
    for sites in grouped(doubtful):
        yield sites, [_flipped]
    for sites in grouped(
        [[at] for at in indices if len(matches[at].ours) != len(matches[at].theirs)]
    ):
        yield sites, list(_joinings(matches[sites[0][0]], layouts))

    def sibling_key(at: int) -> object:
        ours, theirs = matches[at].ours, matches[at].theirs
        if len(ours) + len(theirs) > 2 or ours[0].word == theirs[0].word or ours[0].word.isdigit():
            return at
        if ours[0].role and ours[0].role == theirs[0].role:  # k in the place of q is a fault
            return at
        return ours[0].parent, [layouts[0].shapes[name] for name in ours[0].tensors]

    runs = (list(run)[:3] for _, run in groupby(indices, sibling_key))
    for sites in grouped([run for run in runs if len(run) > 1]):
        yield sites, [partial(_swapped, order) for order in permutations(range(len(sites[0])))]


def _flipped(site: Sequence[Match]) -> list[Match]:
    return [replace(match, transposed=not match.transposed) for match in site]


def _swapped(order: Sequence[int], site: Sequence[Match]) -> list[Match]:
    return [replace(match, theirs=site[at].theirs) for match, at in zip(site, order, strict=True)]


def _joinings(match: Match, layouts: Sequence[Layout]) -> Iterator[Change]:
    """The pieces may lie in another order, or head by head."""
    side = "ours" if len(match.ours) > 1 else "theirs"

    def rejoined(order: Sequence[int], heads: int, site: Sequence[Match]) -> list[Match]:
        pieces: Any = {side: tuple(getattr(site[0], side)[at] for at in order)}
        return [replace(site[0], heads=heads, **pieces)]

    orders = list(permutations(range(len(getattr(match, side)))))
    sizes = layouts[0].shapes[match.ours[0].tensors[0]]
    for heads in dict.fromkeys(
        [*range(2, _MAX_HEADS + 1), *sizes, *(s // len(orders[0]) for s in sizes)]
    ):
        if heads > 1:
            yield partial(rejoined, orders[0], heads)
    yield from (partial(rejoined, order, 1) for order in orders[1:6])
