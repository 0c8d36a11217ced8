"""The speed table as Markdown, in the terminal and as a page."""

from collections import Counter
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes

from ...core.job import Outcome
from ...report import markdown
from ...report.page import COLOURS, embed, ratio_plot, render
from ...report.speed_text import longer_text
from ...report.terminal import Table, figure, ratio_text, sides_text, table_lines
from .config import SpeedConfig
from .result import SpeedResult, SpeedRow, worst_mark

MARKDOWN_FILE = "speed.md"

_SIGNS = {"pass": "✅", "unsure": "❔", "fail": "❌"}


def title(config: SpeedConfig) -> str:
    return f"{config.model} speed: {config.reference} vs {config.candidate}"


def complaint(result: SpeedResult) -> str | None:
    if result.parity == "mismatch":
        return "the sides do not compute the same thing. `samerun compare` says where"
    failed = [row.name for row in result.rows if row.mark == "fail"]
    return f"too slow: {'; '.join(failed)}" if failed else None


def summary_lines(config: SpeedConfig, result: SpeedResult) -> list[str]:
    lines = [
        title(config),
        f"Marks      {_marks_text(result)}",
        f"Parity     {_parity_text(result)}",
        f"Set-up     {_setup_text(config, result)}",
    ]
    if longer := longer_text([row.more_s for row in result.rows], config.precision):
        lines.append(f"Note       {longer}")
    return [*lines, "", *table_lines(_table(config, result))] if result.rows else lines


def markdown_text(config: SpeedConfig, result: SpeedResult) -> str:
    heading, *rows = _table(config, result)
    signed = [[*row[:-1], f"{_SIGNS.get(row[-1], '')} {row[-1]}"] for row in rows]
    notes = f"{_legend(config)} Parity: {_parity_text(result)}. {_setup_text(config, result)}."
    missing = len(config.tasks) - sum(row.ratio is not None for row in result.rows)
    lines = [
        f"### {markdown.escaped(title(config))}",
        "",
        *([f"**The run ended early: {missing} rows are missing.**", ""] if missing else []),
        *markdown.table_lines([heading, *signed]),
        "",
        markdown.escaped(notes),
    ]
    return "\n".join([*lines, ""])


def tables(result: SpeedResult) -> dict[str, list[dict[str, Any]]]:
    def flat(row: SpeedRow) -> dict[str, Any]:
        keys = ("name", "kind", "batch_size", "processes", "reference_ms", "candidate_ms")
        low, high = row.relative_interval or (None, None)
        return {
            **{key: getattr(row, key) for key in (*keys, "relative_speed")},
            "relative_low": low,
            "relative_high": high,
            "least_speed": row.least_speed,
            "against_baseline": row.against_baseline and row.against_baseline.ratio,
            "verdict": row.verdict,
            "mark": row.mark,
        }

    return {"speed": list(map(flat, result.rows))}


def speed_page(config: SpeedConfig, result: SpeedResult, outcome: Outcome) -> str:
    return render(
        Path(__file__).with_name("speed.html"),
        outcome=outcome,
        title=title(config),
        setup=_setup_text(config, result),
        mark=worst_mark(row.mark for row in result.rows),
        marks=_marks_text(result),
        parity=result.parity,
        parity_reason=result.parity_reason,
        legend=_legend(config),
        rows=_table(config, result),
        plots=[embed(axes) for axes in [_plot(result)] if axes],
    )


def _table(config: SpeedConfig, result: SpeedResult) -> Table:
    def cells(row: SpeedRow) -> dict[str, str]:
        change = row.against_baseline
        return {
            "row": row.name,
            "reference": figure(row.reference_ms),
            "candidate": figure(row.candidate_ms),
            "relative speed": ratio_text(row.relative_speed, row.relative_interval),
            "least": f"{row.least_speed:g}" if row.least_speed else "",
            "against baseline": ratio_text(change.ratio, change.interval) if change else "",
            "mark": "void" if row.verdict == "void" else row.mark or "",
        }

    rows = list(map(cells, result.rows))
    keys = ["row", "reference", "candidate", "relative speed"]
    keys += ["least"] if config.least_speed else []
    keys += ["against baseline"] if config.baseline else []
    names = {role: f"{getattr(config, role)} ms" for role in ("reference", "candidate")}
    return [[names.get(key, key) for key in (*keys, "mark")]] + [
        [row[key] for key in (*keys, "mark")] for row in rows
    ]


def _legend(config: SpeedConfig) -> str:
    baseline = f" The baseline is run {config.baseline}." if config.baseline else ""
    return (
        "Times are for one batch. Relative speed is the reference's time over the candidate's, "
        f"with a 95% interval. A row fails when its whole interval misses the limit.{baseline}"
    )


def _marks_text(result: SpeedResult) -> str:
    counts = Counter(row.mark or "unmarked" for row in result.rows)
    return ", ".join(f"{count} {mark}" for mark, count in counts.most_common()) or "nothing timed"


def _parity_text(result: SpeedResult) -> str:
    if result.parity is None:
        return ", ".join(filter(None, ["not checked", result.parity_reason]))
    return f"{result.parity} in one float64 step, {result.parity_reason}"


def _setup_text(config: SpeedConfig, result: SpeedResult) -> str:
    parts = [
        sides_text(config, result.versions),
        f"input {'×'.join(map(str, result.input_shape))}" if result.input_shape else "",
        result.device.name if result.device else "",
        f"threads: {config.threads}",
    ]
    return ", ".join(filter(None, parts))


def _plot(result: SpeedResult) -> Axes | None:
    if not (rows := [row for row in result.rows if row.relative_speed]):
        return None
    names = [row.name for row in rows]
    axes = ratio_plot("Relative speed", "reference time / candidate time", names)
    heights = range(len(rows))
    lows, highs = zip(*(row.relative_interval or () for row in rows), strict=True)
    axes.hlines(heights, lows, highs, color=COLOURS["candidate"])
    speeds = [row.relative_speed or 0 for row in rows]
    axes.scatter(speeds, heights, s=18, color=COLOURS["candidate"], label="with its 95% interval")
    if limits := [(row.least_speed, y) for y, row in enumerate(rows) if row.least_speed]:
        axes.scatter(*zip(*limits, strict=True), marker="|", color="#b3261e", label="least")
    return axes
