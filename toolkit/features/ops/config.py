"""What `profile-ops` is asked to do."""

from dataclasses import dataclass, field
from pathlib import Path

from ...backends.config import SidesConfig
from .calls import Case


@dataclass(frozen=True)
class OpsConfig(SidesConfig):
    ops: tuple[str, ...]
    spec: Path | None
    time_budget_s: float | None  # None gives each timing `AUTO_BUDGET_S`
    case_timeout_s: float
    cases: list[list[Case]] = field(repr=False)  # by operator, its plainest first
