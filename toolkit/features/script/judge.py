"""Gives two recorded runs of a script their verdict, and a divergence its cause."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from ...core.errors import some
from ...runs.rerun.values import Difference
from .causes import REMEDIES
from .lab import ScriptLab
from .parting import Parting, differing_files, parting_of
from .recording import Recording
from .result import Cause, Curve, Divergence, Judgement
from .resume import Resume, find_resume
from .search import CauseSearch
from .start import Start
from .trials import Trials

_PLOTTED_POINTS = 500


def judge(
    first: Recording, second: Recording, may_resume: bool = False
) -> tuple[Judgement, Parting | None]:
    """Judge by the recordings alone. The parting is returned if its cause can be searched for."""
    notes = tuple(dict.fromkeys(note for run in (first, second) for note in caveats(run)))
    for whole, resumed in ((first, second), (second, first)) if may_resume else ():
        if resume := find_resume(whole, resumed):
            curves = curve(whole), curve(resumed, whole.steps, resume.step)
            return replace(_of_resume(resume), notes=notes, curves=curves), None
    longest = max(first.steps, second.steps)
    found = Judgement(notes=notes, curves=(curve(first, longest), curve(second, longest)))
    if parting := parting_of(first, second):
        has_ranks = any(rank for _, rank in first.processes)
        divergence = Divergence(
            step=parting.step,
            phase=parting.phase,
            what=parting.what,
            rank=parting.place[1] if has_ranks else None,
        )
        return replace(
            found, verdict="diverged", reason=_where(parting), divergence=divergence
        ), parting
    return _of_agreement(first, second, found), None


def explained(
    judgement: Judgement,
    lab: ScriptLab,
    runs: tuple[Recording, Recording],
    starts: tuple[Start, Start],
    parting: Parting,
    changes: Sequence[Difference],
    budget_s: float,
) -> Judgement:
    """Return the judgement with what extra runs show of its cause."""
    search = CauseSearch(Trials(lab, *runs, budget_s), runs, starts, parting, changes)
    causes, divergence = search.causes(), judgement.divergence
    assert divergence is not None
    if causes:
        # With other seeds it may act in another step, but the recorded runs parted in this one.
        phase = causes[0].phase if causes[0].step == parting.step else parting.phase
        first = replace(causes[0], step=parting.step, phase=phase)
        divergence = replace(divergence, **vars(first), further=tuple(causes[1:]))
    return replace(judgement, divergence=divergence, notes=(*judgement.notes, *search.notes))


def caveats(run: Recording) -> Iterator[str]:
    """Yield what was not seen of a run."""
    if not run.facts.watched:
        yield (
            "no Python process was watched. That takes Python 3.9 or newer, without -E, -I or -S, "
            "and with the PYTHONPATH that samerun sets kept or extended"
        )
    elif not run.processes:
        yield "no PyTorch optimizer took a step, so only the exit code and the files count"
    if run.facts.compiled:
        yield "torch.compile was used, so steps are seen, but no operators"
    if run.facts.faults:
        yield f"the watcher failed in places, and the script went on: {some(run.facts.faults)}"


def curve(run: Recording, steps: int = 0, offset: int = 0, of_rate: bool = False) -> Curve:
    """Return the first optimizer's losses, thinned as for a run of `steps`."""
    if not run.leaders:
        return ()
    stride = math.ceil(max(steps, run.steps) / _PLOTTED_POINTS)
    rows = (row for row in run.leaders[-1].rows() if row.get("optimizer") == 0)
    values = (
        (r["step"] + offset, r.get("rates", [None])[0] if of_rate else r.get("loss")) for r in rows
    )
    thinned = islice(values, -offset % stride, None, stride)
    return tuple((step, value) for step, value in thinned if value is not None)


def _where(parting: Parting) -> str:
    return parting.what if parting.step is None else f"at step {parting.step:,}, {parting.what}"


def _of_agreement(first: Recording, second: Recording, found: Judgement) -> Judgement:
    runs, files = (first, second), differing_files(first, second)
    if not first.processes:
        both = [o for n, o in first.facts.outputs.items() if o.sha256 and n in second.facts.outputs]
        if not (both or first.facts.watched):
            return replace(found, reason="nothing was seen of the runs but their equal exit codes")
        if not both and (code := first.facts.returncode):
            return replace(found, reason=f"both runs failed with exit code {code}, and did nothing")
        written = f"so are the written files: {len(both):,}" if both else "it wrote no file"
        return replace(found, verdict="identical", reason=f"the exit code is equal, and {written}")
    if files:
        note = f"written files differ, though the training does not: {some(files)}"
        found = replace(found, notes=(*found.notes, note))
    processes = [process for run in runs for process in run.processes.values()]
    if not all("weights" in process.last for process in processes):
        return replace(found, reason="no step differs, but the last weights were not digested")
    if len({process.algorithm for process in processes}) > 1:
        reason = "the losses are equal, but only one run had xxhash, so no digest can be compared"
        return replace(found, verdict="close", reason=reason)
    reason = f"losses, gradients and weights are equal to the last bit, in {first.steps:,} steps"
    return replace(found, verdict="identical", reason=reason)


def _of_resume(resume: Resume) -> Judgement:
    begins = f"one run resumes the other at step {resume.step:,}"
    if not (parting := resume.parting):
        if not resume.shared_steps:
            return Judgement(
                reason=f"{begins}, where that ends: no step is in both", resumed_at=resume.step
            )
        reason = f"{begins}, and the {resume.shared_steps:,} steps that both took are equal"
        return Judgement(verdict="identical", reason=reason, resumed_at=resume.step)
    causes = [
        Cause(
            step=parting.step, phase=parting.phase, cause=name, evidence=text, remedy=REMEDIES[name]
        )
        for name, text in resume.lost.items()
    ] or [Cause(step=parting.step, phase=parting.phase)]
    divergence = Divergence(**vars(causes[0]), what=parting.what, further=tuple(causes[1:]))
    reason = f"{begins}; {_where(parting)}"
    return Judgement(
        verdict="diverged", reason=reason, divergence=divergence, resumed_at=resume.step
    )
