"""An operator profile in words and in the terminal."""

from collections import Counter
from collections.abc import Sequence
from statistics import geometric_mean

from ...report.speed_text import longer_text
from ...report.terminal import Table, figure, ratio_text, sides_text, table_lines
from .checking import CaseResult
from .config import OpsConfig
from .coverage import shares
from .result import OpsResult
from .tables import finding_text

_MAX_FINDINGS = 12  # of each group
_MAX_TIMINGS = 24
_WIDTH = 130


def title(config: OpsConfig) -> str:
    names = ", ".join(config.ops) if len(config.ops) <= 3 else f"{len(config.ops)} operators"
    return f"{names}: {config.reference} vs {config.candidate}"


def complaint(result: OpsResult) -> str | None:
    others = [case for case in result.cases if not case.passes]
    if not others:
        return None
    first = f"{others[0].op}, {others[0].case}"
    fault = "tested nothing" if all(c.parity == "untested" for c in others) else "do not match"
    return f"{len(others)} of {len(result.cases)} cases {fault}, first {first}"


def group_verdict(cases: Sequence[CaseResult]) -> str:
    if any(case.findings for case in cases):
        return "mismatch"
    parities = {case.parity for case in cases}
    return "match" if "match" in parities and "untested" not in parities else "inconclusive"


def unchecked(result: OpsResult) -> list[CaseResult]:
    """Return the cases that were meant to compare values, and could not."""
    return [case for case in result.cases if case.parity in ("unsupported", "untested")]


def parity_text(cases: Sequence[CaseResult]) -> str:
    counts = Counter(case.parity for case in cases)
    return ", ".join(f"{count} {parity}" for parity, count in counts.most_common()) or "none"


def speed_text(result: OpsResult) -> str:
    ratios = [t.ratio for t in result.timings if t.ratio and t.verdict != "void"]
    counts = Counter(timing.verdict for timing in result.timings)
    listed = ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common())
    if not ratios:
        return listed or "not measured"
    return (
        f"{listed}; in the geometric mean the candidate takes {geometric_mean(ratios):.2f}× as long"
    )


def setup_text(config: OpsConfig, result: OpsResult) -> str:
    threads = sorted({timing.threads for timing in result.timings}) or [config.threads]
    parts = [
        sides_text(config, result.versions),
        result.device.name if result.device else "",
        f"threads: {' and '.join(map(str, threads))}",
    ]
    return ", ".join(filter(None, parts))


def news(result: OpsResult, group: str) -> list[CaseResult]:
    """Return a group's findings, less those that repeat their operator's first."""
    return [c for c in result.cases if c.group == group and c.findings and not c.inherited]


def summary_lines(config: OpsConfig, result: OpsResult) -> list[str]:
    groups = {name: [c for c in result.cases if c.group == name] for name in ("ordinary", "edge")}
    lines = [
        title(config),
        f"Parity     {'; '.join(f'{name} cases: {parity_text(c)}' for name, c in groups.items())}",
        f"Speed      {speed_text(result)}",
        f"Set-up     {setup_text(config, result)}",
    ]
    if longer := longer_text([timing.more_s for timing in result.timings], config.precision):
        lines.append(f"Note       {longer}")
    if share := shares(result.coverage):
        lines.append(
            f"Coverage   of {len(result.coverage)} public names, the candidate has "
            f"{share['present']:.0%}, and this run checked {share['parity_checked']:.1%}"
        )
    for name in groups:
        lines += _listed(
            f"{name.capitalize()} findings, reference against candidate", news(result, name)
        )
    lines += _listed("No values were compared", unchecked(result))
    if table := _timing_table(config, result):
        lines += ["", *table_lines(table)]
        if (more := len(result.timings) - len(table) + 1) > 0:
            lines.append(f"and {more} more timings in the report")
    return lines


def _listed(heading: str, cases: Sequence[CaseResult]) -> list[str]:
    """Show each operator once before any is shown twice."""
    seen: Counter[str] = Counter()
    ranks = []
    for case in cases:
        ranks.append(seen[case.op])
        seen[case.op] += 1
    shown = sorted(sorted(range(len(cases)), key=ranks.__getitem__)[:_MAX_FINDINGS])
    texts = [f"  {cases[i].op}, {cases[i].case}: {finding_text(cases[i])}" for i in shown]
    lines = [text if len(text) <= _WIDTH else f"{text[: _WIDTH - 3]}..." for text in texts]
    if len(cases) > len(shown):
        lines.append(f"  and {len(cases) - len(shown)} more in the report")
    return ["", heading, *lines] if cases else []


def _timing_table(config: OpsConfig, result: OpsResult) -> Table:
    timed = [timing for timing in result.timings if timing.ratio]
    if len(timed) > _MAX_TIMINGS:
        ranked = sorted((t for t in timed if t.verdict != "void"), key=lambda t: t.ratio or 0)
        timed = [*ranked[:5], *ranked[5:][-5:]]
    sides = [f"{config.reference} µs", f"{config.candidate} µs"]
    rows = [
        [
            f"{t.op}, {t.case}, {t.phase}",
            str(t.threads),
            *(figure(side.time_us) for side in t.sides.values()),
            ratio_text(t.ratio, t.interval),
            t.verdict,
        ]
        for t in timed
    ]
    return [["call", "threads", *sides, "ratio (interval)", "verdict"], *rows] if rows else []
