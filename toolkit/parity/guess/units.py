"""A model's weights in the order of their use, in units: a matrix with its bias, or a norm's."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ...worker.protocols import Layout, Place
from ..replay import owner

_ROLES = "bias|beta|shift|offset|^b$", "mean", "var"  # after the scale, in this order
# Layers that take one input may run in any order. These are their usual names, in the usual one.
_PARALLEL = (
    r"(^|_)(q|query|wq)(_|$)|gate|^w1$|wi_0",
    r"(^|_)(k|key|wk)(_|$)|(^|_)up(_|$)|^w3$|wi_1",
    r"(^|_)(v|value|wv)(_|$)",
)


@dataclass(frozen=True)
class Unit:
    holder: str
    tensors: tuple[str, ...]

    @property
    def parent(self) -> str:
        return self.holder.rpartition(".")[0]

    @property
    def role(self) -> int:
        """Which of q, k and v, or of gate and up, its name says that it is. 0 is none."""
        return _rank(self.word, _PARALLEL)

    @property
    def word(self) -> str:
        return self.holder.rpartition(".")[2]


def _rank(text: str, patterns: Sequence[str]) -> int:
    return next((at for at, p in enumerate(patterns, 1) if re.search(p, text, re.IGNORECASE)), 0)


def units_of(layout: Layout, places: Sequence[Place]) -> list[Unit]:
    """A layer that is never called, as `out_proj` of MultiheadAttention, goes with its holder."""
    entered: dict[str, int] = {"": 0}
    for at, layer in enumerate(layout.called or [layer for _, layer, _ in places]):
        entered.setdefault(layer, at)
    held: dict[str, list[str]] = {}
    weights = {*layout.parameters, *layout.statistics}
    for name in layout.shapes:
        if name in weights and name not in layout.tied and not name.endswith("batches_tracked"):
            held.setdefault(name.rpartition(".")[0], []).append(name)
    holders = sorted(held, key=lambda holder: entered[owner(holder, entered)])
    units = [unit for holder in holders for unit in _within(holder, held[holder], layout)]
    for parent in {unit.parent for unit in units}:
        named = [
            at for at, u in enumerate(units) if u.parent == parent and _rank(u.word, _PARALLEL)
        ]
        ordered = sorted((units[at] for at in named), key=lambda u: _rank(u.word, _PARALLEL))
        if len({_rank(unit.word, _PARALLEL) for unit in ordered}) == len(ordered):
            for at, unit in zip(named, ordered, strict=True):
                units[at] = unit
    return units


def _within(holder: str, names: list[str], layout: Layout) -> list[Unit]:
    matrices = [name for name in names if sum(size > 1 for size in layout.shapes[name]) > 1]
    is_leaf = not any(
        layer.startswith(f"{holder}.".lstrip(".")) and layer for layer in layout.layers
    )
    if is_leaf and len(matrices) < 2:
        by_role = sorted(
            names, key=lambda n: (n not in matrices, _rank(n.rpartition(".")[2], _ROLES))
        )
        return [Unit(holder, tuple(by_role))]
    biases = {m: re.sub(r"(weight|kernel)(?=[^.]*$)", "bias", m) for m in matrices}
    biases = {matrix: bias for matrix, bias in biases.items() if bias != matrix and bias in names}
    alone = (name for name in names if name not in biases.values())
    return [Unit(holder, (name, biases[name]) if name in biases else (name,)) for name in alone]
