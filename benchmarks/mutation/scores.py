"""Scores the detectors' answers against the independent check."""

from collections.abc import Sequence
from dataclasses import dataclass

from mutation.detectors import Answer
from mutation.oracle import Finding
from mutation.port import Port

MIN_CAUGHT, MIN_BLAMED = 0.98, 0.95  # both are shares of the differing mutants


@dataclass(frozen=True)
class Outcome:
    port: Port
    finding: Finding
    assert_close: Answer | None = None  # None where it was not asked
    samerun: Answer | None = None


@dataclass(frozen=True)
class Score:
    differing: int
    caught: int
    blamed: int
    rewrites: int
    failed: int

    @property
    def meets_targets(self) -> bool:
        return (
            self.caught >= MIN_CAUGHT * self.differing
            and self.blamed >= MIN_BLAMED * self.differing
            and not self.failed
        )


def status(port: Port, finding: Finding) -> str:
    """Say what a port is. Only `differs` and `harmless` are scored."""
    if port.harmless:
        return "harmless" if finding.runs and finding.place is None else "invalid"
    if not finding.runs:
        return "dropped"
    return "equal" if finding.place is None else "differs"


def mistake(port: Port, answer: Answer) -> str | None:
    """Name what is wrong with an answer about a scored port."""
    if answer.verdict == "exception":
        return "exception"
    if port.harmless:
        return None if answer.verdict == "match" else "failed rewrite"
    if answer.verdict != "mismatch":
        return "miss"
    return None if answer.layers == {port.layer} or port.layer in answer.fused else "wrong blame"


def score(answers: Sequence[tuple[Port, Answer]]) -> Score:
    mutants = [mistake(port, answer) for port, answer in answers if not port.harmless]
    rewrites = [mistake(port, answer) for port, answer in answers if port.harmless]
    blamed = mutants.count(None)
    return Score(
        differing=len(mutants),
        caught=blamed + mutants.count("wrong blame"),
        blamed=blamed,
        rewrites=len(rewrites),
        failed=len(rewrites) - rewrites.count(None),
    )


def score_samerun(outcomes: Sequence[Outcome]) -> Score:
    return score([(each.port, each.samerun) for each in outcomes if each.samerun])


def score_assert_close(outcomes: Sequence[Outcome]) -> Score:
    return score([(each.port, each.assert_close) for each in outcomes if each.assert_close])
