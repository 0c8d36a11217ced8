"""Holds two recordings against each other, and finds the first step in which they differ."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice, zip_longest

from ...core.errors import some
from .recording import Place, RecordedProcess, Recording, Row
from .result import PHASES, Phase

Horizon = tuple[int, int]  # a turn of `Place`, and how many of its steps count


@dataclass(frozen=True)
class Parting:
    """Where files or exit codes differ and no step does, `step` and `phase` are None."""

    step: int | None
    phase: Phase | None
    what: str
    place: Place = (0, 0)
    rows: tuple[Row, Row] = field(default_factory=lambda: ({}, {}))

    @property
    def lateness(self) -> tuple[float, ...]:
        if self.step is None:
            return (float("inf"),)
        return self.place[0], self.step, PHASES.index(self.phase) if self.phase else len(PHASES)


def differs(ours: Row, theirs: Row, key: str) -> bool:
    """Say whether both have it, and unequally. NaN equals NaN."""
    return key in ours and key in theirs and repr(ours[key]) != repr(theirs[key])


def part_rows(ours: Row, theirs: Row) -> tuple[Phase, str] | None:
    """Only a result counts. A batch, a rate or a generator may differ to no effect."""
    if differs(ours.get("before", {}), theirs.get("before", {}), "weights"):
        return "start", "the weights differ before the optimizer's first step"
    if differs(ours, theirs, "loss"):
        losses = f"the loss is {ours['loss']!r}, then {theirs['loss']!r}"
        if differs(ours, theirs, "inputs") or differs(ours, theirs, "batches"):
            return "data", f"the batch differs, and {losses}"
        return "forward", losses
    if differs(ours, theirs, "gradients"):
        if differs(ours, theirs, "inputs"):
            return "data", "the batch and the gradients differ"
        return "backward", "the loss is equal, and the gradients differ"
    if differs(ours, theirs, "weights"):
        if differs(ours, theirs, "rates"):
            return "update", f"the learning rate is {_rates(ours)}, then {_rates(theirs)}"
        equal = "the gradients are" if "gradients" in ours.keys() & theirs.keys() else "the loss is"
        return "update", f"{equal} equal, and the weights differ"
    return None


def _rates(row: Row) -> str:
    return some([repr(rate) for rate in dict.fromkeys(row["rates"])])


def comparable_rows(
    ours: RecordedProcess, theirs: RecordedProcess
) -> tuple[Iterator[Row], Iterator[Row]]:
    """Digests by two algorithms say nothing of each other, so then only the figures are left."""
    if ours.algorithm == theirs.algorithm:
        return ours.rows(), theirs.rows()
    figures = ("step", "loss", "rates")
    return ({key: row[key] for key in figures if key in row} for row in ours.rows()), theirs.rows()


def parting_of(
    first: Recording, second: Recording, horizon: Horizon | None = None
) -> Parting | None:
    """Without a horizon, exit codes count too, and the files of a script that took no step."""
    found = []
    for place in first.processes.keys() | second.processes.keys():
        if horizon is None or place[0] <= horizon[0]:
            limit = horizon[1] if horizon and place[0] == horizon[0] else None
            found.append(
                _part(first.processes.get(place), second.processes.get(place), place, limit)
            )
    earliest = min(filter(None, found), key=lambda p: (p.lateness, p.place), default=None)
    if earliest or horizon:
        return earliest
    codes = first.facts.returncode, second.facts.returncode
    if codes[0] != codes[1] and None not in codes:
        return Parting(None, None, f"the exit code is {codes[0]}, then {codes[1]}")
    if not first.processes and (files := differing_files(first, second)):
        return Parting(None, None, f"the files that it wrote differ: {some(files)}")
    return None


def _part(
    ours: RecordedProcess | None, theirs: RecordedProcess | None, place: Place, limit: int | None
) -> Parting | None:
    if not (ours and theirs):
        return Parting(0, None, f"only the {'first' if ours else 'second'} run trains here", place)
    for step, (a, b) in enumerate(islice(zip_longest(*comparable_rows(ours, theirs)), limit)):
        if a is None or b is None:
            what = f"the {'first' if a is None else 'second'} run ends there, and the other goes on"
            return Parting(step, None, what, place)
        if found := part_rows(a, b):
            return Parting(step, *found, place, (a, b))
    return None


def differing_files(first: Recording, second: Recording) -> list[str]:
    """A file that only one has counts if the watcher saw it written: it may be a stranger's."""
    found = []
    for name in sorted(first.facts.outputs.keys() | second.facts.outputs.keys()):
        ours, theirs = first.facts.outputs.get(name), second.facts.outputs.get(name)
        if ours and theirs:
            found += (
                [name] if ours.sha256 and theirs.sha256 and ours.sha256 != theirs.sha256 else []
            )
        elif (only := ours or theirs) and only.seen and only.sha256:
            found.append(name)
    return found
