"""Turns the cuts of a graph into each layer's own error, and into faults with their lines."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from ...core.arrays import Tensors
from ...core.errors import some
from ...worker.protocols import Boundary, Layout, Opened
from ..batches import Stream, generator
from ..outputs import pair_outputs
from ..replay import owner
from ..rules import Rule, error_in
from ..tensors import measure_gap
from ..verdict import Fault, LayerError, amount_text
from .names import layers_of, weights_by_layer, with_matrices
from .twins import Twins, kind_of
from .walk import Closeness, Walk
from .wiring import Cut, Failed, RunNode, Wiring

# By the graph's dtype: how near two tensors must be to agree, and to be taken for one.
_NEARNESS = {None: (2e-5, 2e-2), "float16": (1e-2, 5e-2), "bfloat16": (4e-2, 0.15)}
_NEARNESS["int8"] = 0.15, 0.4
FLOAT32_ROUNDING = 2e-6  # clean layers stay under 1e-6
_HEADROOM = 8  # times what one rounding of its inputs moves a layer
_INT8_HEADROOM = 2  # whose rounding is that of 7 bits, so two to four times the real one
# A runtime's sigmoid, erf and tanh are polynomials that are this good, however small their result.
_ABSOLUTE = 4e-7
# Equal values round the same way each time they are added, so there the errors do not cancel.
_SUMS, _PER_TERM = re.compile("^Reduce|AveragePool|InstanceNorm|GroupNorm"), 2.0**-26
_STEPS = re.compile(
    "(?i)arg(max|min|sort)|topk|sort|round|floor|ceil|sign|greater.*|less.*|[gl][et]"
)
_FLIPS = 1e-4, 0.1  # the share of values that may, in float32 and below it
_PLUMBING = {"Constant", "Identity", "Cast", "Reshape", "getitem", "view", "clone", "alias"}


@dataclass(frozen=True)
class Traced:
    """The side that has layers, in one scene."""

    layout: Layout
    boundaries: Sequence[Boundary]
    outputs: Tensors
    noise: Callable[[int], float]  # how far its own rounding has moved a boundary
    is_steady: bool = True  # the graph gives the same twice, so its rounding can be measured


@dataclass
class Answer:
    """What the layers show in one scene."""

    faults: list[Fault] = field(default_factory=list)
    errors: list[LayerError] = field(default_factory=list)  # in the order run
    sensitive: list[LayerError] = field(default_factory=list)
    is_complete: bool = True
    values: int = 0  # that it has moved
    is_reshaped: bool = False  # a layer's result has another size, which hides what comes after


class Inquiry:
    def __init__(
        self, run: RunNode, opened: Opened, traced: Traced, rule: Rule, by_scope: bool = True
    ) -> None:
        self._traced, self._rule, self._twins = traced, rule, Twins(traced.boundaries, rule.coarse)
        self._wiring, self._weights = (
            Wiring(run, opened, self._twins),
            weights_by_layer(traced.layout),
        )
        self.has_failed = any(isinstance(one, Failed) for one in self._wiring.values.values())
        self._scopes = layers_of([node.scope for node in opened.nodes], traced.layout.layers)
        self._floor = rule.layer_tolerances["forward"] if rule.coarse else FLOAT32_ROUNDING
        close = Closeness(self._floor, *_NEARNESS[rule.coarse])
        self._walk = Walk(self._wiring, close, self._scopes)
        names, shapes = dict[str, str | None](), {}
        for path, name in opened.outputs.items():
            value = self._wiring.values.get(name)
            parts = enumerate(value) if isinstance(value, list) else [(None, value)]
            for at, part in parts:  # a list's tensors cannot be cut
                key = path if at is None else f"{path}.{at}"
                names[key], shapes[key] = name if at is None else None, getattr(part, "shape", ())
        twins = pair_outputs({p: a.shape for p, a in traced.outputs.items()}, shapes).twins
        outputs = {
            output: self._twins.ranked(traced.outputs[path])[0][1]
            for path, twin in twins.items()
            if (output := names[twin]) in self._wiring.values and traced.outputs[path].size
        }
        self._walk.is_complete = all(names[twin] for twin in twins.values())
        self._search = partial(self._walk.run, outputs, by_scope)

    def answer(self, where: str) -> Answer:
        """`where` goes on after "differs"."""
        self._search()
        errors = self._walk.errors
        cuts = sorted(errors, key=lambda cut: self._wiring.makers.get(cut.name, -1))
        faults: dict[str | None, Fault] = {}
        worst, is_reshaped = dict[str, float](), False
        for cut in cuts:
            if layers := self._layers(cut):
                worst[layers[0]] = max(errors[cut], worst.get(layers[0], 0))
                # The rest of a graph is made for a wrong shape, and fails on the right one.
                is_echo = is_reshaped and math.isinf(errors[cut])
                if errors[cut] > self._floor and not (is_echo or self._is_rounding(cut)):
                    faults.setdefault(layers[0], self._fault(cut, layers, where))
                    is_reshaped |= self._has_other_size(cut)
        own = [LayerError(*item) for item in worst.items()]
        return Answer(
            list(faults.values()),
            own,
            self._sensitive() if self._rule.is_int8 else own if self._rule.coarse else [],
            self._walk.is_complete,
            sum(boundary.values.size for boundary in self._traced.boundaries),
            is_reshaped,
        )

    def _has_other_size(self, cut: Cut) -> bool:
        value = self._wiring.values[cut.name]
        ours = self._traced.boundaries[cut.boundary].values
        return isinstance(value, np.ndarray) and value.size != ours.size

    def _sensitive(self) -> list[LayerError]:
        """A layer's error includes the rounding of its input, which a graph does before it."""
        errors, boundaries = self._walk.errors, self._traced.boundaries
        named = {cut: layers[0] for cut in errors if (layers := self._layers(cut))}
        weighted = with_matrices(self._traced.layout)
        bare = {cut.boundary: errors[cut] for cut in named if named[cut] not in weighted}
        found: dict[str, float] = {}
        for cut in (cut for cut in named if named[cut] in weighted):
            inputs = {i for index in self._unmatched(cut.boundary) for i in boundaries[index].after}
            error = math.hypot(errors[cut], *(bare.get(index, 0) for index in inputs))
            found[named[cut]] = max(error, found.get(named[cut], 0))
        return [LayerError(*item) for item in found.items()]

    @cached_property
    def _moved(self) -> dict[str, Any]:
        move = partial(self._rule.jittered, rng=generator(0, Stream.JITTER))
        return dict(self._wiring.flow(range(len(self._wiring.nodes)), move=move))

    def _is_rounding(self, cut: Cut) -> bool:
        value, error = self._wiring.values[cut.name], self._walk.errors[cut]
        gap = self._twins.gap(cut.boundary, value)
        if cut.readers is not None or isinstance(value, Failed):
            return False
        if self._is_a_flip(cut, value):
            return True
        if gap.defect or not self._traced.is_steady:
            return False
        moved = self._moved.get(cut.name, value)
        is_array = isinstance(moved, np.ndarray)
        response = error_in(self._rule.coarse, measure_gap(value, moved)) if is_array else 0
        headroom = _INT8_HEADROOM if self._rule.is_int8 else _HEADROOM
        return (
            error <= headroom * response
            or gap.largest <= _ABSOLUTE * min(1, self._largest_input(cut))
            or error <= self._terms(cut) * _PER_TERM
            or error <= 4 * self._traced.noise(cut.boundary)
        )

    def _is_a_flip(self, cut: Cut, value: Any) -> bool:
        """Before a threshold or a choice, rounding puts a few values on the other side."""
        ours, wiring = self._traced.boundaries[cut.boundary].values, self._wiring
        operators = (wiring.nodes[index].operator for index in wiring.segment(cut.name))
        if kind_of(value) != kind_of(ours) or not any(map(_STEPS.fullmatch, operators)):
            return False
        a, b = (np.asarray(side, float).ravel() for side in (ours, value))
        limit = self._floor * np.abs(a).max() if ours.dtype.kind == "f" else 0
        flips, share = np.count_nonzero(np.abs(a - b) > limit), _FLIPS[bool(self._rule.coarse)]
        least = bool(self._rule.coarse) and a.size > 1
        return bool(np.isfinite(b).all() and flips <= max(share * a.size, least))

    def _terms(self, cut: Cut) -> float:
        """Return how many values the longest sum before a cut adds up."""
        wiring, most = self._wiring, 0.0
        for node in (wiring.nodes[index] for index in wiring.segment(cut.name)):
            if _SUMS.search(node.operator) and node.inputs:
                given, made = (wiring.values.get(n[0]) for n in (node.inputs, node.outputs))
                if isinstance(given, np.ndarray) and isinstance(made, np.ndarray):
                    ratio = given.size / max(made.size, 1)
                    most = max(
                        most, math.prod(given.shape[2:]) if "Norm" in node.operator else ratio
                    )
        return most

    def _largest_input(self, cut: Cut) -> float:
        given = (self._traced.boundaries[i] for i in self._traced.boundaries[cut.boundary].after)
        return max((float(abs(b.values * 1.0).max(initial=0)) for b in given), default=0)

    def _unmatched(self, index: int) -> list[int]:
        """Return a boundary, and those before it that the graph has no tensor for."""
        chain, found = [index], self._found
        for one in chain:
            chain += [i for i in self._traced.boundaries[one].after if i not in {*found, *chain}]
        return sorted(chain)

    @cached_property
    def _found(self) -> set[int]:
        return self._walk.found

    @cached_property
    def _sound(self) -> set[int]:
        errors = self._walk.errors.items()
        cuts = (c for c, e in errors if e <= self._floor and c.boundary in self._twins.telling)
        return {index for cut in cuts for index in self._wiring.segment(cut.name)}

    def _nodes(self, cut: Cut) -> list[int]:
        """Return those that may be behind a cut's error."""
        wiring, value = self._wiring, self._wiring.values[cut.name]
        if isinstance(value, Failed):
            return [value.node]
        if len(wiring.cuts[cut.name]) > 1 and cut is not wiring.cuts[cut.name][0]:
            return []  # the value is right, and only not the one that should be passed on
        segment = wiring.segment(cut.name)
        segment -= self._sound if self._walk.errors[cut] > self._floor else set()
        floats = sorted(index for index in segment if wiring.is_float(index))
        working = [at for at in floats if wiring.nodes[at].operator not in _PLUMBING]
        return working or [at for at in floats if wiring.nodes[at].operator == "Cast"]

    def _layers(self, cut: Cut) -> list[str]:
        """Return the layers whose work ends in a cut, the likeliest culprit first."""
        boundaries, errors = self._traced.boundaries, self._walk.errors
        boundary, nodes = boundaries[cut.boundary], self._nodes(cut)
        makers = [boundaries[index].maker for index in self._unmatched(cut.boundary)]
        own = [scope for index in nodes if (scope := self._scopes[index]) is not None]
        if any(c.boundary == cut.boundary and errors[c] < errors[cut] for c in errors):
            # It was made rightly, and then changed or mixed up by code that had it in hand.
            holders = [boundary.caller, *boundary.passers, boundary.maker if nodes else None]
            return [name for name in dict.fromkeys(own[::-1] or holders) if name is not None] or [
                ""
            ]
        if own:  # a layer that has no node of its own has been folded into these
            makers = [maker for maker in makers if maker not in self._scopes]
        elif not nodes and boundary.caller is not None and self._is_skipped(cut):
            skipped = [maker for maker in makers if maker is not None]  # or they do nothing
            caller = boundary.caller
            while caller and self._traced.layout.kinds.get(caller) == "Sequential":
                skipped, caller = (
                    [*skipped, caller],
                    owner(caller.rpartition(".")[0], self._callers),
                )
            has_weights = any(layer in self._weights for layer in skipped)
            return [caller, *skipped] if has_weights else [*skipped, caller]
        layers = [layer for layer in dict.fromkeys([*makers, *own]) if layer is not None]
        last = boundary.maker if boundary.maker in layers else next(reversed(layers), "")
        if self._is_leaf(last):
            last = max([last, *layers], key=lambda layer: self._weights.get(layer, 0))
        return [last, *(layer for layer in layers if layer != last)] if layers else []

    def _is_skipped(self, cut: Cut) -> bool:
        """Say whether the graph passes on a leaf's input in place of its output."""
        boundary, first = self._traced.boundaries[cut.boundary], self._wiring.cuts[cut.name][0]
        chain = [self._traced.boundaries[index] for index in self._unmatched(cut.boundary)]
        is_passed_on = any(first.boundary in one.after for one in chain)
        return is_passed_on and self._is_leaf(boundary.maker or "")

    @cached_property
    def _callers(self) -> set[str]:
        return {name for boundary in self._traced.boundaries for name in boundary.passers}

    def _is_leaf(self, layer: str) -> bool:
        inner = (name for name in self._traced.layout.layers if name != layer)
        return not any(name.startswith(f"{layer}.") or not layer for name in inner)

    def _fault(self, cut: Cut, layers: list[str], where: str) -> Fault:
        value, error = self._wiring.values[cut.name], self._walk.errors[cut]
        nodes = [self._wiring.nodes[index] for index in self._nodes(cut)]
        operators = some(list(dict.fromkeys(node.operator for node in nodes)), 4)
        place = " ".join(filter(None, (where, operators and f"({operators})")))
        if isinstance(value, Failed):
            cause = f"it fails {place}: {value.text}"
        else:
            amount = amount_text(error, self._twins.gap(cut.boundary, value).defect)
            cause = f"its result differs {place}: {amount}"
            if self._rule.coarse and error < math.inf:
                cause += f", which is more than rounding to {self._rule.coarse} explains"
        chain = (self._traced.boundaries[index] for index in self._unmatched(cut.boundary))
        lines = [node.source for node in reversed(nodes)]
        ours = [boundary.source for boundary in chain if boundary.maker == layers[0]]
        source = next(filter(None, [*lines, *ours] if len(layers) == 1 else [*ours, *lines]), None)
        fused = tuple(layers) if len(layers) > 1 else ()
        return Fault(layers[0], "forward", cause, 0, error, source=source, layers=fused)
