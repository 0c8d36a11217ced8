"""Several models' comparisons as one table, in the terminal and as a page."""

from collections.abc import Sequence
from pathlib import Path
from statistics import median

from matplotlib.axes import Axes

from ...core.job import Outcome
from ...parity.verdict import fault_text
from ...report.cost_text import giga
from ...report.page import embed, new_plot, render
from ...report.terminal import Table, figure, ratio_text, table_lines
from .config import CompareConfig
from .sweep import SweepResult, SweepRow, has_one_model

_NO_ERROR = 1e-8  # where a log axis shows an error of 0


def title(configs: Sequence[CompareConfig]) -> str:
    if len({str(config.model) for config in configs}) == 1:
        return f"{configs[0].model}: {len(configs)} candidates"
    return f"{len(configs)} models: {configs[0].reference} vs {configs[0].candidate}"


def complaint(configs: Sequence[CompareConfig], result: SweepResult) -> str | None:
    if result.parity.verdict != "match":
        return f"only {result.parity.reason}"
    slower = [row.model for row in result.models if row.speed.verdict == "slower"]
    return (
        f"the working tree is slower: {', '.join(slower)}" if configs[0].base and slower else None
    )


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
        has_one_model=has_one_model(result.models),
        plots=[embed(axes) for axes in [_error_against_latency(result)] if axes],
    )


def _setup_text(configs: Sequence[CompareConfig]) -> str:
    return f"batch {configs[0].batch_size}; each row has a child run with its own report"


def _error_against_latency(result: SweepResult) -> Axes | None:
    points = [
        (row, row.step_ms, error)
        for row in result.models
        if (error := row.parity.largest_error) is not None and row.step_ms
    ]
    if not (points and has_one_model(result.models)):
        return None
    axes = new_plot(
        "Error against latency", "ms for a step, median to 95th percentile", "relative error", 3.8
    )
    for row, (_, step_ms), error in points:
        height, marker = (
            min(max(error, _NO_ERROR), 10),
            "o" if row.parity.verdict == "match" else "X",
        )
        label = row.candidate[-40:].replace("$", r"\$").lstrip("_")
        (point,) = axes.semilogy(step_ms, height, marker, ms=8, label=label)
        axes.plot([step_ms, row.p95_ms or step_ms], [height] * 2, color=point.get_color())
    reference_ms = median(times[0] for _, times, _ in points)
    axes.axvline(reference_ms, color="#57606a", linestyle="--", label="reference")
    axes.set_xlim(left=0)
    return axes


def _candidate_table(result: SweepResult) -> Table:
    heading = ["candidate", "parity", "largest error", "speed", "ratio (interval)"]
    rows = [
        [*heading, "cosine", "top 1", "of samples", "ms", "95th", "load s", "RAM MB", "file MB"]
    ]
    for row in result.models:
        agreed = row.agreement
        sizes = (size and size / 1e6 for size in (row.peak_resident_bytes, row.file_bytes))
        rows.append(
            [
                row.candidate,
                *_cells(row)[1 : len(heading)],
                f"{agreed.cosine:.5f}" if agreed else "",
                f"{agreed.top1:.1%}" if agreed and agreed.top1 is not None else "",
                str(agreed.samples) if agreed else "",
                *map(
                    figure,
                    (row.step_ms[1] if row.step_ms else None, row.p95_ms, row.load_s, *sizes),
                ),
            ]
        )
    return rows


def _table(result: SweepResult) -> Table:
    if has_one_model(result.models):
        return _candidate_table(result)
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
        name = row.candidate if has_one_model(result.models) else row.model
        remarks += [f"{name}: {text}" for text in (*reasons, row.error) if text]
    return remarks
