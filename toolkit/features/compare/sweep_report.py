"""Several models' comparisons as one table, in the terminal and as a page."""

from collections.abc import Sequence
from pathlib import Path

from ...core.job import Outcome
from ...parity.verdict import fault_text
from ...report.cost_text import giga
from ...report.page import render
from ...report.terminal import Table, ratio_text, table_lines
from .config import CompareConfig
from .sweep import SweepResult, SweepRow


def title(configs: Sequence[CompareConfig]) -> str:
    return f"{len(configs)} models: {configs[0].reference} vs {configs[0].candidate}"


def complaint(result: SweepResult) -> str | None:
    return None if result.parity.verdict == "match" else f"only {result.parity.reason}"


def summary_lines(configs: Sequence[CompareConfig], result: SweepResult) -> list[str]:
    lines = [
        title(configs),
        f"Parity     {result.parity.verdict}: {result.parity.reason}",
        f"Set-up     {_setup_text(configs)}",
        "",
        *table_lines(_table(result)),
    ]
    return [*lines, "", *remarks] if (remarks := _remarks(result)) else lines


def sweep_page(configs: Sequence[CompareConfig], result: SweepResult, outcome: Outcome) -> str:
    runs = ["run", *(row.run_id or "" for row in result.models)]
    return render(
        Path(__file__).with_name("sweep.html"),
        outcome=outcome,
        result=result,
        title=title(configs),
        setup=_setup_text(configs),
        rows=[[*cells, run] for cells, run in zip(_table(result), runs, strict=True)],
        remarks=_remarks(result),
    )


def _setup_text(configs: Sequence[CompareConfig]) -> str:
    return f"batch {configs[0].batch_size}; each model has a child run with its own report"


def _table(result: SweepResult) -> Table:
    heading = [
        "model",
        "parity",
        "largest error",
        "speed",
        "ratio (interval)",
        "GFLOPs",
        "parameters",
    ]
    return [heading, *map(_cells, result.models)]


def _cells(row: SweepRow) -> list[str]:
    parity, speed = row.parity, row.speed
    unmeasured = {None: "not run", "FAILED": "failed"}.get(row.status, "")
    return [
        row.model,
        unmeasured if parity.largest_error is None else parity.verdict,
        "" if parity.largest_error is None else f"{parity.largest_error:.1e}",
        speed.verdict if speed.ratio or speed.verdict == "void" else unmeasured or "not timed",
        ratio_text(speed.ratio, speed.interval) if speed.verdict != "void" else "",
        giga(row.flops),
        "" if row.params is None else f"{row.params:,}",
    ]


def _remarks(result: SweepResult) -> list[str]:
    """Say why, for each model that did not simply match."""
    remarks = []
    for row in result.models:
        reasons = [fault_text(fault) for fault in row.parity.faults]
        if row.status == "FINISHED" and row.parity.verdict == "inconclusive":
            reasons.append(row.parity.reason)
        remarks += [f"{row.model}: {text}" for text in (*reasons, row.error) if text]
    return remarks
