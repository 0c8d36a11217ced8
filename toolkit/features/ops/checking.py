"""Runs one case on both sides, and gives it its parity."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Literal

from ...backends.registry import ROLES
from .bench import Benches, Crash
from .calls import Case
from .findings import OpFinding, default_findings, findings_of
from .scripts import call_text, script
from .worker import OpBench, SeenCall

# Both sides refuse a call: `refused` if it was made to probe their errors, and else `untested`.
OpParity = Literal["match", "mismatch", "crash", "unsupported", "refused", "untested"]

_NUMERIC = ("values", "gradient", "state")  # findings whose words differ from case to case


@dataclass(frozen=True)
class CaseResult:
    op: str
    case: str
    parity: OpParity
    group: str  # ordinary or edge
    suite: str
    api: str  # the operator's path under the framework's module
    call: str
    findings: tuple[OpFinding, ...] = ()
    note: str | None = None  # why it is unsupported, or how both sides refused it
    reference_refused: bool = False
    inherited: bool = False  # the operator's tiny case already shows the like of each finding
    script: str | None = None
    # Of each phase that both sides ran: the bytes that it must read and write.
    traffic: dict[str, int] = field(default_factory=dict, repr=False)

    @property
    def is_compared(self) -> bool:
        return self.parity in ("match", "mismatch", "crash")

    @property
    def passes(self) -> bool:
        return self.parity in ("match", "refused")


def check_operator(
    sides: Benches, cases: Sequence[Case], seed: int, device: str
) -> Iterator[tuple[Case, CaseResult]]:
    """Check one operator's cases. If a side lacks it, the first says so for all."""
    known: set[object] = set()
    has_run = False  # until an ordinary call has, a refusal of its variants may have any cause
    for index, case in enumerate(cases):
        if (result := check_case(sides, case, seed, device)) is None:
            continue
        has_run |= result.group == "ordinary" and case.compares != "defaults"
        is_users = case.suite == "spec" and case.group == "ordinary"
        if result.parity == "refused" and (is_users or not has_run):
            result = replace(result, parity="untested", group=case.group)
        kinds: set[object] = {f.aspect if f.aspect in _NUMERIC else f for f in result.findings}
        yield case, replace(result, inherited=bool(kinds) and kinds <= known)
        known = known if index else kinds
        if result.parity == "unsupported" and not index:
            return


def check_case(sides: Benches, case: Case, seed: int, device: str) -> CaseResult | None:
    """Return None where there is nothing to compare: a side's defaults cannot be read."""
    call = case.call
    text = call.path if case.compares == "defaults" else call_text(call)
    result = CaseResult(case.op, case.name, "match", case.group, case.suite, call.path, text)
    seen: list[SeenCall] = []
    try:
        if case.compares == "defaults":
            ours, theirs = (sides.ask(side, OpBench.defaults, call.path) for side in (0, 1))
            if not ours.keys() & theirs.keys():
                return None
            found = default_findings(ours, theirs)
        else:
            for side, role in enumerate(ROLES):
                seen.append(sides.observe(side, call.for_worker(), seed))
                if seen[-1].absent:
                    return replace(
                        result, parity="unsupported", note=f"the {role} {seen[-1].absent}"
                    )
                if seen[0].refused:  # a bad call is an edge, whoever wrote it
                    result = replace(result, reference_refused=True, group="edge")
            widened = cache(lambda: sides.observe(0, call.for_worker(True), seed))
            found = findings_of(case, seen[0], seen[1], widened)
            result = _with_course(result, case, *seen)
            if case.may_corrupt and bool(seen[0].refused) != bool(seen[1].refused):
                sides.discard(1 if seen[0].refused else 0)
    except Crash as crash:
        found = [OpFinding("crash", str(crash))]
    if not found:
        return result
    aspects = {finding.aspect for finding in found}
    if "crash" in aspects and seen and seen[0].gradients:
        aspects.add("gradient")  # it may have happened in either pass
    several = bool(seen and seen[0].several)
    return replace(
        result,
        parity="crash" if "crash" in aspects else "mismatch",
        findings=tuple(found),
        script=script(call, aspects, device, several),
    )


def _with_course(result: CaseResult, case: Case, ours: SeenCall, theirs: SeenCall) -> CaseResult:
    """Note how far both sides got."""
    if ours.refused and theirs.refused:
        return replace(result, parity="refused", note=f"both refuse it: {ours.refused[:160]}")
    if ours.refused or theirs.refused or not case.is_timed:
        return result
    weights = [value for name, value in ours.state.items() if not name.startswith("input")]
    read = sum(array.nbytes for array in (*weights, *(o.array() for o in case.call.operands)))
    written = sum(output.values.nbytes for output in ours.outputs if output.values is not None)
    traffic = {"forward": read + written}
    if ours.gradients and theirs.gradients:
        traffic["backward"] = read + written + sum(g.nbytes for g in ours.gradients.values())
    return replace(result, traffic=traffic)
