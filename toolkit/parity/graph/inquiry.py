"""Searches a graph in one scene, and returns each layer's own error and the faults."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from ...core.arrays import Tensors
from ...core.errors import some
from ...worker.protocols import Layout
from ..outputs import pair_outputs
from ..verdict import Fault, LayerError, amount_text
from .culprits import Culprits
from .names import layers_of, with_matrices
from .rounding import Rounding, least_fault
from .walk import Closeness, Walk
from .wiring import EdgeCut, Failed, Wiring

# By the graph's dtype: how near two tensors must be to agree, and to be taken for one.
_NEARNESS = {
    None: (2e-5, 2e-2),
    "float16": (1e-2, 5e-2),
    "bfloat16": (4e-2, 0.15),
    "int8": (0.15, 0.4),
}


@dataclass
class Answer:
    """What the layers show in one scene."""

    faults: list[Fault] = field(default_factory=list)
    errors: list[LayerError] = field(default_factory=list)  # in the order run
    sensitive: list[LayerError] = field(default_factory=list)
    is_complete: bool = True
    values: int = 0  # that it has moved
    is_reshaped: bool = False  # a layer's result has another size, which hides what comes after


def output_boundaries(
    wiring: Wiring, ours: Tensors, names: dict[str, str]
) -> dict[str, int | None]:
    """Return the boundary that each of the graph's outputs must be. A list can be none."""
    shapes, holders = {}, {}
    for path, name in names.items():
        value = wiring.values.get(name)
        is_list = isinstance(value, list)
        for at, part in enumerate(value if isinstance(value, list) else [value]):
            key = f"{path}.{at}" if is_list else path
            shapes[key], holders[key] = getattr(part, "shape", ()), (name, is_list)
    found: dict[str, int | None] = {}
    for path, twin in pair_outputs({p: a.shape for p, a in ours.items()}, shapes).twins.items():
        name, is_list = holders[twin]
        if name in wiring.values and ours[path].size:
            found[name] = None if is_list else wiring.twins.ranked(ours[path])[0][1]
    return found


class Inquiry:
    """`layout` is the reference's."""

    def __init__(self, rounding: Rounding, layout: Layout) -> None:
        self._rounding, self._layout = rounding, layout
        self._wiring, self._rule = rounding.wiring, rounding.rule

    def answer(self, outputs: dict[str, int | None], where: str, by_scope: bool) -> Answer:
        """`where` goes on after "differs"."""
        wiring, rule = self._wiring, self._rule
        scopes = layers_of([node.scope for node in wiring.nodes], self._layout.layers)
        walk = Walk(wiring, Closeness(least_fault(rule), *_NEARNESS[rule.coarse]), scopes)
        walk.run({name: at for name, at in outputs.items() if at is not None}, by_scope)
        self._errors, self._culprits = walk.errors, Culprits(walk, self._layout, least_fault(rule))
        cuts = sorted(walk.errors, key=lambda cut: wiring.makers.get(cut.name, -1))
        named = {cut: layers for cut in cuts if (layers := self._culprits.layers(cut))}
        answer = Answer(is_complete=walk.is_complete and None not in outputs.values())
        answer.values = sum(boundary.values.size for boundary in wiring.twins.boundaries)
        answer.errors = _worst([(layers[0], walk.errors[cut]) for cut, layers in named.items()])
        if rule.coarse:
            answer.sensitive = self._quantised(named) if rule.is_int8 else answer.errors
        for cut, layers in named.items():
            error, value = walk.errors[cut], wiring.values[cut.name]
            # The rest of a graph is made for a wrong shape, and fails on the right one.
            if (answer.is_reshaped and math.isinf(error)) or self._rounding.explains(cut, error):
                continue
            if all(fault.layer != layers[0] for fault in answer.faults):
                answer.faults.append(self._fault(cut, layers, where))
            size = wiring.twins.boundaries[cut.boundary].values.size
            answer.is_reshaped |= getattr(value, "size", size) != size
        return answer

    def _quantised(self, named: dict[EdgeCut, list[str]]) -> list[LayerError]:
        """A layer's error includes the rounding of its input, which a graph does before it."""
        errors, weighted, found = self._errors, with_matrices(self._layout), []
        bare = {cut.boundary: errors[cut] for cut in named if named[cut][0] not in weighted}
        for cut in (cut for cut in named if named[cut][0] in weighted):
            inputs = {index for one in self._culprits.chain(cut) for index in one.after}
            found.append(
                (named[cut][0], math.hypot(errors[cut], *(bare.get(i, 0) for i in inputs)))
            )
        return _worst(found)

    def _fault(self, cut: EdgeCut, layers: list[str], where: str) -> Fault:
        value, error = self._wiring.values[cut.name], self._errors[cut]
        nodes = self._culprits.nodes(cut)
        operators = some(list(dict.fromkeys(node.operator for node in nodes)), 4)
        place = f"{where} ({operators})" if operators else where
        if isinstance(value, Failed):
            cause = f"it fails {place}: {value.text}"
        else:
            amount = amount_text(error, self._wiring.twins.gap(cut.boundary, value).defect)
            cause = f"its result differs {place}: {amount}"
            if self._rule.coarse and error < math.inf:
                cause += f", which is more than rounding to {self._rule.coarse} explains"
        lines = [node.source for node in reversed(nodes)]
        ours = [one.source for one in self._culprits.chain(cut) if one.maker == layers[0]]
        fused = tuple(layers) if len(layers) > 1 else ()
        source = next(filter(None, [*ours, *lines] if fused else [*lines, *ours]), None)
        return Fault(layers[0], "forward", cause, 0, error, source=source, layers=fused)


def _worst(errors: Sequence[tuple[str, float]]) -> list[LayerError]:
    worst: dict[str, float] = {}
    for layer, error in errors:
        worst[layer] = max(error, worst.get(layer, 0))
    return [LayerError(*item) for item in worst.items()]
