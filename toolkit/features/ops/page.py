"""An operator profile as a page with sortable tables."""

from collections import defaultdict
from pathlib import Path

from matplotlib.axes import Axes

from ...backends.registry import ROLES
from ...core.job import Outcome
from ...report.page import embed, ratio_plot, render
from ...report.terminal import Table, figure
from . import report as ops_text
from . import tables as ops_tables
from .config import OpsConfig
from .op_timer import OpTiming
from .result import OpsResult

_MAX_PLOTTED_OPERATORS = 24  # more are drawn by suite
_PHASE_COLOURS = {"forward": "#0b63b6", "backward": "#d9620b"}


def ops_page(config: OpsConfig, result: OpsResult, outcome: Outcome) -> str:
    groups = []
    for name in ("ordinary", "edge"):
        cases = [case for case in result.cases if case.group == name]
        found = ops_text.news(result, name)
        groups.append(
            {
                "name": name,
                "verdict": ops_text.group_verdict(cases),
                "counts": ops_text.parity_text(cases),
                "ran": any(case.parity != "unsupported" for case in cases),
                "findings": [(case, ops_tables.finding_text(case)) for case in found],
                "inherited": sum(case.inherited for case in cases),
            }
        )
    absent = [[c.op, c.case, c.call, c.note or ""] for c in ops_text.unchecked(result)]
    plots = (_plot(result, is_tiny) for is_tiny in (True, False))
    return render(
        Path(__file__).with_name("ops.html"),
        outcome=outcome,
        title=ops_text.title(config),
        setup=ops_text.setup_text(config, result),
        groups=groups,
        speed=ops_text.speed_text(result),
        plots=[embed(axes) for axes in plots if axes],
        timings=_timing_table(result),
        untimed=[timing for timing in result.timings if timing.error],
        unchecked=[["operator", "case", "call", "why"], *absent],
        shares=ops_tables.coverage_shares(result) if result.coverage else [],
        coverage=ops_tables.coverage_table(result),
    )


def _timing_table(result: OpsResult) -> Table:
    def row(timing: OpTiming) -> list[str]:
        sides = [timing.sides[role] for role in ROLES]
        rates = " / ".join(figure(side.gflop_per_s or side.gb_per_s) for side in sides)
        unit = "GFLOP/s" if sides[0].gflop_per_s else "GB/s"
        return [
            *(timing.op, timing.case, timing.phase, str(timing.threads), figure(timing.ratio)),
            " to ".join(map(figure, timing.interval or ())),
            timing.verdict,
            *(figure(side.time_us) for side in sides),
            " / ".join(
                figure(s.kernel_us) or "none" for s in sides if any(x.kernel_us for x in sides)
            ),
            f"{rates} {unit}" if sides[0].gflop_per_s or sides[0].gb_per_s else "",
        ]

    heading = ["operator", "case", "pass", "threads", "ratio", "interval", "verdict"]
    heading += ["ref. µs", "cand. µs", "kernel µs", "rate"]
    return [heading, *(row(timing) for timing in result.timings if timing.ratio)]


def _plot(result: OpsResult, is_tiny: bool) -> Axes | None:
    timed = [t for t in result.timings if t.ratio and (t.case == "tiny") == is_tiny]
    if not timed:
        return None
    suites = {case.op: case.suite for case in result.cases}
    by_suite = len({timing.op for timing in timed}) > _MAX_PLOTTED_OPERATORS
    rows = defaultdict(list)
    for timing in timed:
        rows[suites[timing.op] if by_suite else timing.op].append(timing)
    axes = ratio_plot(
        "Tiny shapes: the cost of a call" if is_tiny else "Realistic shapes",
        "candidate time / reference time",
        list(rows),
    )
    for shift, (phase, colour) in zip((-0.15, 0.15), _PHASE_COLOURS.items(), strict=True):
        points = [
            (t, y + shift) for y, row in enumerate(rows.values()) for t in row if t.phase == phase
        ]
        if not points:
            continue
        heights = [height for _, height in points]
        if not by_suite:
            lows, highs = zip(*(timing.interval or () for timing, _ in points), strict=True)
            axes.hlines(heights, lows, highs, color=colour, alpha=0.4, linewidth=1)
        ratios = [timing.ratio or 0 for timing, _ in points]
        axes.scatter(ratios, heights, s=12, color=colour, alpha=0.55, linewidths=0, label=phase)
    return axes
