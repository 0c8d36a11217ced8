"""Leads an exporter's names of modules to the reference's."""

import math
import re
from collections import Counter
from collections.abc import Sequence

from ...worker.protocols import Layout
from ..replay import owner

_MAX_WRAPPERS = 3


def layers_of(scopes: Sequence[str | None], layers: Sequence[str]) -> list[str | None]:
    """Either model may be the other in a wrapper. Names that fit no layers count as none."""
    known, named = set(layers), Counter(scope for scope in scopes if scope)

    def renamed(scope: str, dropped: str, added: str) -> str:
        name = f"{added}{f'{scope}.'.removeprefix(dropped)}".strip(".")
        return name if name in known else re.sub(r"_\d+(?=\.|$)", "", name)  # a second call

    changes = [("", ""), *((p, "") for p in _prefixes(named)), *(("", p) for p in _prefixes(known))]
    fits = {c: sum(n for scope, n in named.items() if renamed(scope, *c) in known) for c in changes}
    best = max(changes, key=fits.__getitem__)
    if 2 * fits[best] < named.total():
        return [None] * len(scopes)
    return [None if scope is None else owner(renamed(scope, *best), known) for scope in scopes]


def _prefixes(names: Sequence[str] | Counter[str] | set[str]) -> list[str]:
    parts = (name.split(".")[:-1] for name in names)
    heads = Counter(".".join(p[:n]) + "." for p in parts for n in (1, 2) if len(p) >= n)
    return [head for head, _ in heads.most_common(_MAX_WRAPPERS)]


def with_matrices(layout: Layout) -> set[str]:
    """Return the layers whose weights a quantiser rounds."""
    names = (*layout.parameters, *layout.tied)
    return {name.rpartition(".")[0] for name in names if len(layout.shapes[name]) > 1}


def weights_by_layer(layout: Layout) -> dict[str, int]:
    """Return the number of parameters of each layer that has any of its own."""
    counts = Counter[str]()
    for name in (*layout.parameters, *layout.tied):
        counts[name.rpartition(".")[0]] += math.prod(layout.shapes[name])
    return counts
