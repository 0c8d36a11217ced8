"""An operator profile as flat tables, a coverage document, and a script for each finding."""

import re
from dataclasses import asdict, fields
from typing import Any

from ...backends.registry import ROLES
from ...report import markdown
from ...report.terminal import Table
from .checking import CaseResult
from .config import OpsConfig
from .coverage import COLUMNS, shares
from .op_timer import OpSpeed, OpTiming
from .result import OpsResult

_HEADINGS = ["present", "doc example", "parity checked", "errors checked", "profiled"]


def tables(result: OpsResult) -> dict[str, list[dict[str, Any]]]:
    return {
        "cases": [_case_row(index, case) for index, case in enumerate(result.cases)],
        "timings": list(map(_timing_row, result.timings)),
        "coverage": list(map(asdict, result.coverage)),
    }


def files(config: OpsConfig, result: OpsResult) -> dict[str, str]:
    texts = {
        script_path(index, case): case.script
        for index, case in enumerate(result.cases)
        if case.script and not case.inherited
    }
    if result.coverage:
        lines = [
            f"# How much of {config.reference}'s public API {config.candidate} has",
            "",
            "The last three columns count only what this run did on both sides.",
            "",
            *markdown.table_lines(coverage_shares(result)),
            "",
            *markdown.table_lines(coverage_table(result)),
        ]
        texts["coverage.md"] = "\n".join([*lines, ""])
    return texts


def script_path(index: int, case: CaseResult) -> str:
    return f"scripts/{index:04}_{re.sub(r'[^A-Za-z0-9]+', '_', f'{case.op} {case.case}')[:60]}.py"


def finding_text(case: CaseResult) -> str:
    """Such as "gradient: input 1: 0 against nan". A refusal and a crash name themselves."""
    texts = (
        f.detail if f.aspect in ("refusal", "crash") else f"{f.aspect}: {f.detail}"
        for f in case.findings
    )
    return "; ".join(texts) or case.note or ""


def coverage_shares(result: OpsResult) -> Table:
    table = [["API", "names", *_HEADINGS]]
    for name in [*dict.fromkeys(row.namespace for row in result.coverage), "all"]:
        rows = [row for row in result.coverage if name in (row.namespace, "all")]
        table.append([name, str(len(rows)), *(f"{share:.0%}" for share in shares(rows).values())])
    return table


def coverage_table(result: OpsResult) -> Table:
    return [["API", *_HEADINGS, "findings", "time ratio"]] + [
        [
            row.api,
            *("yes" if getattr(row, column) else "no" for column in COLUMNS),
            str(row.findings) if row.parity_checked or row.errors_checked else "",
            f"{row.ratio:.2f}" if row.ratio else "",
        ]
        for row in result.coverage
    ]


def _case_row(index: int, case: CaseResult) -> dict[str, Any]:
    keys = ("op", "case", "parity", "group", "suite", "call", "inherited")
    return {
        **{key: getattr(case, key) for key in keys},
        "finding": finding_text(case),
        "script": script_path(index, case) if case.script and not case.inherited else "",
    }


def _timing_row(timing: OpTiming) -> dict[str, Any]:
    low, high = timing.interval or (None, None)
    return {
        **{
            key: getattr(timing, key)
            for key in ("op", "case", "phase", "threads", "verdict", "ratio")
        },
        "ratio_low": low,
        "ratio_high": high,
        **{
            f"{role}_{field.name}": getattr(timing.sides.get(role), field.name, None)
            for field in fields(OpSpeed)
            for role in ROLES
        },
        "error": timing.error,
    }
