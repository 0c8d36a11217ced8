"""From the options that name a reference and a candidate to their workers, and to timed sides."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..measure.timing import Allocator, Block, TimedSide
from .interpreters import check_python
from .process import Worker, WorkerSpec
from .registry import BACKENDS, ROLES


@dataclass(frozen=True, kw_only=True)
class SidesConfig:
    """What every recipe is told that holds a candidate against a reference."""

    reference: str
    candidate: str
    reference_python: Path | None = None
    candidate_python: Path | None = None
    margin: float
    allocator: Allocator
    device: str
    threads: int
    seed: int
    timeout_s: float

    def workers(self, log_folder: Path) -> list[WorkerSpec]:
        sides = (self.reference, self.reference_python), (self.candidate, self.candidate_python)
        return [
            WorkerSpec(
                role,
                BACKENDS[name],
                self.threads,
                self.timeout_s,
                log_folder / f"{role}.log",
                python,
            )
            for role, (name, python) in zip(ROLES, sides, strict=True)
        ]


def checked_pythons(options: Mapping[str, Any], locate: Callable[[str], Path]) -> dict[str, Path]:
    """Return each `ROLE_python` that was given, as an interpreter with that side's framework."""
    return {
        f"{role}_python": check_python(name, locate, role, BACKENDS[options[role]].framework)
        for role in ROLES
        if (name := options[f"{role}_python"])
    }


def timed_side(worker: Worker, operation: str = "time_block", **arguments: Any) -> TimedSide:
    """The operation takes `calls`, and answers as the worker's stopwatch does."""
    return lambda calls: Block(**worker.call(operation, calls=calls, **arguments))
