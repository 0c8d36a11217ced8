"""What `samerun compare` hands to the harness, for one model and for several."""

from collections.abc import Sequence
from functools import partial

from ...core.job import Outcome
from ...runs.context import RunContext
from ...runs.harness import Plan, execute_child
from . import report, sweep_report
from .config import CompareConfig
from .job import Comparison
from .page import compare_page
from .record import compare_record, sweep_record
from .result import CompareResult
from .sweep import Sweep, SweepResult
from .words import NAMES_FILE, names_text


def comparison_plan(context: RunContext, config: CompareConfig) -> Plan[CompareResult]:
    return Plan(
        default_name=report.title(config),
        config=config,
        job=Comparison(config, context.pool, context.folder),
        record=partial(compare_record, config),
        summary=partial(report.summary_lines, config),
        report=partial(compare_page, config),
        complaint=report.complaint,
        files=lambda r: {NAMES_FILE: names_text(r.inferred_names)} if r.inferred_names else {},
    )


def sweep_plan(
    context: RunContext, models: Sequence[tuple[dict[str, str], CompareConfig]]
) -> Plan[SweepResult]:
    """Each model comes with the settings in which its own run differs from the command line."""
    configs = [config for _, config in models]

    def run_one(index: int) -> tuple[Outcome | None, CompareResult, Exception | None]:
        child = context.child(models[index][0])
        outcome, failure = execute_child(child, plan := comparison_plan(child, configs[index]))
        return outcome, plan.job.result, failure

    return Plan(
        default_name=sweep_report.title(configs),
        config={"models": configs},
        job=Sweep(configs, run_one),
        record=sweep_record,
        summary=partial(sweep_report.summary_lines, configs),
        report=partial(sweep_report.sweep_page, configs),
        complaint=sweep_report.complaint,
    )
