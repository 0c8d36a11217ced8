"""An operator profile from start to end: parity, times, coverage."""

import logging

from ...backends.devices import choose_device
from ...backends.pool import Pool
from ...backends.registry import ROLES
from ...core.interrupts import shielded
from ...core.job import Job
from .bench import Benches
from .checking import check_operator
from .config import OpsConfig
from .coverage import coverage_rows, list_apis
from .op_timer import OpTimer
from .result import OpsResult

log = logging.getLogger(__name__)

_PROGRESS_STEPS = 10


class Profiling(Job[OpsResult]):
    def __init__(self, config: OpsConfig, pool: Pool) -> None:
        self.result = OpsResult()
        self._config, self._pool = config, pool

    def run(self) -> OpsResult:
        config = self._config
        device = choose_device(self._pool, config.device, config.sides)
        self.note(device=device)
        timer = OpTimer(config, self._pool, device.name)
        log.info("Starting %s and %s on %s", config.reference, config.candidate, device.name)
        with Benches(self._pool, config.sides, device.name, config.case_timeout_s) as sides:
            self.note(versions={role: self._pool.described[role].version for role in ROLES})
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
