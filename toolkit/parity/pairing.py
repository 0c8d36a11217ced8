"""Pairs the tensors and layers of two models, and lists every key that has no counterpart."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from operator import mul

from ..core.errors import InputError, suggest
from ..worker.protocols import Layout, Pairing
from .name_map import NameMap, covers

_SHOWN = 25  # of each kind

Shapes = Mapping[str, Sequence[int]]


def same_order(first: Sequence[int], second: Sequence[int]) -> bool:
    """Say whether one shape only merges neighbouring axes of the other, or drops axes of size 1."""
    cuts = [{1, *accumulate(shape, mul)} for shape in (first, second)]
    return math.prod(first) == math.prod(second) and (cuts[0] <= cuts[1] or cuts[1] <= cuts[0])


def pair_names(ours: Layout, theirs: Layout, names: NameMap) -> Pairing:
    """Apply the map. Any key that it neither pairs nor declares one-sided is an error."""
    if names.backwards:
        found = pair_names(theirs, ours, replace(names, backwards=False))
        return Pairing(
            {ours: theirs for theirs, ours in found.tensors.items()},
            {ours: theirs for theirs, ours in found.layers.items()},
            [found.tensors[name] for name in found.transposed],
        )
    tensors = {n: names.rename(n) for n in ours.shapes if not covers(names.only_in_reference, n)}
    offered = {n: s for n, s in theirs.shapes.items() if not covers(names.only_in_candidate, n)}
    transposed = [n for n in tensors if len(ours.shapes[n]) == 2 and covers(names.transposed, n)]
    wanted = {n: ours.shapes[n][:: -1 if n in transposed else 1] for n in tensors}
    if lines := key_differences(wanted, offered, tensors, "the reference", "the candidate"):
        unused = names.unused([*ours.shapes, *ours.layers])[:_SHOWN]
        lines += [f"The rule for {rule} fits no name of the reference." for rule in unused]
        raise InputError(
            "Weights are copied by name, so each key of the reference's state dict needs one of "
            "the same shape in the candidate's. --name-map FILE.yaml pairs keys whose names "
            "differ. These do not pair:\n  " + "\n  ".join(lines)
        )
    return Pairing(tensors, _pair_layers(ours, theirs, names, tensors), transposed)


def key_differences(
    ours: Shapes, theirs: Shapes, renamed: Mapping[str, str], our_side: str, their_side: str
) -> list[str]:
    """Describe each key that is missing, extra, taken twice or of another shape."""
    claims = Counter(renamed.values())
    extra = [name for name in theirs if name not in claims]
    missing = [name for name in ours if renamed[name] not in theirs]
    paired = [name for name in ours if renamed[name] in theirs]
    twice = [name for name in paired if claims[renamed[name]] > 1]
    reshaped = [name for name in paired if not same_order(ours[name], theirs[renamed[name]])]

    def shown(name: str) -> str:
        return name if renamed[name] == name else f"{name} (as {renamed[name]})"

    def near(name: str) -> str:
        fitting = [other for other in extra if same_order(ours[name], theirs[other])]
        found = suggest(renamed[name], fitting) or suggest(renamed[name], extra)
        return found or (f" Its shape fits {' or '.join(fitting[:3])}." if fitting else "")

    lines = [f"{shown(n)}: only in {our_side}.{near(n)}" for n in missing[:_SHOWN]]
    lines += [f"{n}: only in {their_side}." for n in extra[:_SHOWN]]
    lines += [f"{shown(n)}: another key leads there too." for n in twice[:_SHOWN]]
    lines += [
        f"{shown(n)}: shape {list(ours[n])} in {our_side}, "
        f"{list(theirs[renamed[n]])} in {their_side}."
        for n in reshaped[:_SHOWN]
    ]
    more = len(missing) + len(extra) + len(twice) + len(reshaped) - len(lines)
    return [*lines, f"and {more} more."] if more else lines


def _pair_layers(
    ours: Layout, theirs: Layout, names: NameMap, tensors: Mapping[str, str]
) -> dict[str, str]:
    """Pair leaves by the tensors that they hold, and all other layers by name."""
    our_leaves, their_leaves = _leaves(ours), _leaves(theirs)
    holders = {(a.rpartition(".")[0], b.rpartition(".")[0]) for a, b in tensors.items()}
    leaves = [(a, b) for a, b in sorted(holders) if a in our_leaves and b in their_leaves]
    known = set(theirs.layers)
    named = [(layer, new) for layer in ours.layers if (new := names.rename(layer)) in known]
    # A layer that a rule leads to is not also the twin of one that happens to share its name.
    named.sort(key=lambda both: both[0] == both[1])
    layers, taken = {"": ""}, {""}
    for layer, twin in [*leaves, *named]:
        if layer not in layers and twin not in taken:
            layers[layer] = twin
            taken.add(twin)
    return layers


def _leaves(layout: Layout) -> set[str]:
    return set(layout.layers) - {layer.rpartition(".")[0] for layer in layout.layers}
