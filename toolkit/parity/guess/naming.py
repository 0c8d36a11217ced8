"""Writes matched units as a name map, with the layers around and between them."""

import difflib
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from ...core.errors import InputError
from ...worker.protocols import Layout, Place
from ..links import Link, same_order
from ..name_map import NameMap
from ..pairing import pair_names, pairable
from .matches import Match


def name_map_for(
    matches: Sequence[Match], layouts: Sequence[Layout], places: Sequence[Sequence[Place]]
) -> NameMap:
    links = [link for match in matches for link in match.links(layouts)]
    layers = _paired_layers(links, layouts, places)
    links += _buffers(links, layers, layouts)
    wanted = dict(sorted(layers.items(), key=lambda both: both[0].count(".")))
    for link in links:
        marks = [f"[{at}{f'/{link.heads}' if link.heads > 1 else ''}]" for at in range(4)]
        if len(link.theirs) > 1:
            wanted |= {
                link.ours[0] + mark: twin for mark, twin in zip(marks, link.theirs, strict=False)
            }
        else:
            marks = marks if len(link.ours) > 1 else [""]
            wanted |= {
                name: link.theirs[0] + mark for mark, name in zip(marks, link.ours, strict=False)
            }
    rules: dict[str, str] = {}
    for name, twin in wanted.items():
        if name and NameMap(rules).rename(name) != twin:
            rules[name] = twin
    taken = {n for link in links for n in link.ours}, {n for link in links for n in link.theirs}
    only_ours, only_theirs = (
        tuple(
            n
            for n in pairable(layout, other)
            if n not in used
            and n not in layout.parameters
            and (n not in layout.statistics or n.endswith("tracked"))
        )
        for layout, other, used in zip(layouts, layouts[::-1], taken, strict=True)
    )
    transposed = tuple(name for link in links if link.transposed for name in link.ours)
    return NameMap(rules, only_ours, only_theirs, transposed)


def shortened(names: NameMap, layouts: Sequence[Layout]) -> NameMap:
    """Write the rules of repeated blocks once, if they then pair the same."""

    def starred(name: str, twin: str) -> tuple[str, str]:
        first = [re.search(r"(?<![^.])\d+(?![^.])", text) for text in (name, twin)]
        if not (first[0] and first[1] and first[0][0] == first[1][0]):
            return name, twin
        return name[: first[0].start()] + "*" + name[first[0].end() :], twin[
            : first[1].start()
        ] + "*" + twin[first[1].end() :]

    lists = (names.only_in_reference, names.only_in_candidate, names.transposed)
    rules = dict(starred(*rule) for rule in names.rules.items())
    general = [tuple(dict.fromkeys(starred(name, name)[0] for name in listed)) for listed in lists]
    exact = pair_names(layouts[0], layouts[1], names)
    for short in (NameMap(rules, *general), replace(names, rules=rules)):  # type: ignore[arg-type]
        with suppress(InputError):
            if (
                len(str(short)) < 0.8 * len(str(names))
                and pair_names(layouts[0], layouts[1], short) == exact
            ):
                return short
    return names


def _holders(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[:end]) for end in range(1, len(parts))]


def _paired_layers(
    links: Sequence[Link], layouts: Sequence[Layout], places: Sequence[Sequence[Place]]
) -> dict[str, str]:
    """Two layers are twins if they hold the same weights. The others pair by where they run."""
    chains: list[dict[frozenset[int], list[str]]] = []
    for side in (0, 1):
        held: dict[str, list[int]] = {}
        for index, link in enumerate(links):
            for name in (link.ours, link.theirs)[side]:
                for layer in _holders(name):
                    held.setdefault(layer, []).append(index)
        chains.append({})
        called = {layer for _, layer, _ in places[side]}
        for layer, indices in held.items():
            is_whole = len(indices) == sum(
                len((links[i].ours, links[i].theirs)[side]) for i in set(indices)
            )
            if is_whole and layer in called:
                chains[side].setdefault(frozenset(indices), []).append(layer)
    layers = {"": ""}
    for key in chains[0].keys() & chains[1].keys():
        ours, theirs = chains[0][key], chains[1][key]
        # From the innermost outwards. But a fused qkv is not the attention that holds q, k and v.
        step = 1 if all(len(links[at].ours) != len(links[at].theirs) for at in key) else -1
        layers.update(zip(ours[::step], theirs[::step], strict=False))
    return dict(sorted(layers.items())) | _weightless(layers, links, layouts, places)


def _weightless(
    layers: dict[str, str],
    links: Sequence[Link],
    layouts: Sequence[Layout],
    places: Sequence[Sequence[Place]],
) -> dict[str, str]:
    leaves, tokens = [], []
    for side, (layout, listed) in enumerate(zip(layouts, places, strict=True)):
        index_of = {
            n.rpartition(".")[0]: at
            for at, link in enumerate(links)
            for n in (link.ours, link.theirs)[side]
        }
        parents = {holder for layer in layout.layers for holder in ["", *_holders(layer)]}
        run = [layer for way, layer, _ in listed if way == "enter" and layer not in parents]
        leaves.append(run)
        tokens.append([index_of.get(layer, layout.kinds[layer]) for layer in run])
    found: dict[str, str] = {}
    for tag, a, a_end, b, b_end in difflib.SequenceMatcher(
        None, tokens[0], tokens[1], autojunk=False
    ).get_opcodes():
        if tag == "equal" or a_end - a == b_end - b:
            for at, other in zip(range(a, a_end), range(b, b_end), strict=True):
                is_free = (
                    leaves[1][other] not in {*layers.values(), *found.values()}
                    and leaves[0][at] not in layers
                )
                if is_free and isinstance(tokens[0][at], str) and isinstance(tokens[1][other], str):
                    found.setdefault(leaves[0][at], leaves[1][other])
    return found


def _buffers(
    links: Sequence[Link], layers: dict[str, str], layouts: Sequence[Layout]
) -> list[Link]:
    """Pair the other tensors by their layers and names, or by a shape that only one of each has."""
    taken = {n for link in links for n in link.ours}, {n for link in links for n in link.theirs}
    ours, theirs = (
        {n: s for n, s in layout.shapes.items() if n not in used and n not in layout.parameters}
        for layout, used in zip(layouts, taken, strict=True)
    )
    holders = {
        a.rpartition(".")[0]: b.rpartition(".")[0]
        for link in links
        for a, b in zip(link.ours, link.theirs, strict=False)
    }
    twins: dict[str, str] = {}
    for name, shape in ours.items():
        layer, _, attribute = name.rpartition(".")
        prefix = (holders | layers).get(layer, layer)
        fitting = [n for n, s in theirs.items() if same_order(shape, s) and n not in twins.values()]
        beside = [n for n in fitting if n.rpartition(".")[0] == prefix and n not in ours]
        if (twin := f"{prefix}.{attribute}".lstrip(".")) in fitting:
            twins[name] = twin
        elif name not in layouts[0].tied:
            found = [n for n in beside or fitting if n not in ours and n not in layouts[1].tied]
            if found and (beside or len(found) == 1):
                twins[name] = found[0]
    return [Link((name,), (twin,)) for name, twin in twins.items()]
