"""Buffers that are part of the code, such as a mask or a table, are compared and never copied."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...core.arrays import Array, Tensors
from ...core.errors import some
from ...worker.protocols import Scene
from ..lab import Lab, seen_of
from ..pair import Pair
from ..replay import owner
from ..tensors import measure_gap
from ..verdict import Fault, Stage, amount_text
from .finding import Finding

_FLOAT32_STEP = 2.0**-23
_MIN_RANDOM_VALUES = 8


@dataclass(frozen=True)
class Constants:
    shared: Tensors  # unsaved tensors of the reference's that the candidate gets too
    differing: dict[str, tuple[Array, Array]]
    count: int  # that were compared
    caveats: list[str]


def linked_buffers(pair: Pair) -> list[str]:
    """Return the tensors that may be constants: all but weights and running statistics."""
    names = [*pair.buffers, *pair.layout.loose]
    return [n for n in names if n in pair.translation.link_of and n not in pair.layout.statistics]


def sort_buffers(
    pair: Pair,
    built: Sequence[Tensors],
    scene: Scene,
    loaded: Collection[str],
    seeded: Callable[[], Collection[str] | None],
) -> Constants:
    """`built` holds each side's buffers as they were built, by its own names.

    `seeded` returns those that another seed changes, if the models can be built again.
    """
    names = [name for name in linked_buffers(pair) if name not in loaded]
    ours, theirs = built[0], pair.translation.outward(built[1], names)
    differing = {n: (ours[n], theirs[n]) for n in names if not _are_equal(ours[n], theirs[n])}
    caveats, copied = [], set(names) - differing.keys()
    if differing:
        pair.inspected[0].run(scene)
        before, after = (pair.reference.read(kind, list(differing)) for kind in ("state", "left"))
        trained = {name for name in after if not np.array_equal(before[name], after[name])}
        waiting = [
            n for n, both in differing.items() if n in pair.shapes and _is_placeholder(*both)
        ]
        if (random := seeded()) is None:
            random = [name for name, both in differing.items() if _look_drawn(*both)]
            caveats += (
                [f"{some(random)} differ as two random draws do, and were copied"] if random else []
            )
        if waiting := [name for name in waiting if name not in {*trained, *random}]:
            caveats.append(
                f"{some(waiting)}: all zeros or ones on one side, as if unloaded, so copied"
            )
        copied |= {*trained, *waiting, *random} & differing.keys()
    shared = {name: ours[name] for name in copied if name in pair.layout.loose}
    kept = {name: both for name, both in differing.items() if name not in copied}
    return Constants(shared, kept, len(names), caveats)


def _are_equal(ours: Array, theirs: Array) -> bool:
    """A float32 table of angles is off by a rounding of its largest, which is about its length."""
    if ours.dtype.kind != theirs.dtype.kind:
        return False
    tolerance = _FLOAT32_STEP * max(16, 2 * max(ours.shape, default=1) if ours.ndim > 1 else 0)
    gap = measure_gap(ours, theirs)
    if not 128 * _FLOAT32_STEP < gap.error() <= tolerance:
        return gap.error() <= tolerance
    # Near position 0 the angles are small, and so is their rounding. That is an end or the middle.
    errors = np.moveaxis(np.abs(ours - theirs), int(np.argmax(ours.shape)), 0)
    middle = len(errors) // 2
    least = min(part.max() for part in (errors[:8], errors[-8:], errors[middle - 4 : middle + 4]))
    return bool(least <= 128 * _FLOAT32_STEP * gap.reference_largest)


def _is_placeholder(ours: Array, theirs: Array) -> bool:
    """Against a mask, though, all ones is a mask that was forgotten."""
    for blank, other in ((theirs, ours), (ours, theirs)):
        if not blank.any() or (blank == 1).all():
            return not (other.size > 2 and len(np.unique(other)) == 2)
    return False


def _look_drawn(ours: Array, theirs: Array) -> bool:
    """A table has order, and resembles its faulty twin. Two draws have one spread, and no more."""
    a, b = (side.real.astype(float).ravel() for side in (ours, theirs))
    if a.size < _MIN_RANDOM_VALUES or min(len(np.unique(x)) for x in (a, b)) < 0.9 * min(
        a.size, 1000
    ):
        return False
    chance = min(4 / math.sqrt(a.size), 0.8)
    rows = a.reshape(-1, ours.shape[-1])
    pairs = [
        (a, b),
        (a[1:], a[:-1]),
        *([(rows[1:].ravel(), rows[:-1].ravel())] if len(rows) > 2 else []),
    ]
    unrelated = all(abs(np.corrcoef(*both)[0, 1]) < chance for both in pairs)
    return unrelated and abs(math.log(a.std() / b.std())) < 2 * chance


def judge_constants(lab: Lab, constants: Constants) -> tuple[Finding, list[str]]:
    """Try the reference's value in the candidate. If that makes it worse, the two mean the same.

    Also return the constants that are faults.
    """
    pair, finding, wrong = lab.pair, Finding(caveats=list(constants.caveats)), list[str]()
    if not pair.is_synced:  # nothing is copied, so the outputs show every buffer
        return finding, wrong
    whole = replace(pair, apart=()).translation
    ours = lab.run(0, lab.usual) if constants.differing else None
    own = seen_of(ours, lab.run(1, lab.usual)).error if ours else 0
    groups: dict[str, list[str]] = {}
    for name in constants.differing:
        groups.setdefault(name.rpartition(".")[2], []).append(name)
    for attribute, names in groups.items():
        assert ours is not None
        reference, candidate = (
            whole.inward({n: constants.differing[n][side] for n in names}) for side in (0, 1)
        )
        lab.pair.candidate.write_state(reference)
        swapped = seen_of(ours, lab.run(1, lab.usual)).error
        lab.pair.candidate.write_state(candidate)
        is_renamed = any(twin.rpartition(".")[2] != attribute for twin in candidate)
        kinds = {side.dtype.kind for side in constants.differing[names[0]]}
        if swapped > max(2 * own, lab.rule.tolerance) or (
            (is_renamed or len(kinds) > 1) and not swapped < own / 2
        ):
            finding.caveats.append(
                f"each side kept its own {some(names)}, which it holds in another form"
            )
            continue
        wrong += names
        finding.faults += [
            _fault(lab, name, constants, swapped <= lab.rule.tolerance < own) for name in names
        ]
    reason = f"{constants.count} buffers and tables agree" if constants.count else "there are none"
    finding.stage = Stage("constants", "match", reason)
    if wrong:
        finding.stage = Stage("constants", "mismatch", f"these differ: {some(wrong)}")
    return finding, wrong


def _fault(lab: Lab, name: str, constants: Constants, cured: bool) -> Fault:
    holder = name.rpartition(".")[0]
    layer, gap = owner(holder, lab.pair.pairing.layers), measure_gap(*constants.differing[name])
    own, amount = name.removeprefix(f"{layer}."), amount_text(gap.error(), gap.defect)
    cause = f"its constant {own} differs: {amount}"
    twin = replace(lab.pair, apart=()).translation.own_names([name])[0].rpartition(".")[2]
    source = lab.pair.inspected[1].source_of(layer, twin)
    return Fault(layer, "buffers", cause, 0, gap.error(), cured=cured or None, source=source)
