"""An operator profile from start to end: parity, times, coverage."""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from ...backends.devices import DeviceChoice, choose_device
from ...core.interrupts import shielded
from ...core.job import Job
from ...core.repeats import Repeats
from .bench import open_benches
from .checking import CaseResult, check_operator
from .config import OpsConfig
from .coverage import ApiRow, coverage_rows, list_apis
from .op_timer import OpTimer, OpTiming

log = logging.getLogger(__name__)

_PROGRESS_STEPS = 10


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


class Profiling(Job[OpsResult]):
    """The workers' logs are written under `folder`."""

    def __init__(self, config: OpsConfig, folder: Path) -> None:
        self.result = OpsResult()
        self._config, self._specs = config, config.workers(folder / "logs")

    def run(self) -> OpsResult:
        config = self._config
        device = choose_device(config.device, self._specs)
        self.note(device=device)
        timer = OpTimer(config, self._specs, device.name)
        log.info("Starting %s and %s on %s", config.reference, config.candidate, device.name)
        with open_benches(self._specs, device.name, config.case_timeout_s) as sides:
            versions = {s.role: sides.worker(i).info["version"] for i, s in enumerate(self._specs)}
            self.note(versions=versions)
            apis, count = list_apis(sides), len(config.cases)
            for done, cases in enumerate(config.cases, 1):
                for case, checked in check_operator(sides, cases, config.seed, device.name):
                    self.note(cases=(*self.result.cases, checked))
                    if config.time_budget_s != 0:
                        timer.add(sides, case, checked)
                if done == count or done % max(5, count // _PROGRESS_STEPS) == 0:
                    log.info("Checked %d of %d operators", done, count)
        try:
            timer.run()
        finally:
            with shielded():
                timings = timer.timings()
                coverage = coverage_rows(apis, self.result.cases, timings)
                self.note(timings=timings, coverage=coverage)
        return self.result
