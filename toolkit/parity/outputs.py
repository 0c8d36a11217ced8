"""Pairs the tensors that two models return."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..core.arrays import Tensors
from ..core.errors import some
from .tensors import Gap, measure_gap

Shapes = Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class OutputPairs:
    """Each tensor goes by its dotted path in what the model returned."""

    twins: dict[str, str]
    one_sided: tuple[list[str], list[str]]

    @property
    def untested(self) -> list[str]:
        return [
            f"what only the {role} returns: {some(paths)}"
            for role, paths in zip(("reference", "candidate"), self.one_sided, strict=True)
            if paths
        ]


def pair_outputs(ours: Shapes, theirs: Shapes) -> OutputPairs:
    """Pair by key. What has no key, or another on each side, pairs in its own order."""
    is_alike = ours.keys() == theirs.keys()
    twins = {p: p for p in ours if p in theirs and (is_alike or not p.replace(".", "").isdigit())}
    rest = [p for p in ours if p not in twins], [p for p in theirs if p not in twins]
    shapes = [tuple(ours[p]) for p in rest[0]], [tuple(theirs[p]) for p in rest[1]]
    # Beside shared keys, two others are two outputs, unless they lie under a shared one.
    if twins and all(
        _keys(paths).isdisjoint(_keys(other)) and not _keys(paths) & {"", "0"}
        for paths, other in (rest, rest[::-1])
    ):
        shapes = [], []
    elif not twins and shapes[0][:1] == shapes[1][:1] and len(rest[0]) != len(rest[1]):
        twins[rest[0].pop(0)] = rest[1].pop(0)  # the first is the main one
        shapes = shapes[0][1:], shapes[1][1:]
    if len(shapes[0]) == len(shapes[1]):
        blocks = [(0, 0, len(shapes[0]))]
    else:
        blocks = list(difflib.SequenceMatcher(None, *shapes, autojunk=False).get_matching_blocks())
    for first, second, size in blocks:
        twins.update(zip(rest[0][first : first + size], rest[1][second:], strict=False))
    if not twins and all(rest):
        twins[rest[0][0]] = rest[1][0]  # whose shapes then show as the fault
    taken = set(twins.values())
    one_sided = [p for p in ours if p not in twins], [p for p in theirs if p not in taken]
    return OutputPairs({path: twins[path] for path in ours if path in twins}, one_sided)


def _keys(paths: Sequence[str]) -> set[str]:
    return {path.partition(".")[0] for path in paths}


def paired_gaps(ours: Tensors, theirs: Tensors) -> tuple[dict[str, Gap], OutputPairs]:
    pairs = pair_outputs(*({p: a.shape for p, a in side.items()} for side in (ours, theirs)))
    gaps = {
        f"output {path}".strip(): measure_gap(ours[path], theirs[twin])
        for path, twin in pairs.twins.items()
    }
    return gaps or {"output": Gap(defect="only one side returns a tensor")}, pairs
