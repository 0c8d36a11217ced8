"""A comparison in words and tables, for the terminal, the run's description and the report."""

from dataclasses import replace

from ...backends.registry import ROLES
from ...core.errors import some
from ...parity.precision import Precision
from ...report.cost_text import counter_table, uncounted_text
from ...report.speed_text import longer_text, share_tables, speed_text
from ...report.terminal import Table, batch_text, figure, ratio_text, table_lines
from .config import CompareConfig
from .result import CompareResult
from .words import detail_lines, name_lines, note_lines


def title(config: CompareConfig) -> str:
    ours, theirs = (side_name(config, role) for role in ROLES)
    if config.base:
        return f"{config.candidate_model}: {config.base} vs the working tree"
    if config.model == config.candidate_model:
        return f"{config.model}: {ours} vs {theirs}"
    return f"{config.model} ({ours}) vs {config.candidate_model} ({theirs})"


def side_name(config: CompareConfig, role: str) -> str:
    chosen = (getattr(config, key) for key in (role, f"{role}_dtype", f"{role}_device"))
    return " ".join(filter(None, chosen))


def complaint(config: CompareConfig, result: CompareResult) -> str | None:
    if result.parity.verdict != "match":
        return f"parity is {result.parity.verdict}"
    return "the working tree is slower" if config.base and result.speed.takes_longer else None


def setup_text(config: CompareConfig, result: CompareResult) -> str:
    weights = f", weights from {config.weights.name}" if config.weights else ""
    weights += ", each side's own weights" if config.own_weights else ""
    weights += f", converted by {config.convert}" if config.convert else ""
    loss = f", {result.loss} as the loss" if result.loss not in (None, "cross-entropy") else ""
    device = f", {result.device.name} ({result.device.reason})" if result.device else ""
    if len(devices := dict.fromkeys(side.device for side in result.sides.values())) > 1:
        device = f", {' against '.join(devices)}"
    batches = replace(config.batches, size=result.batch_size or config.batch_size)
    threads = f"{config.threads} thread{'s' if config.threads > 1 else ''}"
    given = f"{batch_text(batches)}{weights}{loss}"
    dtypes = [side.dtype for side in result.sides.values()]
    given += f", {' against '.join(dtypes)}" if set(dtypes) - {"float32"} else ""
    mode = "dropout off in steps and timing" if result.mode == "train" else "inference only"
    return f"{given}{device}, {threads}, {mode}"


def sides_lines(config: CompareConfig, result: CompareResult) -> list[str]:
    """Name the versions, where the user chose an interpreter."""
    if not (result.sides and (config.reference_python or config.candidate_python)):
        return []
    named = (f"{s.backend} {s.version} (Python {s.python})" for s in result.sides.values())
    return [f"Sides      {' against '.join(named)}"]


def precision_text(precision: Precision) -> str:
    if not precision.steps:
        return "not measured"
    errors = (
        f"float32 output is off float64 by {precision.reference_errors[0]:.1e} (reference) "
        f"and {precision.candidate_errors[0]:.1e} (candidate)"
    )
    return f"{precision.finding}: {errors}" if precision.finding else errors


def notes(config: CompareConfig, result: CompareResult) -> list[str]:
    """Return what a reader must know before trusting the verdicts."""
    found = list(result.caveats)
    if result.float64_error:
        found.append(
            "parity was judged in float32, which misses subtler faults, because a side cannot run "
            f"in float64. {result.float64_error}"
        )
    found += [
        f"{len(names)} tensors that only the {role} has, such as {names[0]}, were not compared"
        for role, names in result.unpaired.items()
        if names
    ]
    if result.cost and result.cost.uncounted:
        found.append(f"the FLOPs leave out {uncounted_text(result.cost.uncounted)}")
    found += [
        f"the {role} took {side.compile_s:.1f} s to compile, which no step time includes"
        for role, side in result.sides.items()
        if side.compile_s is not None
    ]
    if obstacle := result.parity.location_error:
        found.append(f"the search for faulty layers ended early, so there may be more. {obstacle}")
    if idle := result.parity.without_gradient:
        found.append(
            f"{len(idle)} parameters, such as {idle[0]}, got no gradient on either side, "
            "so their training was not tested"
        )
    speed = result.speed
    if speed.mean_ratio:
        found.append("the usual step and all of the time disagree, so speed has no verdict")
    elif speed.verdict != "void" and (longer := longer_text([speed.more_s], config.precision)):
        crosses = f"crosses the margin of {100 * config.margin:g}%"
        lack = crosses if speed.verdict == "inconclusive" else "is wider than --precision"
        found.append(f"the interval {lack}; {longer}")
    return found


def speed_table(result: CompareResult) -> Table:
    speed = result.speed
    if speed.ratio is None or speed.interval is None:
        return []
    sides = [speed.sides[role] for role in ROLES]
    names = [result.sides[role].backend for role in ROLES]
    rows = [
        [
            f"{speed.allocator} allocator",
            *(ROLES if len(set(names)) == 1 else names),
            "ratio (interval)",
        ]
    ]
    for name, ratio in speed.phases.items() if result.mode == "train" else ():
        rows.append(
            [
                f"{name} ms",
                *(figure(s.phases_ms[name]) for s in sides),
                ratio_text(ratio.ratio, ratio.interval),
            ]
        )
    whole = ratio_text(speed.ratio, speed.interval)
    rows.append(["step ms", *(figure(side.step_ms) for side in sides), whole])
    rows.append(["step ms, 95th percentile", *(figure(side.p95_ms) for side in sides), ""])
    rates = [side.samples_per_s for side in sides]
    rows.append(["samples/s", *(f"{r:.2f}" if r < 10 else figure(r) for r in rates), ""])
    rows.append(["busy cores", *(f"{side.busy_cores:.1f}" for side in sides), ""])
    if speed.allocator == "steady":
        plain = (f"~{figure(side.system_allocator_step_ms)}" for side in sides)
        rows.append(["step ms, system allocator", *plain, ""])
    if result.memory:
        peaks = [result.memory[role] for role in ROLES]
        rows.append(["peak RAM MB", *(_megabytes(p.peak_resident_bytes) for p in peaks), ""])
        if any(side.device == "cuda" for side in result.sides.values()):
            rows.append(["peak GPU MB", *(_megabytes(p.peak_gpu_bytes) for p in peaks), ""])
    if result.mode == "infer":
        described = [result.sides[role] for role in ROLES]
        rows.append(["load s", *(figure(side.load_s) for side in described), ""])
        if any(side.file_bytes for side in described):
            sizes = (figure(side.file_bytes and side.file_bytes / 1e6) for side in described)
            rows.append(["file MB", *sizes, ""])
    return [row[:-1] for row in rows] if speed.verdict == "void" else rows


def _megabytes(count: int | None) -> str:
    return "unknown" if count is None else f"{count / 1e6:.0f}"


def count_table(result: CompareResult) -> Table:
    flops, params = (result.cost.flops, result.cost.params) if result.cost else (None, None)
    return counter_table(flops, params, result.counts, "GFLOPs per sample")


def summary_lines(config: CompareConfig, result: CompareResult) -> list[str]:
    lines = [
        title(config),
        f"Parity     {result.parity.verdict}: {result.parity.reason}",
        f"Speed      {result.speed.verdict}: {speed_text(result.speed)}",
        *detail_lines(result.parity),
        *([f"Precision  {precision_text(result.precision)}"] if result.mode == "train" else []),
        *sides_lines(config, result),
        *([f"Changed    {some(list(result.changed_files))}"] if result.changed_files else []),
        f"Set-up     {setup_text(config, result)}",
        *name_lines(result.inferred_names),
        *note_lines(result.parity, notes(config, result)),
    ]
    shares = share_tables(result.speed.modules, result.speed.operators)
    for table in filter(None, (speed_table(result), *shares, count_table(result))):
        lines += ["", *table_lines(table)]
    return lines
