"""Did two runs come out the same, and if not, what changed? For `diff` and `reproduce`."""

from dataclasses import dataclass, fields
from typing import ClassVar

from ...core.job import Repeats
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


def explain(before: StoredRun, after: StoredRun, undeclared: Repeats | None = None) -> Explanation:
    """`undeclared` serves two runs without provenance, which say nothing of what must repeat."""
    repeats = _declared(before, after) or undeclared or Repeats()
    values = value_differences(before.result, after.result, repeats)
    notes = [
        f"run {run.id} has no provenance, so its code, packages, hardware and data are unknown"
        for run in (before, after)
        if not run.provenance
    ]
    found = (*values, *changes(before, after))
    return Explanation(before.id, after.id, verdict_of(values), found, tuple(notes))


def _declared(before: StoredRun, after: StoredRun) -> Repeats | None:
    """Take the second run's declaration, which knows the keys of any release before it."""
    if not (stored := after.provenance.get("repeats") or before.provenance.get("repeats")):
        return None
    known = {field.name: stored[field.name] for field in fields(Repeats) if field.name in stored}
    return Repeats(**known)
