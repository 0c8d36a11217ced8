"""A recipe's work, how its run ended, and which values of its result must repeat."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Generic, Literal, TypeVar

R = TypeVar("R")
Status = Literal["FINISHED", "FAILED", "KILLED"]


class Job(ABC, Generic[R]):
    """`result` is a frozen dataclass that grows as `run` goes, and holds up if `run` raises."""

    result: R

    @abstractmethod
    def run(self) -> R: ...

    def note(self, **fields: Any) -> None:
        self.result = replace(self.result, **fields)  # type: ignore[type-var]


@dataclass(frozen=True)
class Outcome:
    recipe: str
    run_id: str
    status: Status
    error: str | None
    samerun_version: str


@dataclass(frozen=True)
class Repeats:
    """Each entry is a dotted key of result.json, with all under it. `*` is any key or list item.

    A value that no entry covers must repeat: a float within `tolerance`, and all else exactly.
    """

    context: tuple[str, ...] = ()  # no finding: names, versions, wording
    rounding: tuple[str, ...] = ()  # follows the rounding, so another value is only `close`
    times: tuple[str, ...] = ()  # judged by each `interval` within, and never `diverged`
    # Other thread counts and kernels move a float64 loss by 1e-12, and the subtlest faults by 1e-5.
    tolerance: float = 1e-6
