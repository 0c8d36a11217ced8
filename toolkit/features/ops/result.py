"""What `profile-ops` finds. The fields are the keys of its result.json."""

from dataclasses import dataclass, field
from typing import ClassVar

from ...backends.devices import DeviceChoice
from ...core.job import Repeats
from .checking import CaseResult
from .coverage import ApiRow
from .op_timer import OpTiming


@dataclass(frozen=True)
class OpsResult:
    device: DeviceChoice | None = None
    versions: dict[str, str] = field(default_factory=dict)  # of each side's framework
    cases: tuple[CaseResult, ...] = ()
    timings: tuple[OpTiming, ...] = ()
    coverage: tuple[ApiRow, ...] = ()

    # Findings quote messages, and values that may have been read out of bounds.
    repeats: ClassVar = Repeats(
        context=(
            "device",
            "versions",
            "coverage",
            *(f"cases.*.{key}" for key in ("findings.*.detail", "note", "script", "inherited")),
        ),
        times=("timings",),
    )
