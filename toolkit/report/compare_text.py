"""A comparison in words and tables, for the terminal, the run's description and the report."""

import math

from toolkit.compare.config import ROLES, CompareConfig
from toolkit.compare.result import CompareResult
from toolkit.measure.ratios import Ratio
from toolkit.measure.speed import SideSpeed, Speed
from toolkit.parity.precision import Precision
from toolkit.parity.verdict import fault_text
from toolkit.report.terminal import Table, table_lines

_MOST_FAULTS = 10


def title(config: CompareConfig) -> str:
    if config.model == config.candidate_model:
        return f"{config.model}: {config.reference} vs {config.candidate}"
    return f"{config.model} ({config.reference}) vs {config.candidate_model} ({config.candidate})"


def complaint(result: CompareResult) -> str | None:
    verdict = result.parity.verdict
    return None if verdict == "match" else f"parity is {verdict}"


def setup_text(config: CompareConfig, result: CompareResult) -> str:
    shape = "×".join(map(str, (config.batch_size, *config.input_shape)))
    device = f", {result.device.name} ({result.device.reason})" if result.device else ""
    threads = f"{config.threads} thread{'s' * (config.threads > 1)}"
    return f"input {shape}{device}, {threads}, dropout and stochastic depth off"


def ratio_text(ratio: Ratio) -> str:
    low, high = ratio.interval
    return f"{ratio.ratio:.2f} ({low:.2f} to {high:.2f})"


def speed_text(speed: Speed) -> str:
    if speed.verdict == "void":
        return "the sides do not compute the same thing"
    if speed.ratio is None or speed.interval is None:
        return "not measured"
    low, high = speed.interval
    return (
        f"the candidate takes {speed.ratio:.2f}× the reference's time "
        f"({speed.confidence:.0%} interval {low:.2f} to {high:.2f})"
    )


def precision_text(precision: Precision) -> str:
    if not precision.steps:
        return "not measured"
    errors = (
        f"float32 output is off float64 by {precision.reference_errors[0]:.1e} (reference) "
        f"and {precision.candidate_errors[0]:.1e} (candidate)"
    )
    return f"{precision.finding}: {errors}" if precision.finding else errors


def fault_lines(result: CompareResult) -> list[str]:
    """Return the faults, unless the verdict's reason already gives the only one."""
    lines = [fault_text(fault) for fault in result.parity.faults]
    if len(lines) > _MOST_FAULTS:
        lines[_MOST_FAULTS:] = [f"and {len(lines) - _MOST_FAULTS} more, listed in the report"]
    return lines if len(lines) > 1 else []


def notes(config: CompareConfig, result: CompareResult) -> list[str]:
    """Return what a reader must know before trusting the verdicts."""
    found = []
    if obstacle := result.parity.location_error:
        found.append(f"the search for faulty layers ended early, so there may be more. {obstacle}")
    if idle := result.parity.without_gradient:
        found.append(
            f"{len(idle)} parameters, such as {idle[0]}, got no gradient on either side, "
            "so their training was not tested"
        )
    speed = result.speed
    if speed.verdict == "inconclusive" and speed.sides:
        margin = f"{100 * config.margin:g}%"
        found.append(
            f"the interval crosses the margin of {margin}; a larger --time-budget narrows it"
        )
    return found


def speed_table(result: CompareResult) -> Table:
    speed = result.speed
    if speed.ratio is None or speed.interval is None:
        return []
    sides = [speed.sides[role] for role in ROLES]
    rows = [
        [
            f"{speed.allocator} allocator",
            *(result.sides[role].backend for role in ROLES),
            "ratio (interval)",
        ]
    ]
    for name, ratio in speed.phases.items():
        rows.append(
            [
                f"{name} ms",
                *(f"{s.phases_ms[name]:.{_digits(s)}f}" for s in sides),
                ratio_text(ratio),
            ]
        )
    whole = ratio_text(Ratio(speed.ratio, speed.interval))
    rows.append(["step ms", *(f"{side.step_ms:.{_digits(side)}f}" for side in sides), whole])
    rows.append(["samples/s", *(f"{side.samples_per_s:.2f}" for side in sides), ""])
    rows.append(["busy cores", *(f"{side.busy_cores:.1f}" for side in sides), ""])
    if speed.allocator == "steady":
        plain = (f"~{side.system_allocator_step_ms:.{_digits(side)}f}" for side in sides)
        rows.append(["step ms, system allocator", *plain, ""])
    if result.memory:
        peaks = [result.memory[role] for role in ROLES]
        rows.append(["peak RAM MB", *(_megabytes(p.peak_resident_bytes) for p in peaks), ""])
        if result.device and result.device.name == "cuda":
            rows.append(["peak GPU MB", *(_megabytes(p.peak_gpu_bytes) for p in peaks), ""])
    return [row[:-1] for row in rows] if speed.verdict == "void" else rows


def _digits(side: SideSpeed) -> int:
    """Return the decimals that give a step time three significant digits."""
    return max(0, 2 - math.floor(math.log10(side.step_ms)))


def _megabytes(count: int | None) -> str:
    return "unknown" if count is None else f"{count / 1e6:.0f}"


def count_table(result: CompareResult) -> Table:
    rows = [
        [f"{count.counter} ({count.side})"]
        + ([f"{count.flops / 1e9:#.4g}", f"{count.params:,}"] if count.flops else ["failed", ""])
        for count in result.counts
    ]
    return [["counter", "GFLOPs per sample", "parameters"], *rows] if rows else []


def summary_lines(config: CompareConfig, result: CompareResult) -> list[str]:
    lines = [
        title(config),
        f"Parity     {result.parity.verdict}: {result.parity.reason}",
        f"Speed      {result.speed.verdict}: {speed_text(result.speed)}",
        *(f"Fault      {line}" for line in fault_lines(result)),
        f"Precision  {precision_text(result.precision)}",
        f"Set-up     {setup_text(config, result)}",
        *(f"Note       {note}" for note in notes(config, result)),
    ]
    for table in filter(None, (speed_table(result), count_table(result))):
        lines += ["", *table_lines(table)]
    return lines
