"""Prints the benchmark's tables, and a line for each port that needs attention."""

from collections import Counter
from collections.abc import Sequence

import torch

from mutation.oracle import CASTING_THRESHOLD, PLACES, THRESHOLDS
from mutation.scores import Outcome, Score, mistake, score_assert_close, score_samerun, status

COLUMNS = ("differing", "equal", "rewrites", *("caught", "blamed", "failed") * 2)


def print_ports(outcomes: Sequence[Outcome]) -> None:
    for outcome in outcomes:
        port, finding = outcome.port, outcome.finding
        notes = [status(port, finding) + (f" in {finding.place}" if finding.place else "")]
        if finding.error is not None:
            notes.append(f"error {finding.error:.1e}")
        if outcome.assert_close:
            notes.append(f"assert_close: {outcome.assert_close.verdict}")
        print(f"{port.id} [{', '.join(notes)}] {port.description}")
    print()


def print_tables(outcomes: Sequence[Outcome], with_samerun: bool) -> None:
    names = dict.fromkeys(each.port.architecture.name for each in outcomes)
    families = sorted({each.port.family for each in outcomes})
    tables = {
        "architecture": {
            name: [each for each in outcomes if each.port.architecture.name == name]
            for name in names
        },
        "family": {
            name: [each for each in outcomes if each.port.family == name] for name in families
        },
        "first shows in": {
            name: [each for each in outcomes if each.finding.place == name] for name in PLACES
        },
    }
    print(f"{'':46}{'samerun':>30}{'assert_close':>30}")
    for title, groups in tables.items():
        _print_row(title, COLUMNS)
        for name, group in groups.items():
            if group:
                _print_row(name, _cells(group, with_samerun))
        print()
    _print_row("total", _cells(outcomes, with_samerun))
    print()


def print_summary(outcomes: Sequence[Outcome], with_samerun: bool) -> None:
    counts = _count(outcomes)
    print(
        f"A port differs if a relative error is over {THRESHOLDS[torch.float64]:g} in float64 "
        f"({CASTING_THRESHOLD:g} if the model casts to float32 inside),\n"
        f"or over {THRESHOLDS[torch.float32]:g} in float32. Less could be float32 rounding.\n"
        f"Not scored: {counts['equal']} mutants that do not differ, "
        f"and {counts['dropped']} that cannot run on the given input."
    )
    print(f"assert_close: {_describe(score_assert_close(outcomes))}")
    if with_samerun:
        print(f"samerun: {_describe(score_samerun(outcomes))}")


def print_mistakes(outcomes: Sequence[Outcome]) -> None:
    for outcome in outcomes:
        port, finding, answer = outcome.port, outcome.finding, outcome.samerun
        if status(port, finding) == "invalid":
            print(f"invalid rewrite: {port.id} | {port.description} | {finding}")
        elif answer and (kind := mistake(port, answer)):
            shows = f" (shows in {finding.place}, {finding.error:.1e})" if finding.place else ""
            reason = " ".join(answer.reason.split())
            print(f"{kind}: {port.id} | {port.description}{shows} | {answer.verdict}: {reason}")


def _count(outcomes: Sequence[Outcome]) -> Counter[str]:
    return Counter(status(each.port, each.finding) for each in outcomes)


def _cells(outcomes: Sequence[Outcome], with_samerun: bool) -> list[int | str]:
    counts = _count(outcomes)
    ours, theirs = score_samerun(outcomes), score_assert_close(outcomes)
    return [
        *(counts["differs"], counts["equal"], counts["harmless"]),
        *((ours.caught, ours.blamed, ours.failed) if with_samerun else ("-", "-", "-")),
        *(theirs.caught, theirs.blamed, theirs.failed),
    ]


def _print_row(name: str, cells: Sequence[int | str]) -> None:
    print(f"{name:16}" + "".join(f"{cell:>10}" for cell in cells))


def _describe(score: Score) -> str:
    def share(count: int) -> str:
        percent = f" ({count / score.differing:.1%})" if score.differing else ""
        return f"{count} of {score.differing}{percent}"

    return (
        f"caught {share(score.caught)}, blamed exactly {share(score.blamed)}, "
        f"failed {score.failed} of {score.rewrites} rewrites"
    )
