"""What `samerun compare` hands to the harness, for one model and for several."""

from collections.abc import Sequence
from functools import partial

from ...core.job import Outcome
from ...report.markdown import with_ending
from ...runs.context import RunContext
from ...runs.harness import Plan, execute_child
from . import report, sweep_report
from .comment import comment_text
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
        complaint=partial(report.complaint, config),
        files=_files,
        comment=partial(comment_text, config),
    )


def _files(result: CompareResult) -> dict[str, str]:
    return {NAMES_FILE: names_text(result.inferred_names)} if result.inferred_names else {}


def sweep_plan(
    context: RunContext, models: Sequence[tuple[dict[str, str], CompareConfig]]
) -> Plan[SweepResult]:
    """Each model comes with the settings in which its own run differs from the command line."""
    configs = [config for _, config in models]
    comments: list[str] = []

    def run_one(index: int) -> tuple[Outcome | None, CompareResult, Exception | None]:
        child = context.child(models[index][0])
        outcome, failure = execute_child(child, plan := comparison_plan(child, configs[index]))
        text = comment_text(configs[index], plan.job.result)
        comments.append(with_ending(text, outcome) if outcome else text)
        return outcome, plan.job.result, failure

    return Plan(
        default_name=sweep_report.title(configs),
        config={"models": configs},
        job=Sweep(configs, run_one),
        record=sweep_record,
        summary=partial(sweep_report.summary_lines, configs),
        report=partial(sweep_report.sweep_page, configs),
        complaint=partial(sweep_report.complaint, configs),
        comment=lambda _: "\n".join(comments),
    )
