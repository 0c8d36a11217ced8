"""Holds what two backends did with one call against each other."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ...core.arrays import Array, Tensors
from ...parity.tensors import measure_gap
from .calls import Case
from .worker import SeenCall, SeenOutput

Aspect = Literal[
    "refusal", "shape", "dtype", "values", "form", "state", "gradient", "defaults", "crash"
]

# Relative errors, a hundred times and more what rounding gives one operator. OneFlow keeps
# constants in float32 even in float64, which costs Adam's update 1e-5.
TOLERANCES = {"float16": 2e-2, "float32": 1e-4, "float64": 2e-5}
FLOOR = 0.1  # smaller results are judged against this: the operands are near 1
_NOISE_FACTOR = 10  # times the reference's own error, where a call magnifies rounding
_STANDARD_ERRORS = 6  # between two samples' means or deviations
_MAX_SHOWN = 6


@dataclass(frozen=True)
class OpFinding:
    aspect: Aspect
    detail: str  # the reference's, "against" the candidate's


def findings_of(
    case: Case, ours: SeenCall, theirs: SeenCall, widened: Callable[[], SeenCall]
) -> list[OpFinding]:
    """`widened` gives the reference's answer in float64. It is asked only if floats differ."""
    if ours.refused or theirs.refused:
        return list(_one_refuses("refusal", ours.refused, theirs.refused))
    if len(ours.outputs) != len(theirs.outputs):
        return [OpFinding("shape", f"{len(ours.outputs)} outputs against {len(theirs.outputs)}")]
    judge = _Judge(TOLERANCES[case.call.dtype], widened)
    found = []
    for index, both in enumerate(zip(ours.outputs, theirs.outputs, strict=True)):
        label = f"output {index + 1}: " if ours.several else ""
        found += [OpFinding(a, label + text) for a, text in _outputs(case, judge, index, *both)]
    if case.compares != "values" or any(f.aspect in ("shape", "values") for f in found):
        return found  # whatever follows from other values is no news
    found += judge.named("state", lambda seen: seen.state, ours, theirs)
    if ours.gradients is not None and theirs.gradients is not None:  # a graph gives none
        if any(refusals := (ours.backward_refused, theirs.backward_refused)):
            return [*found, *_one_refuses("gradient", *refusals)]
        found += judge.named("gradient", lambda seen: seen.gradients or {}, ours, theirs)
    return found


def default_findings(ours: dict[str, Any], theirs: dict[str, Any]) -> list[OpFinding]:
    return [
        OpFinding("defaults", f"{name}: {value!r} against {theirs[name]!r}")
        for name, value in ours.items()
        if theirs.get(name, value) != value
    ]


def _one_refuses(aspect: Aspect, ours: str | None, theirs: str | None) -> Iterator[OpFinding]:
    if not (ours and theirs):
        role = "reference" if ours else "candidate"
        yield OpFinding(aspect, f"only the {role} refuses: {ours or theirs:.160}")


def _outputs(
    case: Case, judge: "_Judge", index: int, ours: SeenOutput, theirs: SeenOutput
) -> Iterator[tuple[Aspect, str]]:
    if (a := ours.values) is None or (b := theirs.values) is None:
        if ours.text != theirs.text:
            yield "form", f"{ours.text} against {theirs.text}"
        return
    if a.shape != b.shape:
        yield "shape", f"{a.shape} against {b.shape}"
    elif case.compares == "moments":
        limit = _STANDARD_ERRORS * a.std() * math.sqrt(2 / a.size)
        if not (abs(a.mean() - b.mean()) <= limit and abs(a.std() - b.std()) <= limit):
            yield "values", " against ".join(f"{x.mean():.3g} ± {x.std():.3g}" for x in (a, b))
    elif case.compares == "values" and (
        text := judge.difference(a, b, lambda seen: seen.outputs[index].values)
    ):
        yield "values", text
    if ours.dtype != theirs.dtype:
        yield "dtype", f"{ours.dtype} against {theirs.dtype}"
    for name, value in ours.form.items() if case.is_strict else ():
        if (other := theirs.form.get(name)) != value:
            yield "form", f"{name}: {value} against {other}"


@dataclass(frozen=True)
class _Judge:
    tolerance: float
    widened: Callable[[], SeenCall]

    def named(
        self, aspect: Aspect, group: Callable[[SeenCall], Tensors], ours: SeenCall, theirs: SeenCall
    ) -> Iterator[OpFinding]:
        for name in group(ours) | group(theirs):

            def pick(seen: SeenCall, name: str = name) -> Any:
                return group(seen).get(name)

            if text := self.difference(pick(ours), pick(theirs), pick):
                yield OpFinding(aspect, f"{name}: {text}")

    def difference(
        self, ours: Array | None, theirs: Array | None, pick: Callable[[SeenCall], Any]
    ) -> str | None:
        if ours is not None and theirs is not None and theirs.dtype.kind == "f":
            ours = ours.astype(np.float64)  # a dtype is a finding of its own
        gap = measure_gap(ours, theirs)
        if gap.error(FLOOR) <= self.tolerance:
            return None
        if ours is None or theirs is None or ours.shape != theirs.shape:
            return gap.defect
        if not gap.defect and (exact := self.widened()).outputs:
            own, other = (measure_gap(pick(exact), side).error(FLOOR) for side in (ours, theirs))
            if other <= _NOISE_FACTOR * own < 1:
                return None
        return _shown(ours, theirs)


def _shown(ours: Array, theirs: Array) -> str:
    """Show a few values whole, and of many the one that is furthest off."""
    a, b = (side.astype(np.float64).ravel() for side in (ours, theirs))
    if a.size <= _MAX_SHOWN:
        return " against ".join(", ".join(f"{value:.6g}" for value in side) for side in (a, b))
    with np.errstate(all="ignore"):
        is_equal = (a == b) | (np.isnan(a) & np.isnan(b))
        worst = int(np.where(is_equal, 0, np.nan_to_num(abs(a - b), nan=np.inf)).argmax())
    place = ", ".join(map(str, np.unravel_index(worst, ours.shape)))
    return f"at [{place}], {a[worst]:.6g} against {b[worst]:.6g}"
