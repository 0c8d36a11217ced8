"""Cuts a graph wherever it holds a tensor of the reference's, so that each part is tested alone.

Most such places are found by value. After a gross fault nothing matches any more. Then the
reference's tensors are tried on the edges in turn, until one makes later values match again.
"""

import math
from bisect import bisect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from .twins import kind_of
from .wiring import EdgeCut, Failed, Wiring

_GUESSES = 4  # boundaries of each sort, that are tried on an edge
_CHAIN = 2  # nodes after a cut, among which a nearer twin is sought
_SURE = 1e-5  # an error that rules one out
_RELATED = 0.7  # a distance that unrelated tensors exceed
_MISSES = 64  # values that match none, after which a trial is given up
_WORK = 60  # passes through the whole graph, that the search may cost
_MIN_WORK = 1_000_000_000
_TRIALS = 200  # that this allows at least


@dataclass(frozen=True)
class Closeness:
    rounding: float  # up to this error, a layer is in order
    agrees: float  # up to this, two tensors are surely the same one, even far from a cut
    near: float  # and up to this they are, if neither has a nearer one


class Walk:
    """`scopes` gives each node's layer, where the graph has names."""

    def __init__(self, wiring: Wiring, close: Closeness, scopes: list[str | None]) -> None:
        self.wiring, self._twins, self._close, self.scopes = wiring, wiring.twins, close, scopes
        self._budget = max(_WORK * wiring.work, _MIN_WORK)
        self._ranks = {name: self._twins.ranked(value) for name, value in wiring.values.items()}
        self._tried: set[tuple[str, int]] = set()
        self.errors: dict[EdgeCut, float] = {}
        self.is_complete = True

    @property
    def found(self) -> set[int]:
        return {cut.boundary for cut in self.errors}

    def run(self, outputs: dict[str, int], by_scope: bool) -> None:
        """`outputs` are the boundaries that the graph's outputs must be.

        With `by_scope`, no edge is tried that stays within one layer.
        """
        self._outputs, self._by_scope = outputs, by_scope
        while cuts := self._next_cuts():
            self._cut(cuts)
        unsure = [cut for cut, error in self.errors.items() if _SURE < error <= self._close.near]
        later = {cut: self._nearer(cut) for cut in unsure}
        if later := {cut: name for cut, name in later.items() if name and cut.name not in outputs}:
            self._uncut(list(later))
            self._cut([EdgeCut(name, cut.boundary) for cut, name in later.items()])
        self._cut([EdgeCut(name, at) for name, at in outputs.items() if not self._is_cut(name, at)])
        for cut in [cut for cut, error in self.errors.items() if error > self._close.rounding]:
            if self.wiring.readers[cut.name] and not self._is_needed(cut):
                self._uncut([cut])

    def _is_cut(self, name: str, boundary: int) -> bool:
        return EdgeCut(name, boundary) in self.errors

    def _cut(self, cuts: list[EdgeCut]) -> None:
        self.errors |= {c: self._twins.error(c.boundary, self.wiring.values[c.name]) for c in cuts}
        self._changed(self.wiring.add(cuts))

    def _uncut(self, cuts: list[EdgeCut]) -> None:
        for cut in cuts:
            del self.errors[cut]
        self._changed(self.wiring.remove(cuts))

    def _nearer(self, cut: EdgeCut) -> str:
        """While errors add up, a product before its bias may pass for the layer's output."""
        with self.wiring.without(cut) as flow:
            alike = (both for both in islice(flow, _CHAIN) if both[0] not in self.wiring.cuts)
            errors = [(self._twins.error(cut.boundary, value), name) for name, value in alike]
        error, name = min(errors, default=(math.inf, ""))
        return name if cut.readers is None and error < 0.9 * self.errors[cut] else ""

    def _changed(self, names: Iterable[str]) -> None:
        for name in names:
            self._ranks[name] = self._twins.ranked(value := self.wiring.values[name])
            for cut in self.wiring.cuts.get(name, ()):
                self.errors[cut] = self._twins.error(cut.boundary, value)

    def _next_cuts(self) -> list[EdgeCut]:
        """Return the pairs that agree up to the first fault, or else the cut that mends it."""
        nearest: dict[int, tuple[float, str]] = {}
        for name, ranks in self._ranks.items():
            if ranks and ranks[0] < (nearest.get(ranks[0][1], (math.inf,))[0], 0):
                nearest[ranks[0][1]] = ranks[0][0], name
        near, found = [], self.found
        for index, (distance, name) in nearest.items():
            if index not in found and name not in self.wiring.cuts:
                limit = self._close.near if index in self._twins.telling else 0
                error = self._twins.error(index, self.wiring.values[name], distance, limit)
                if error <= limit:
                    near.append((self.wiring.makers.get(name, -1), error, EdgeCut(name, index)))
        # A constant is near another by chance.
        off = [one for one in near if one[1] > self._close.agrees and one[0] >= 0]
        end, _, first = min(off, key=lambda one: one[:2], default=(math.inf, 0, None))
        agreeing = [cut for at, error, cut in near if error <= self._close.agrees and at < end]
        return agreeing or self._by_trial(end) or ([first] if first else [])

    def _by_trial(self, end: float) -> list[EdgeCut]:
        """Try the edges into the nodes up to `end`."""
        wiring, cleared = self.wiring, set[int]()
        for cut in self.errors:
            if cut.readers is None and cut.boundary in self._twins.telling:
                cleared |= wiring.segment(cut.name)
        reach: dict[str, int] = {}  # the latest boundary that each value comes from
        for index, node in enumerate(wiring.nodes):
            cuts = {name: wiring.cut_at(name, index) for name in node.inputs}
            reach |= {name: cut.boundary for name, cut in cuts.items() if cut}
            latest = max((reach.get(name, -1) for name in node.inputs), default=-1)
            reach |= dict.fromkeys(node.outputs, latest)
            if index > end:
                break
            if index in cleared:
                continue
            names = sorted(self._edges(index), key=lambda name: bool(cuts[name]))
            for name in names:
                self._tried.add((name, index))
                for trial in self._trials(name, index, reach.get(name, -1), cleared):
                    if wiring.work > self._budget:
                        self.is_complete = False
                        return []
                    if self._gains(trial):
                        return [trial]
            if named := next(filter(None, (self._by_name(n) for n in names if not cuts[n])), None):
                return [named]
        return []

    def _edges(self, index: int) -> Iterator[str]:
        for name in self.wiring.nodes[index].inputs:
            if name in self.wiring.values and (name, index) not in self._tried:
                scope, maker = self._scope(name), self.wiring.makers.get(name)
                is_inner = self._by_scope and scope is not None and scope == self.scopes[index]
                # To round its input is a part of a quantised layer.
                is_inner |= maker is not None and "uantize" in self.wiring.nodes[maker].operator
                if not is_inner:
                    yield name

    def _scope(self, name: str) -> str | None:
        maker = self.wiring.makers.get(name)
        return None if maker is None else self.scopes[maker]

    def _trials(self, name: str, index: int, reach: int, cleared: set[int]) -> Iterator[EdgeCut]:
        wiring, cut = self.wiring, self.wiring.cut_at(name, index)
        unsettled = [at for at in wiring.readers[name] if at not in cleared and at >= index]
        alike = frozenset(at for at in unsettled if self.scopes[at] == self.scopes[index])
        groups = [frozenset(unsettled) if cut else None, alike, frozenset([index])]
        distinct: dict[frozenset[int], frozenset[int] | None] = {}
        for group in groups:
            distinct.setdefault(group or frozenset(wiring.readers[name]), group)
        for boundary in self._guesses(name, index, reach, cut):
            yield from (EdgeCut(name, boundary, group) for group in distinct.values())

    def _guesses(self, name: str, reader: int, reach: int, cut: EdgeCut | None) -> list[int]:
        value, found, boundaries = self.wiring.values[name], self.found, self._twins.boundaries
        alike = [index for _, index in self._ranks[name]]
        if name not in self.wiring.makers and not cut:  # a constant
            return [index for index in alike[:1] if index not in found]
        absorbed = {before for index in found for before in boundaries[index].after}
        gone, makers = found | absorbed, self.wiring.makers
        ahead = [i for i in range(reach + 1, len(boundaries)) if i not in gone]
        # A later block's tensor would gain too, wherever blocks have equal layers.
        earlier = (c.boundary for c in self.errors if makers.get(c.name, reader) < reader)
        ahead = ahead[: bisect(ahead, max(earlier, default=reach)) + _GUESSES]
        guesses = [
            *(index for distance, index in self._ranks[name][:2] if distance < _RELATED),
            *[index for index in ahead if index in alike][:_GUESSES],
            *sorted(index for index in alike if index <= reach or index in found)[::-1][:_GUESSES],
        ]
        if isinstance(value, Failed):
            guesses += ahead[:_GUESSES]
        elif (kind := kind_of(value)) and kind[1]:  # another stride, or an operand that is left out
            guesses += [i for i in ahead[:_GUESSES] if i in self._twins.telling][
                : 1 if cut else None
            ]
        last, own = max(ahead, default=len(boundaries)), cut and cut.boundary
        others = (index for index in dict.fromkeys(guesses) if own != index <= last)
        return [index for index in others if boundaries[index].values.size > 1]

    def _gains(self, trial: EdgeCut) -> bool:
        """Say whether it makes a later value match that has not so far."""
        flow, misses = self.wiring.flow(self.wiring.fed_by([trial]), [trial]), 0
        wanted, limit = self._twins.telling | {*self._outputs.values()}, self._close.agrees
        wanted -= self.found | {trial.boundary}
        last = self.wiring.work + self._budget // _TRIALS
        for name, value in flow:
            if ranks := self._twins.ranked(value):
                distance, index = ranks[0]
                if index == trial.boundary and distance == 0 and trial.readers is not None:
                    return False  # a layer that leaves its own output as it is was given that
                if index in wanted and self._twins.error(index, value, distance, limit) <= limit:
                    return self._twins.error(index, self.wiring.values[name]) > limit
                misses += 1
            if misses > _MISSES or self.wiring.work > last:
                break
        return False

    def _by_name(self, name: str) -> EdgeCut | None:
        """With two faults in a row, no trial gains. A layer's output is then known by its name."""
        scope, found, boundaries = self._scope(name), self.found, self._twins.boundaries
        if scope is None or not self._by_scope:
            return None
        shape = getattr(self.wiring.values[name], "shape", None)
        own = (i for _, i in self._ranks[name] if i not in found and boundaries[i].maker == scope)
        return next((EdgeCut(name, i) for i in own if boundaries[i].values.shape == shape), None)

    def _is_needed(self, cut: EdgeCut) -> bool:
        """If all is as well without a cut, the graph only holds that tensor in another way."""
        if self._outputs.get(cut.name) == cut.boundary:
            return True
        with self.wiring.without(cut) as flow:
            return any(
                self._twins.error(other.boundary, value)
                > max(self._close.rounding, 1.01 * self.errors[other])
                for name, value in flow
                for other in self.wiring.cuts.get(name, ())
            )
