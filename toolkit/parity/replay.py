"""Takes both sides through one pass in step, giving each candidate layer the reference's input."""

import difflib
import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from ..backends.proxy import begin, collect, together
from ..core.arrays import Array, Inputs, Tensors
from ..worker.protocols import Stop
from .pair import Pair
from .pairing import same_order
from .tensors import Gap, group_errors, measure_gap

ROOT = ""  # the dotted name of the model itself


class Boundary(NamedTuple):
    way: str  # "enter" or "exit"
    layer: str
    nth: int
    tensors: int


@dataclass(frozen=True)
class Observation:
    """How far a layer's own code is off, in one respect."""

    layer: str
    phase: str
    what: str
    error: float
    defect: str | None


def shared_boundaries(ours: Sequence[Boundary], theirs: Sequence[Boundary]) -> list[Boundary]:
    """Keep the calls that both sides make alike. Any other counts as its caller's code."""
    counts = [Counter(boundary.layer for boundary in side) for side in (ours, theirs)]
    alike = [
        [b for b in side if counts[0][b.layer] == counts[1][b.layer]] for side in (ours, theirs)
    ]
    blocks = difflib.SequenceMatcher(None, alike[0], alike[1], autojunk=False).get_matching_blocks()
    matched = [b for start, _, size in blocks for b in alike[0][start : start + size]]
    ends = Counter((boundary.layer, boundary.nth) for boundary in matched)
    return [boundary for boundary in matched if ends[boundary.layer, boundary.nth] == 2]


def comparable_boundaries(
    ours: Sequence[Sequence[Any]], theirs: Sequence[Sequence[Any]]
) -> list[Boundary]:
    """Return the shared boundaries of two listings, less calls whose tensors differ in layout.

    Equal sizes in unrelated shapes mean channels first against last, or windows against images.
    """
    shapes = [{(way, *call): found for way, call, found in side} for side in (ours, theirs)]
    sides = (
        [Boundary(way, layer, nth, len(found)) for way, (layer, nth), found in side]
        for side in (ours, theirs)
    )
    shared = shared_boundaries(*sides)
    apart = {
        (boundary.layer, boundary.nth)
        for boundary in shared
        for a, b in zip(shapes[0][boundary[:3]], shapes[1][boundary[:3]], strict=True)
        if math.prod(a) == math.prod(b) and not same_order(a, b)
    }
    return [boundary for boundary in shared if (boundary.layer, boundary.nth) not in apart]


def owner(name: str, layers: Collection[str]) -> str:
    """Return the innermost of `layers` that is `name` or holds it, or else the root."""
    while name and name not in layers:
        name = name.rpartition(".")[0]
    return name


def replay(
    pair: Pair, state: Tensors, inputs: Inputs, training: bool, only: Collection[str] = (ROOT,)
) -> Iterator[Observation]:
    """Yield what each stretch of code shows. With `only`, stop just in and under those layers."""
    reference, candidate = sides = [worker.inspectable for worker in pair.workers]
    listed = together(side.list_boundaries for side in sides)(inputs, training)
    boundaries = [b for b in comparable_boundaries(*listed) if owner(b.layer, only) in only]
    pair.load(state)
    calls = [(b.layer, b.nth) for b in boundaries]
    ours, theirs = together(side.replay for side in sides)(calls, inputs, training)
    running = [ROOT]
    for boundary in [*boundaries, Boundary("exit", ROOT, 1, 1)]:
        # The workers go on to the next boundary while the host compares this one.
        begun = [begin(reference.resume, None)]
        values = [_shaped_like(*both) for both in zip(ours.values, theirs.values, strict=False)]
        begun.append(begin(candidate.resume, Stop(values, ours.tracked[: len(values)], {})))
        entering = boundary.way == "enter"
        what = f"what it passes to {boundary.layer}" if entering else "its output"
        yield from _at_boundary(running[-1], what, ours, theirs, training)
        running = [*running, boundary.layer] if entering else running[:-1]
        ours, theirs = collect(begun)
    if training:
        layers = {boundary.layer for boundary in boundaries}
        yield from _of_state(pair.gaps("gradient", pair.parameters), layers, "backward")
        yield from _of_state(pair.gaps("state", pair.buffers), layers, "buffers")


def _at_boundary(
    layer: str, what: str, ours: Stop, theirs: Stop, training: bool
) -> Iterator[Observation]:
    values = enumerate(zip_longest(ours.values, theirs.values))
    gaps = {str(index): _gap(*both) for index, both in values}
    yield from _worst(layer, "forward", what if training else f"{what} in evaluation mode", gaps)
    gradients = [_nonzero(side.gradients) for side in (ours, theirs)]
    keys = sorted({*gradients[0], *gradients[1]})
    gaps = {key: _gap(gradients[0].get(key), gradients[1].get(key)) for key in keys}
    yield from _worst(layer, "backward", "the gradient that it passes back", gaps)


def _shaped_like(values: Array, like: Array) -> Array:
    """One side may hold as (B, H, W, C) what the other holds as (B, HW, C)."""
    return values.reshape(like.shape) if same_order(values.shape, like.shape) else values


def _gap(ours: Array | None, theirs: Array | None) -> Gap:
    if ours is not None and theirs is not None:
        theirs = _shaped_like(theirs, ours)
    return measure_gap(ours, theirs)


def _nonzero(gradients: Tensors) -> Tensors:
    """A gradient of zeros is as good as none."""
    return {key: values for key, values in gradients.items() if np.any(values)}


def _worst(layer: str, phase: str, what: str, gaps: Mapping[str, Gap]) -> Iterator[Observation]:
    if errors := group_errors(gaps):
        key = max(errors, key=errors.__getitem__)
        yield Observation(layer, phase, what, errors[key], gaps[key].defect)


def _of_state(
    gaps: Mapping[str, Gap], layers: Collection[str], phase: str
) -> Iterator[Observation]:
    for name, error in group_errors(gaps).items():
        layer = owner(name, layers)
        own_name = name.removeprefix(f"{layer}.")
        what = f"the gradient of its {own_name}" if phase == "backward" else f"its {own_name}"
        yield Observation(layer, phase, what, error, gaps[name].defect)
