"""Did two runs come out the same, and if not, what changed? For `diff` and `reproduce`."""

from dataclasses import dataclass, fields
from typing import ClassVar

from ...core.job import Repeats
from ...provenance.gaps import unknowns
from ...tracking.stored import StoredRun
from .causes import changes
from .values import Difference, RerunVerdict, value_differences, verdict_of

_NEVER_RECORDED = (
    "never recorded: what native code or another program reads, the listings of folders, caches "
    "such as ~/.cache, the network, and most environment variables"
)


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
    causes, verdict = changes(before, after), verdict_of(values)
    notes = unrecorded_notes(before, after)
    if verdict != "identical" and not causes:
        notes.append(_NEVER_RECORDED)
    return Explanation(before.id, after.id, verdict, (*values, *causes), tuple(notes))


def unrecorded_notes(before: StoredRun, after: StoredRun) -> list[str]:
    """Say what may have changed between the runs without `changes` knowing."""
    runs = before, after
    notes = [
        f"run {run.id} has no provenance, so its code, packages, hardware and data are unknown"
        for run in runs
        if not run.provenance
    ]
    known = [unknowns(run.provenance, run.source) if run.provenance else [] for run in runs]
    for unknown in dict.fromkeys([*known[0], *known[1]]):
        which = [run.id[:8] for run, own in zip(runs, known, strict=True) if unknown in own]
        notes.append(f"not recorded{f' of run {which[0]}' if len(which) == 1 else ''}: {unknown}")
    return notes


def _declared(before: StoredRun, after: StoredRun) -> Repeats | None:
    """Take the second run's declaration, which knows the keys of any release before it."""
    if not (stored := after.provenance.get("repeats") or before.provenance.get("repeats")):
        return None
    known = {field.name: stored[field.name] for field in fields(Repeats) if field.name in stored}
    return Repeats(**known)
