"""Narrows a line of commits down to the one that brings a change. It knows nothing of models."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

from ...provenance.revisions import Commit
from .result import CommitTrial, Purpose


class Test(Protocol):
    def __call__(
        self,
        against: Commit,
        commit: Commit,
        purpose: Purpose,
        attempt: int,
        ends: CommitTrial | None,
    ) -> CommitTrial:
        """`ends` is the trial of the last commit against the first."""


@dataclass(frozen=True)
class Conclusion:
    """No suspect means no culprit. Then `evidence` is the trial that failed to show a change."""

    evidence: CommitTrial
    suspects: tuple[Commit, ...] = ()
    merged_by: Commit | None = None


def find_change(
    path: Sequence[Commit],
    test: Test,
    branch_of: Callable[[Commit, Commit], Sequence[Commit]],
    attempts: int,
) -> Conclusion:
    """One wrong turn leads to an innocent commit, so only a retest makes a culprit."""
    ends = retest = test(path[0], path[-1], "ends", 0, None)
    for attempt in range(attempts if ends.state == "bad" else 0):
        middle = partial(test, path[0], purpose="search", attempt=attempt, ends=ends)
        good, bad = _narrow(path, middle)
        retest = test(path[good], path[bad], "retest", attempt, ends)
        if retest.state == "bad":
            found = Conclusion(retest, tuple(path[good + 1 : bad + 1]))
            if bad == good + 1 and (branch := branch_of(path[bad], path[good])):
                inner = find_change(branch, test, branch_of, attempts)
                return replace(inner, merged_by=path[bad]) if inner.suspects else found
            return found
    return Conclusion(retest)


def _narrow(path: Sequence[Commit], test: Callable[[Commit], CommitTrial]) -> tuple[int, int]:
    """Return a good and a bad place, with only skipped commits between them."""
    good, bad, skipped = 0, len(path) - 1, set()
    while untested := [at for at in range(good + 1, bad) if at not in skipped]:
        at = untested[len(untested) // 2]
        if (state := test(path[at]).state) == "skipped":
            skipped.add(at)
        else:
            good, bad = (good, at) if state == "bad" else (at, bad)
    return good, bad
