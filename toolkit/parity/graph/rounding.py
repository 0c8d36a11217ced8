"""Does rounding explain the error at a cut?"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from ...core.arrays import Array
from ..batches import Stream, generator
from ..rules import Rule, error_in
from ..tensors import measure_gap
from .twins import kind_of
from .wiring import EdgeCut, Wiring

FLOAT32_ROUNDING = 2e-6  # clean layers stay under 1e-6
_HEADROOM = 8  # times what one rounding of its inputs moves a layer
_INT8_HEADROOM = 2  # whose rounding is that of 7 bits, so two to four times the real one
_OWN_HEADROOM = 4  # times the reference's own error
# A runtime's sigmoid, erf and tanh are polynomials that are this good, however small their result.
_ABSOLUTE = 4e-7
# Equal values round the same way each time they are added, so there the errors do not cancel.
_SUMS, _PER_TERM = re.compile("Reduce.*|.*AveragePool|(Instance|Group)Norm.*"), 2.0**-26
_STEPS = re.compile("(?i)argm(ax|in)|topk|.*sort|round|floor|ceil|sign|greater.*|less.*|[gl][et]")
_FLIPS = 1e-4, 0.1  # the share of values that a step may flip, in float32 and below it


def least_fault(rule: Rule) -> float:
    return rule.layer_tolerances["forward"] if rule.coarse else FLOAT32_ROUNDING


@dataclass
class Rounding:
    wiring: Wiring
    rule: Rule
    noise: Callable[[int], float]  # how far the reference's own rounding has moved a boundary
    is_steady: bool  # the graph gives the same twice, so its rounding can be measured

    def explains(self, cut: EdgeCut, error: float) -> bool:
        if error <= least_fault(self.rule):
            return True
        value = self.wiring.values[cut.name]
        if cut.readers is not None or not isinstance(value, np.ndarray):
            return False
        if self._is_a_flip(cut, value):
            return True
        gap = self.wiring.twins.gap(cut.boundary, value)
        if gap.defect or not self.is_steady:
            return False
        headroom = _INT8_HEADROOM if self.rule.is_int8 else _HEADROOM
        return (
            error <= headroom * self._response(cut.name, value)
            or gap.largest <= _ABSOLUTE * min(1, self._largest_input(cut))
            or error <= _PER_TERM * self._terms(cut)
            or error <= _OWN_HEADROOM * self.noise(cut.boundary)
        )

    @cached_property
    def _moved(self) -> dict[str, Any]:
        move = partial(self.rule.jittered, rng=generator(0, Stream.JITTER))
        return dict(self.wiring.flow(range(len(self.wiring.nodes)), move=move))

    def _response(self, name: str, value: Array) -> float:
        if kind_of(moved := self._moved.get(name)) != kind_of(value):
            return 0
        gap = measure_gap(value, moved)
        return 0 if gap.defect else error_in(self.rule.coarse, gap)

    def _operators(self, cut: EdgeCut, kinds: re.Pattern[str]) -> list[tuple[str, Array, Any]]:
        """Return those of these kinds that work on floats before a cut, with operand and result."""
        values, nodes = self.wiring.values, self.wiring.nodes
        return [
            (node.operator, given, values[node.outputs[0]])
            for node in (nodes[index] for index in self.wiring.segment(cut.name))
            if kinds.fullmatch(node.operator) and node.inputs
            if isinstance(given := values.get(node.inputs[0]), np.ndarray)
            if given.dtype.kind == "f"
        ]

    def _is_a_flip(self, cut: EdgeCut, value: Array) -> bool:
        """Before a threshold or a choice, rounding puts a few values on the other side."""
        ours, is_coarse = self.wiring.twins.boundaries[cut.boundary].values, bool(self.rule.coarse)
        if kind_of(value) != kind_of(ours) or not self._operators(cut, _STEPS):
            return False
        a, b = (np.asarray(side, float).ravel() for side in (ours, value))
        if not (np.isfinite(a).all() and np.isfinite(b).all()):
            return False
        limit = least_fault(self.rule) * np.abs(a).max() if ours.dtype.kind == "f" else 0
        allowed = max(_FLIPS[is_coarse] * a.size, is_coarse and a.size > 1)
        return bool(np.count_nonzero(np.abs(a - b) > limit) <= allowed)

    def _terms(self, cut: EdgeCut) -> float:
        """Return how many values the longest sum before a cut adds up."""
        counts = (
            math.prod(given.shape[2:]) if "Norm" in operator else given.size / max(made.size, 1)
            for operator, given, made in self._operators(cut, _SUMS)
        )
        return max(counts, default=0)

    def _largest_input(self, cut: EdgeCut) -> float:
        boundaries = self.wiring.twins.boundaries
        given = (boundaries[index].values for index in boundaries[cut.boundary].after)
        return max((float(np.abs(values * 1.0).max(initial=0)) for values in given), default=0)
