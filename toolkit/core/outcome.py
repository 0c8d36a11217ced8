"""What every recipe's result says about its run."""

from dataclasses import dataclass
from typing import Literal

Status = Literal["FINISHED", "FAILED", "KILLED"]


@dataclass(frozen=True)
class Outcome:
    recipe: str
    run_id: str
    status: Status
    error: str | None
    samerun_version: str
