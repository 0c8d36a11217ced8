"""Did two runs come out the same, and if not, what changed? For `diff` and `reproduce`."""

from dataclasses import dataclass, fields
from typing import ClassVar

from ...core.repeats import Repeats
from ...features.compare.result import CompareResult
from ...tracking.stored import StoredRun
from .causes import changes
from .values import Difference, RerunVerdict, value_differences, verdict_of


@dataclass(frozen=True)
class Explanation:
    """`verdict` is None until there is a second run to judge."""

    before_run_id: str
    after_run_id: str | None = None
    verdict: RerunVerdict | None = None
    differences: tuple[Difference, ...] = ()
    notes: tuple[str, ...] = ()

    repeats: ClassVar = Repeats(context=("after_run_id", "differences", "notes"))


def explain(before: StoredRun, after: StoredRun) -> Explanation:
    values = value_differences(before.result, after.result, _declared(before, after))
    notes = [
        f"run {run.id} has no provenance, so its code, packages, hardware and data are unknown"
        for run in (before, after)
        if not run.provenance
    ]
    found = (*values, *changes(before, after))
    return Explanation(before.id, after.id, verdict_of(values), found, tuple(notes))


def _declared(before: StoredRun, after: StoredRun) -> Repeats:
    """Take the second run's declaration, which knows the keys of any release before it."""
    if not (stored := after.provenance.get("repeats") or before.provenance.get("repeats")):
        return CompareResult.repeats  # the only recipe whose runs may lack one
    known = {field.name: stored[field.name] for field in fields(Repeats) if field.name in stored}
    return Repeats(**known)
