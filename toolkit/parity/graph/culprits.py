"""Which of the reference's layers, and which nodes, are behind the error at a cut?"""

from ...worker.protocols import Boundary, Layout, Node
from ..replay import owner
from .names import weights_by_layer
from .walk import Walk
from .wiring import EdgeCut, Failed

_PLUMBING = {"Constant", "Identity", "Cast", "Reshape", "getitem", "view", "clone", "alias"}


class Culprits:
    """It reads a walk that has ended. Errors up to `rounding` clear the nodes before them."""

    def __init__(self, walk: Walk, layout: Layout, rounding: float) -> None:
        self._wiring, self._errors, self._scopes = walk.wiring, walk.errors, walk.scopes
        self._boundaries, self._found = walk.wiring.twins.boundaries, walk.found
        self._layout, self._weights, self._rounding = layout, weights_by_layer(layout), rounding
        self._holders = {name.rpartition(".")[0] for name in layout.layers if name}
        telling = (cut for cut in walk.errors if cut.boundary in walk.wiring.twins.telling)
        sound = (cut for cut in telling if walk.errors[cut] <= rounding)
        self._sound = {index for cut in sound for index in walk.wiring.segment(cut.name)}

    def chain(self, cut: EdgeCut) -> list[Boundary]:
        """Return a cut's boundary, after those before it for which the graph has no tensor."""
        chain = [cut.boundary]
        for index in chain:
            before = self._boundaries[index].after
            chain += [one for one in before if one not in self._found and one not in chain]
        return [self._boundaries[index] for index in sorted(chain)]

    def nodes(self, cut: EdgeCut) -> list[Node]:
        return [self._wiring.nodes[index] for index in self._indices(cut)]

    def _indices(self, cut: EdgeCut) -> list[int]:
        wiring, value = self._wiring, self._wiring.values[cut.name]
        if isinstance(value, Failed):
            return [value.node]
        if cut != wiring.cuts[cut.name][0]:
            return []  # the value is right, and only not the one that should be passed on
        segment = wiring.segment(cut.name)
        segment -= self._sound if self._errors[cut] > self._rounding else set()
        floats = sorted(index for index in segment if wiring.is_float(index))
        working = [at for at in floats if wiring.nodes[at].operator not in _PLUMBING]
        return working or [at for at in floats if wiring.nodes[at].operator == "Cast"]

    def layers(self, cut: EdgeCut) -> list[str]:
        """Return those whose work ends in a cut, the likeliest culprit first."""
        boundary, nodes, errors = self._boundaries[cut.boundary], self._indices(cut), self._errors
        makers = [one.maker for one in self.chain(cut) if one.maker is not None]
        own = [scope for index in nodes if (scope := self._scopes[index]) is not None]
        if any(other.boundary == cut.boundary and errors[other] < errors[cut] for other in errors):
            # It was made rightly, and then changed or mixed up by code that had it in hand.
            had = [boundary.caller, *boundary.passers, boundary.maker if nodes else None]
            return list(dict.fromkeys(own[::-1] or [n for n in had if n is not None] or [""]))
        if not nodes and self._is_skipped(cut):
            return self._with_caller(makers, boundary.caller or "")
        if own:  # a layer that has no node of its own has been folded into these
            makers = [maker for maker in makers if maker not in self._scopes]
        if not (layers := list(dict.fromkeys([*makers, *own]))):
            return []
        first = boundary.maker if boundary.maker in layers else layers[-1]
        if first not in self._holders:
            first = max([first, *layers], key=lambda layer: self._weights.get(layer, 0))
        return [first, *(layer for layer in layers if layer != first)]

    def _is_skipped(self, cut: EdgeCut) -> bool:
        """Say whether the graph passes on a leaf's input in place of its output."""
        boundary, passed = self._boundaries[cut.boundary], self._wiring.cuts[cut.name][0].boundary
        is_leaf = boundary.caller is not None and boundary.maker not in self._holders
        return is_leaf and any(passed in one.after for one in self.chain(cut))

    def _with_caller(self, skipped: list[str], caller: str) -> list[str]:
        """They do nothing, or are not called. With weights, the second is likelier."""
        callers = {name for boundary in self._boundaries for name in boundary.passers}
        while caller and self._layout.kinds.get(caller) == "Sequential":
            skipped, caller = [*skipped, caller], owner(caller.rpartition(".")[0], callers)
        has_weights = any(layer in self._weights for layer in skipped)
        return list(dict.fromkeys([caller, *skipped] if has_weights else [*skipped, caller]))
