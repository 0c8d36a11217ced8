"""A point-cloud measurement as sentences and tables."""

from collections.abc import Sequence
from typing import Any

from ...measure.latency import Latency
from ...report.cost_text import giga
from ...report.terminal import Table, figure, ratio_text, table_lines
from .config import CloudConfig
from .design import LAYER_SIZE
from .result import Binary, CloudResult, CostShare, Measurement


def title(config: CloudConfig) -> str:
    model = config.config_file.stem if config.config_file else "PTv3 ScanNet base"
    scan = config.input.name if config.input else "a generated room"
    form = "binary" if config.binarize else "" if config.dtype == "float32" else config.dtype
    own = f"{config.model} against " if config.model else ""
    return f"{own}{model}{f', {form},' if form else ''} on {scan}"


def complaint(result: CloudResult) -> str | None:
    size = result.sizes[-1]
    if size.logits_rms is None or not size.logits_rms < float("inf"):
        return "the logits are not finite"
    if result.binary and size.against_float and size.against_float.verdict != "faster":
        return f"the binary model is not faster, but {size.against_float.verdict}"
    return None


def summary_lines(config: CloudConfig, result: CloudResult) -> list[str]:
    lines = [title(config), f"Latency    {latency_text(result.latency_ms)}"]
    facts = sentences(config, result)
    lines += [f"{subject:11}{text}" for subject, text in facts.items() if text]
    lines += [f"Note       {note}" for note in result.notes]
    for table in tables_of(result).values():
        lines += ["", *table_lines(table)] if table[1:] else []
    return lines


def sentences(config: CloudConfig, result: CloudResult) -> dict[str, str]:
    size = result.sizes[-1] if result.sizes else None
    weights = f"seeded weights (seed {config.seed})"
    if config.weight and result.weights_sha256:
        weights = f"{config.weight.name} (SHA-256 {result.weights_sha256[:12]})"
    params = f"{result.params:,} parameters, " if result.params else ""
    ptv3 = f"{config.design.type}, {weights}, revision {result.revision}"
    own = result.feeding and f"{config.model} takes {result.feeding.arguments}; against "
    kernels = f", {result.kernels} kernels" if result.kernels else ""
    return {
        "Cost": _cost_text(size) if size else "",
        "Binary" if result.binary else "Speed": _pair_text(result.binary, size) if size else "",
        "Throughput": _throughput_text(size) if size else "",
        "Classes": _classes_text(result),
        "Model": f"{params}{own or ''}{ptv3}",
        "Input": _input_text(result, size),
        "Set-up": f"{result.device.name if result.device else config.device}, "
        f"threads: {config.threads}, {config.dtype}, {config.allocator} allocator{kernels}",
    }


def _classes_text(result: CloudResult) -> str:
    parts = [f"they mean nothing, because {result.random_classes}"] if result.random_classes else []
    if (accuracy := result.accuracy) and result.miou is not None:
        parts.append(
            f"mIoU {result.miou:.1%} over {sum(iou is not None for iou in accuracy.iou)} classes, "
            f"accuracy {accuracy.overall:.1%} on {accuracy.points:,} points, taking the file's "
            f"`{accuracy.labels}` as the model's class numbers"
        )
    return "; ".join(parts)


def latency_text(latency: Latency | None) -> str:
    if latency is None:
        return "not measured"
    if latency.interval is None:
        return f"{figure(latency.median)} ms in one run"
    low, high = map(figure, latency.interval)
    several = latency.processes > 1
    return (
        f"median {figure(latency.median)} ms "
        f"(95% interval {'for a rerun ' if several else ''}{low} to {high}), "
        f"mean {figure(latency.mean)}, deviation {figure(latency.deviation)}, "
        f"p95 {figure(latency.p95)}, {latency.runs} runs in "
        + (f"{latency.processes} processes" if several else "one process")
    )


def _cost_text(size: Measurement) -> str:
    if size.flops is None:
        return ""
    if ptv3 := size.against_ptv3:
        lacking = f", without {', '.join(size.uncounted)} (no formula)" if size.uncounted else ""
        theirs = f"PTv3 has {giga(ptv3.flops)} GFLOPs and {ptv3.params:,} parameters"
        return f"{giga(size.flops)} GFLOPs{lacking}. {theirs}"
    if not (size.against_float and size.bops):
        return f"{giga(size.flops)} GFLOPs"
    return (
        f"{giga(size.flops)} GFLOPs and {giga(size.bops)} G binary operations, or "
        f"{giga(size.against_float.ops)} GOPs. The float model has "
        f"{giga(size.against_float.float_flops)} GFLOPs"
    )


def _pair_text(binary: Binary | None, size: Measurement) -> str:
    parts, speed = [], size.pair and size.pair.speed
    ratio = f"{ratio_text(speed.ratio, speed.interval)} times" if speed else "too few runs beside"
    if ptv3 := size.against_ptv3:
        parts.append(f"{ptv3.verdict}: {ratio} PTv3's {figure(ptv3.latency_ms.median)} ms")
    if twin := size.against_float:
        other = f"the float32 model's {figure(twin.float_latency_ms.median)} ms"
        parts += [f"{twin.verdict}: {ratio} {other}", f"{twin.label_agreement:.1%} of labels agree"]
    if binary:
        sizes = f"{figure(binary.float_bytes / 1e6)} MB to {figure(binary.packed_bytes / 1e6)} MB"
        parts.append(f"{binary.layers} layers, {sizes}, kernel: {binary.kernel}")
    return "; ".join(parts)


def _throughput_text(size: Measurement) -> str:
    parts = [f"{size.points_per_s:,.0f} points/s"] if size.points_per_s else []
    if size.gflops_per_s:
        parts.append(f"{figure(size.gflops_per_s)} GFLOP/s")
    if share := size.matmul_share:
        low, high = share.interval
        parts.append(f"{share.ratio:.0%} ({low:.0%} to {high:.0%}) of a matrix product's rate")
    if memory := size.memory:
        parts.append(f"peak RAM {memory.peak_resident_bytes / 1e6:.0f} MB")
        parts += [f"GPU {memory.peak_gpu_bytes / 1e6:.0f} MB"] if memory.peak_gpu_bytes else []
    return ", ".join(parts)


def _input_text(result: CloudResult, size: Measurement | None) -> str:
    source = result.input
    name = source.name if source.format == "generated" else f"{source.name} ({source.format})"
    text = f"{name}, {source.points:,} points"
    if size and size.voxels_by_level:
        text += f", voxels by level {' / '.join(f'{n:,}' for n in size.voxels_by_level)}"
    elif size:
        text += f", {size.num_points:,} voxels"
    times = {"reading": source.read_ms, "preprocessing": size and size.preprocess_ms}
    apart = [f"{name} {figure(ms)} ms" for name, ms in times.items() if isinstance(ms, float)]
    return f"{text}; apart from the latency: {', '.join(apart)}" if apart else text


def tables_of(result: CloudResult) -> dict[str, Table]:
    last = result.sizes[-1] if result.sizes else None
    return {
        "kinds": _share_table("kind", last.kinds if last else ()),
        "stages": _share_table("stage", last.stages if last else ()),
        "sizes": _size_table(result.sizes if result.sizes[1:] else ()),
        "layer": _layer_table(result.binary),
    }


def _share_table(heading: str, shares: Sequence[CostShare]) -> Table:
    total_ms, has_bops = sum(s.time_ms for s in shares), any(s.bops for s in shares)
    rows = [[heading, "ms", "of the time", "GFLOPs", "GBOPs"]]
    for s in shares:
        counts = [giga(count) if count else "" for count in (s.flops, s.bops)]
        rows.append([s.name, figure(s.time_ms), f"{s.time_ms / total_ms:.1%}", *counts])
    return [row[: 4 + has_bops] for row in rows]


def _size_table(sizes: Sequence[Measurement]) -> Table:
    rows = [["voxels", "median ms (interval)", "GFLOPs", "ms per GFLOP", "peak RAM MB"]]
    for size in sizes:
        if (latency := size.latency_ms) and size.flops and size.memory:
            median = ratio_text(latency.median, latency.interval) or figure(latency.median)
            per_gflop = figure(1e9 * latency.median / size.flops)
            megabytes = f"{size.memory.peak_resident_bytes / 1e6:.0f}"
            rows.append([f"{size.num_points:,}", median, giga(size.flops), per_gflop, megabytes])
    return rows


def _layer_table(binary: Binary | None) -> Table:
    return [[f"one layer, {LAYER_SIZE}³", "ms", "times as fast as float"]] + [
        [
            row.layer,
            figure(row.latency_ms.median),
            ratio_text(row.speedup.ratio, row.speedup.interval) if row.speedup else "",
        ]
        for row in (binary.layer_alone if binary else ())
    ]


def stored_tables(result: CloudResult) -> dict[str, list[dict[str, Any]]]:
    return {
        part: [
            {"voxels": size.num_points, **vars(share)}
            for size in result.sizes
            for share in getattr(size, part)
        ]
        for part in ("stages", "kinds")
    }
