"""Holds what two backends did with one call against each other."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ...parity.tensors import measure_gap
from ...worker.wire import Array
from .calls import Case

Aspect = Literal[
    "refusal", "shape", "dtype", "values", "form", "state", "gradient", "defaults", "crash"
]
Seen = dict[str, Any]  # a worker's `observe`

# Relative errors, a hundred times and more what rounding gives one operator. OneFlow keeps
# constants in float32 even in float64, which costs Adam's update 1e-5.
TOLERANCES = {"float16": 2e-2, "float32": 1e-4, "float64": 2e-5}
FLOOR = 0.1  # smaller results are judged against this: the operands are near 1
_NOISE_FACTOR = 10  # times the reference's own error, where a call magnifies rounding
_STANDARD_ERRORS = 6  # between two samples' means or deviations
_MAX_SHOWN = 6


@dataclass(frozen=True)
class Finding:
    aspect: Aspect
    detail: str  # the reference's, "against" the candidate's


def findings_of(case: Case, ours: Seen, theirs: Seen, widened: Callable[[], Seen]) -> list[Finding]:
    """`widened` gives the reference's answer in float64. It is asked only if floats differ."""
    if "refused" in ours or "refused" in theirs:
        return list(_one_refuses("refused", "refusal", ours, theirs))
    if len(ours["outputs"]) != len(theirs["outputs"]):
        return [
            Finding("shape", f"{len(ours['outputs'])} outputs against {len(theirs['outputs'])}")
        ]
    judge = _Judge(TOLERANCES[case.call.dtype], widened)
    found = []
    for index, both in enumerate(zip(ours["outputs"], theirs["outputs"], strict=True)):
        label = f"output {index + 1}: " if ours["several"] else ""
        found += [Finding(a, label + text) for a, text in _outputs(case, judge, index, *both)]
    if case.compares != "values" or any(f.aspect in ("shape", "values") for f in found):
        return found  # whatever follows from other values is no news
    found += judge.named("state", "state", ours, theirs)
    if "gradients" in ours and "gradients" in theirs:  # a graph gives none
        if "backward_refused" in ours or "backward_refused" in theirs:
            return [*found, *_one_refuses("backward_refused", "gradient", ours, theirs)]
        found += judge.named("gradient", "gradients", ours, theirs)
    return found


def default_findings(ours: dict[str, Any], theirs: dict[str, Any]) -> list[Finding]:
    return [
        Finding("defaults", f"{name}: {value!r} against {theirs[name]!r}")
        for name, value in ours.items()
        if theirs.get(name, value) != value
    ]


def _one_refuses(key: str, aspect: Aspect, ours: Seen, theirs: Seen) -> Iterator[Finding]:
    if (key in ours) != (key in theirs):
        role, text = ("reference", ours[key]) if key in ours else ("candidate", theirs[key])
        yield Finding(aspect, f"only the {role} refuses: {text[:160]}")


def _outputs(
    case: Case, judge: "_Judge", index: int, ours: Seen, theirs: Seen
) -> Iterator[tuple[Aspect, str]]:
    if "text" in ours or "text" in theirs:
        texts = [side.get("text", "a tensor") for side in (ours, theirs)]
        if texts[0] != texts[1]:
            yield "form", f"{texts[0]} against {texts[1]}"
        return
    a, b = ours["values"], theirs["values"]
    if a.shape != b.shape:
        yield "shape", f"{a.shape} against {b.shape}"
    elif case.compares == "moments":
        limit = _STANDARD_ERRORS * a.std() * math.sqrt(2 / a.size)
        if not (abs(a.mean() - b.mean()) <= limit and abs(a.std() - b.std()) <= limit):
            yield "values", " against ".join(f"{x.mean():.3g} ± {x.std():.3g}" for x in (a, b))
    elif case.compares == "values" and (
        text := judge.difference(a, b, lambda seen: seen["outputs"][index]["values"])
    ):
        yield "values", text
    if ours["dtype"] != theirs["dtype"]:
        yield "dtype", f"{ours['dtype']} against {theirs['dtype']}"
    for name, value in ours.get("form", {}).items() if case.is_strict else ():
        if (other := theirs.get("form", {}).get(name)) != value:
            yield "form", f"{name}: {value} against {other}"


@dataclass(frozen=True)
class _Judge:
    tolerance: float
    widened: Callable[[], Seen]

    def named(self, aspect: Aspect, key: str, ours: Seen, theirs: Seen) -> Iterator[Finding]:
        for name in {**ours[key], **theirs[key]}:

            def pick(seen: Seen, name: str = name) -> Any:
                return seen[key].get(name)

            if text := self.difference(pick(ours), pick(theirs), pick):
                yield Finding(aspect, f"{name}: {text}")

    def difference(
        self, ours: Array | None, theirs: Array | None, pick: Callable[[Seen], Any]
    ) -> str | None:
        if ours is not None and theirs is not None and theirs.dtype.kind == "f":
            ours = ours.astype(np.float64)  # a dtype is a finding of its own
        gap = measure_gap(ours, theirs)
        if gap.error(FLOOR) <= self.tolerance:
            return None
        if ours is None or theirs is None or ours.shape != theirs.shape:
            return gap.defect
        if not gap.defect and "outputs" in (exact := self.widened()):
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
