"""Where one side has the channels last: in its input, its outputs, and the tensors between."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ..backends.proxy import Worker, together
from ..core.arrays import Array, Inputs
from ..worker.protocols import Layout
from .links import same_order
from .outputs import pair_outputs
from .tensors import measure_gap
from .zoo import ModelSource

Axes = tuple[int, ...]


def turning_side(layouts: Sequence[Layout]) -> int | None:
    """Return the side whose tensors are turned into the other's order."""
    sides = [layout.is_functional for layout in layouts]
    return sides.index(True) if sum(sides) == 1 else None


def flipped(models: Sequence[ModelSource], side: int, name: str) -> list[ModelSource]:
    """Have a side take this input or output in the order that it has not chosen."""
    changed = replace(models[side], flipped=sorted({*models[side].flipped} ^ {name}))
    return [changed if at == side else model for at, model in enumerate(models)]


def misshapen_outputs(workers: Sequence[Worker], side: int, inputs: Inputs) -> list[str]:
    """Return those of a side's outputs whose shapes fit only the other way round."""
    tried = together(worker.trainable.check_input for worker in workers)(inputs, "eval")
    shapes, found = [one.shapes for one in tried], []
    for paths in pair_outputs(shapes[0], shapes[1]).twins.items():
        own, other = (shapes[at][paths[at]] for at in (side, 1 - side))
        if own != other and other in (
            [*own[:1], *own[-1:], *own[1:-1]],
            [*own[:1], *own[2:], *own[1:2]],
        ):
            found.append(f"output {paths[side]}")
    return found


def _orders(rank: int) -> list[Axes]:
    """The likeliest comes first. Attention's heads come after the positions in Flax."""
    channels_first = (0, rank - 1, *range(1, rank - 1))
    if rank < 4:
        return [(), channels_first] if rank == 3 else [()]
    return [channels_first, (), *([(0, 2, 1, 3)] if rank == 4 else [])]


def best_axes(values: Array, others: Sequence[Array]) -> Axes:
    """Return the usual order of its axes in which a tensor is most like one of the `others`."""

    def distance(axes: Axes, other: Array) -> tuple[int, float]:
        turned = values.transpose(axes) if axes else values
        if same_order(turned.shape, other.shape):
            return 0, min(measure_gap(other, turned.reshape(other.shape)).relative_l2(), 1)
        if turned.ndim != other.ndim:
            return 100, math.inf
        return 1 + (turned.shape[1] != other.shape[1]), math.inf

    if len(orders := _orders(values.ndim)) < 2 or not others:
        return orders[0]
    return min(orders, key=lambda axes: min(distance(axes, other) for other in others))
