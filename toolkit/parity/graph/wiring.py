"""A graph's values, computed node by node, with some replaced by the reference's."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ...core.arrays import Array
from ...worker.protocols import Node, Opened
from .twins import Twins, kind_of

RunNode = Callable[[int, dict[str, Any], bool], dict[str, Any] | str]


@dataclass(frozen=True)
class EdgeCut:
    """The nodes that read a value get a boundary of the reference's in its place."""

    name: str
    boundary: int
    readers: frozenset[int] | None = None  # None is all of them


@dataclass(frozen=True)
class Failed:
    """Stands for the outputs of a node that raised, and for all that comes of them."""

    node: int
    text: str


class Wiring:
    def __init__(self, run: RunNode, opened: Opened, twins: Twins) -> None:
        self._run, self.twins, self.nodes = run, twins, opened.nodes
        self.values: dict[str, Any] = dict(opened.values)
        self.makers = {name: at for at, node in enumerate(self.nodes) for name in node.outputs}
        self.readers: dict[str, list[int]] = defaultdict(list)
        for index, node in enumerate(self.nodes):
            for name in node.inputs:
                self.readers[name].append(index)
        self.cuts: dict[str, list[EdgeCut]] = defaultdict(list)
        self.work = 0  # the values that nodes have read so far, and something for each node
        self.values.update(self.flow(range(len(self.nodes))))

    def cut_at(self, name: str, reader: int | None, more: Iterable[EdgeCut] = ()) -> EdgeCut | None:
        cuts = [*(cut for cut in more if cut.name == name), *reversed(self.cuts.get(name, ()))]
        return next((c for c in cuts if c.readers is None or reader in c.readers), None)

    def fed_by(self, cuts: Iterable[EdgeCut]) -> set[int]:
        return {at for cut in cuts for at in cut.readers or self.readers[cut.name]}

    def add(self, cuts: list[EdgeCut]) -> list[str]:
        """Make these cuts, and return the values that have changed."""
        for cut in cuts:
            self.cuts[cut.name].append(cut)
        return self._refresh(cuts)

    def remove(self, cuts: list[EdgeCut]) -> list[str]:
        for cut in cuts:
            self.cuts[cut.name].remove(cut)
            if not self.cuts[cut.name]:
                del self.cuts[cut.name]
        return self._refresh(cuts)

    @contextmanager
    def without(self, cut: EdgeCut) -> Iterator[Iterator[tuple[str, Any]]]:
        """Yield what the nodes after a cut would give if it were not there."""
        cuts = self.cuts[cut.name]
        self.cuts[cut.name] = [other for other in cuts if other != cut]
        try:
            yield self.flow(self.fed_by([cut]))
        finally:
            self.cuts[cut.name] = cuts

    def _refresh(self, cuts: list[EdgeCut]) -> list[str]:
        self.values.update(changed := dict(self.flow(self.fed_by(cuts))))
        return list(changed)

    def flow(
        self,
        start: Iterable[int],
        trial: Iterable[EdgeCut] = (),
        move: Callable[[Array], Array] | None = None,
    ) -> Iterator[tuple[str, Any]]:
        """Yield what these nodes and those after them would give, up to the cuts.

        `move` changes each tensor of the reference's, and has integer weights dithered.
        """
        due, fresh = set(start), dict[str, Any]()
        for index in range(min(due, default=len(self.nodes)), len(self.nodes)):
            if index not in due:
                continue
            node = self.nodes[index]
            given = self._given(index, node, fresh, trial, move)
            made: Any = next((v for v in given.values() if isinstance(v, Failed)), None)
            if made is None:
                self.work += 10_000 + sum(getattr(value, "size", 0) for value in given.values())
                made = self._run(index, given, move is not None)
                made = Failed(index, made) if isinstance(made, str) else made
            for name in node.outputs:
                fresh[name] = made if isinstance(made, Failed) else made[name]
                due.update(at for at in self.readers[name] if not self.cut_at(name, at, trial))
                yield name, fresh[name]

    def _given(
        self,
        index: int,
        node: Node,
        fresh: Mapping[str, Any],
        trial: Iterable[EdgeCut],
        move: Callable[[Array], Array] | None,
    ) -> dict[str, Any]:
        given = {}
        for name in (name for name in node.inputs if name in fresh or name in self.values):
            given[name] = fresh[name] if name in fresh else self.values[name]
            if cut := self.cut_at(name, index, trial):
                moved = move and move(self.twins.boundaries[cut.boundary].values)
                given[name] = self.twins.stand_in(cut.boundary, given[name], moved)
        return given

    def segment(self, name: str) -> set[int]:
        """Return the nodes that compute a value from the cuts before it. Sizes lead nowhere."""
        found: set[int] = set()
        waiting = [name]
        while waiting:
            if (index := self.makers.get(waiting.pop())) is not None and index not in found:
                found.add(index)
                if self.nodes[index].operator not in ("Shape", "Size", "sym_size"):
                    waiting += [n for n in self.nodes[index].inputs if not self.cut_at(n, index)]
        return found

    def is_float(self, index: int) -> bool:
        made = [self.values[name] for name in self.nodes[index].outputs]
        kinds = (kind_of(v[0] if isinstance(v, list) and v else v) for v in made)
        return any(kind and kind[1] for kind in kinds)
