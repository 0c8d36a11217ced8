"""What `samerun compare` hands to the harness, for one model and for several."""

from collections.abc import Mapping, Sequence
from functools import partial

from toolkit.core.outcome import Outcome
from toolkit.features.compare import report as compare_text
from toolkit.features.compare import sweep_report
from toolkit.features.compare.config import CompareConfig
from toolkit.features.compare.job import Comparison
from toolkit.features.compare.page import compare_page
from toolkit.features.compare.record import compare_record, sweep_record
from toolkit.features.compare.result import CompareResult
from toolkit.features.compare.sweep import Sweep, SweepResult
from toolkit.runs.harness import Plan, execute_child


def comparison_plan(config: CompareConfig) -> Plan[CompareResult]:
    return Plan(
        default_name=compare_text.title(config),
        config=config,
        job=partial(Comparison, config),
        record=partial(compare_record, config),
        summary=partial(compare_text.summary_lines, config),
        report=partial(compare_page, config),
        complaint=compare_text.complaint,
    )


def sweep_plan(
    configs: Sequence[CompareConfig], settings: Sequence[Mapping[str, str]]
) -> Plan[SweepResult]:
    """`settings` are those in which each model's own run differs from the command line."""

    def run_one(index: int) -> tuple[Outcome | None, CompareResult, Exception | None]:
        return execute_child(comparison_plan(configs[index]), settings[index])

    return Plan(
        default_name=sweep_report.title(configs),
        config={"models": configs},
        job=lambda _: Sweep(configs, run_one),
        record=sweep_record,
        summary=partial(sweep_report.summary_lines, configs),
        report=partial(sweep_report.sweep_page, configs),
        complaint=sweep_report.complaint,
    )
