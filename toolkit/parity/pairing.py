"""Pairs the tensors and layers of two models, and lists every key that has no counterpart."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ..core.errors import PairingError, suggest
from ..worker.protocols import Layout
from .links import Link, joining_axis, same_order
from .name_map import NameMap, covers

_SHOWN = 25  # of each kind

Shapes = Mapping[str, Sequence[int]]


_PIECE = re.compile(
    r"\[(\d+)(?:/(\d+))?\]"
)  # which piece of a joined tensor, and over how many heads


@dataclass(frozen=True)
class Pairing:
    links: list[Link]
    layers: dict[str, str]  # from the reference's names to the candidate's


def pairable(layout: Layout, other: Layout) -> list[str]:
    """Return the tensors that should have a twin. Flax does not count BatchNorm's batches."""
    counters = ("num_batches_tracked",) if other.is_functional else ()
    return [name for name in layout.shapes if not name.endswith(counters)]


def pair_names(ours: Layout, theirs: Layout, names: NameMap) -> Pairing:
    """Apply the map. Any key that it neither pairs nor declares one-sided is an error."""
    if names.backwards:
        found = pair_names(theirs, ours, replace(names, backwards=False))
        links = [replace(link, ours=link.theirs, theirs=link.ours) for link in found.links]
        return Pairing(links, {ours: theirs for theirs, ours in found.layers.items()})
    wanted = [n for n in pairable(ours, theirs) if not covers(names.only_in_reference, n)]
    offered = {
        n: theirs.shapes[n]
        for n in pairable(theirs, ours)
        if not covers(names.only_in_candidate, n)
    }
    joined = _joined(wanted, names, ours.shapes, offered)
    taken = {name for link in joined for name in link.ours}
    tensors = {name: names.rename(name) for name in wanted if name not in taken}
    offered = {n: s for n, s in offered.items() if not any(n in link.theirs for link in joined)}
    transposed = [n for n in tensors if len(ours.shapes[n]) == 2 and covers(names.transposed, n)]
    shapes = {n: ours.shapes[n][:: -1 if n in transposed else 1] for n in tensors}
    if lines := key_differences(shapes, offered, tensors, "the reference", "the candidate"):
        unused = [r for r in names.unused([*ours.shapes, *ours.layers]) if not _PIECE.search(r)]
        lines += [f"The rule for {rule} fits no name of the reference." for rule in unused[:_SHOWN]]
        raise PairingError(
            "Weights are copied, so each key of the reference's state dict needs one of "
            "the same shape in the candidate's. --name-map FILE.yaml pairs keys whose names "
            "differ, --convert FILE.py:FUNC converts any others, and --weights own copies none. "
            "These do not pair:\n  " + "\n  ".join(lines)
        )
    links = [Link((name,), (twin,), name in transposed) for name, twin in tensors.items()]
    layers = pair_layers(ours, theirs, names, tensors)
    return Pairing(
        [*links, *joined, *_loose(ours, theirs, names, layers, [*links, *joined])], layers
    )


def _joined(wanted: Sequence[str], names: NameMap, ours: Shapes, theirs: Shapes) -> list[Link]:
    """Return the links of tensors that one side holds in pieces."""
    marks = {mark[0] for rule in names.rules for mark in _PIECE.finditer(rule)}
    pieces: dict[tuple[bool, str, int], list[tuple[int, str]]] = {}
    for name in wanted:
        if mark := _PIECE.search(twin := names.rename(name)):
            whole = False, _PIECE.sub("", twin), int(mark[2] or 1)
            pieces.setdefault(whole, []).append((int(mark[1]), name))
        ends = [at for at, char in enumerate(f"{name}.") if char == "."]
        for marked in (name[:end] + text + name[end:] for end in ends for text in marks):
            if (mark := _PIECE.search(marked)) and not _PIECE.search(twin := names.rename(marked)):
                pieces.setdefault((True, name, int(mark[2] or 1)), []).append((int(mark[1]), twin))
    links = []
    for (is_ours, whole_name, heads), found in pieces.items():
        parts = tuple(name for _, name in sorted(found))
        sides = ((whole_name,), parts) if is_ours else (parts, (whole_name,))
        link = Link(sides[0], sides[1], False, heads)
        if len(ours[link.ours[0]]) == 2 and covers(names.transposed, link.ours[0]):
            link = replace(link, transposed=True)
        if not set(link.theirs) <= set(theirs) or joining_axis(link, ours, theirs) is None:
            mine = " and ".join(f"{name} {list(ours[name])}" for name in link.ours)
            twins = " and ".join(f"{name} {theirs.get(name, '(absent)')}" for name in link.theirs)
            raise PairingError(f"The name map pairs {mine} with {twins}, which does not fit.")
        links.append(link)
    return links


def _loose(
    ours: Layout, theirs: Layout, names: NameMap, layers: Mapping[str, str], links: Sequence[Link]
) -> list[Link]:
    """Pair the remaining tensors that paired layers hold under one name, in or out of the state."""
    left = ours.shapes | ours.loose, theirs.shapes | theirs.loose
    for side, taken in zip(left, ([k.ours for k in links], [k.theirs for k in links]), strict=True):
        for name in (name for group in taken for name in group):
            del side[name]
    found = []
    for name, shape in left[0].items():
        layer, _, attribute = name.rpartition(".")
        twin = f"{layers[layer]}.{attribute}".lstrip(".") if layer in layers else names.rename(name)
        is_loose = name in ours.loose or twin in theirs.loose
        if is_loose and twin in left[1] and same_order(shape, left[1][twin]):
            found.append(Link((name,), (twin,)))
    return found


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


def pair_layers(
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
