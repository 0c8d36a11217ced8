"""Holds two results against each other, value by value, as their recipe has declared."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ...core.job import Repeats

RerunVerdict = Literal["identical", "close", "diverged"]
Key = tuple[str | int, ...]

# What every result.json has besides its findings. A changed config is a cause, not an effect.
_ENVELOPE = ("schema_version", "run_id", "samerun_version", "error", "config")


@dataclass(frozen=True)
class Difference:
    """A value that came out differently, or something that changed and may be why.

    `kind` is `value`, `rounding` or `time` for the first, and `code`, `config`, `packages`,
    `hardware` or `data` for the second.
    """

    kind: str
    name: str
    before: Any
    after: Any
    step: int | None = None
    patch: str | None = None  # a unified diff


def value_differences(
    before: Mapping[str, Any], after: Mapping[str, Any], repeats: Repeats
) -> list[Difference]:
    """Return those that count first, each kind in the order of the steps."""
    found = []
    for key, step, ours, theirs in _unequal(before, after, (), None, repeats):
        name = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in key).lstrip(".")
        if _covered(key, repeats.times):
            kind = "time"
        elif _covered(key, repeats.rounding) or _near(ours, theirs, repeats.tolerance):
            kind = "rounding"
        else:
            kind = "value"
        found.append(Difference(kind, name, ours, theirs, step))
    order = ["value", "rounding", "time"]
    return sorted(found, key=lambda d: (order.index(d.kind), _lateness(d)))


def verdict_of(differences: Sequence[Difference]) -> RerunVerdict:
    kinds = {difference.kind for difference in differences}
    return "diverged" if "value" in kinds else "close" if "rounding" in kinds else "identical"


def _lateness(difference: Difference) -> tuple[bool, float]:
    """Numbers that both runs have come first: they show where the runs parted."""
    is_number = all(isinstance(value, float) for value in (difference.before, difference.after))
    return not is_number, math.inf if difference.step is None else difference.step


def _unequal(
    ours: Any, theirs: Any, key: Key, step: int | None, repeats: Repeats
) -> Iterator[tuple[Key, int | None, Any, Any]]:
    if ours == theirs or _covered(key, (*_ENVELOPE, *repeats.context)):
        return
    timed = _covered(key, repeats.times)
    if isinstance(ours, dict) and isinstance(theirs, dict):
        if timed and (a := ours.get("interval")) and (b := theirs.get("interval")):
            if a[1] < b[0] or b[1] < a[0]:
                yield (*key, "interval"), None, a, b
            return
        step = ours["step"] if isinstance(ours.get("step"), int) else step
        # A key that only one has was added by a later release.
        for name in (name for name in ours if name in theirs):
            yield from _unequal(ours[name], theirs[name], (*key, name), step, repeats)
    elif isinstance(ours, list) and isinstance(theirs, list):
        for index, both in enumerate(zip(ours, theirs, strict=False)):
            yield from _unequal(*both, (*key, index), step, repeats)
        if len(ours) != len(theirs) and not timed:
            yield key, step, f"{len(ours)} items", f"{len(theirs)} items"
    elif not timed:
        yield key, step, _brief(ours), _brief(theirs)


def _brief(value: Any) -> Any:
    return "present" if isinstance(value, (dict, list)) else value


def _covered(key: Key, patterns: Sequence[str]) -> bool:
    split = (pattern.split(".") for pattern in patterns)
    return any(
        len(parts) <= len(key) and all(p in ("*", k) for p, k in zip(parts, key, strict=False))
        for parts in split
    )


def _near(ours: Any, theirs: Any, tolerance: float) -> bool:
    both_floats = isinstance(ours, float) and isinstance(theirs, float)
    return both_floats and math.isclose(ours, theirs, rel_tol=tolerance)
