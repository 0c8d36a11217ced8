"""How a point-cloud measurement appears in MLflow."""

from ...core.records import Record
from .result import CloudResult, Measurement


def cloud_record(result: CloudResult) -> Record:
    """With several sizes, the voxels are the step, so that the UI draws the scaling."""
    record = Record(params={"resolved.revision": result.revision})
    record.params["resolved.weights_sha256"] = result.weights_sha256 or "seeded"
    record.add("model/params_millions", result.params and result.params / 1e6)
    if result.accuracy and result.miou is not None:
        record.add("accuracy/miou_percent", 100 * result.miou)
        record.add("accuracy/overall_percent", 100 * result.accuracy.overall)
    if result.kernels:
        record.tags["kernels"] = result.kernels
    for size in result.sizes:
        for key, value in _figures(size).items():
            record.add(key, value, size.num_points if result.sizes[1:] else 0)
        if size.pair:
            record.tags["speed.verdict"] = size.pair.verdict
    if result.binary:
        record.add("binary/packed_mb", result.binary.packed_bytes / 1e6)
        for row in result.binary.layer_alone:
            record.add(f"layer_alone_ms/{row.layer}", row.latency_ms.median)
    return record


def _figures(size: Measurement) -> dict[str, float | None]:
    share = size.matmul_share
    figures: dict[str, float | None] = {
        "input/voxels": size.num_points,
        "input/preprocess_ms": size.preprocess_ms,
        "model/gflops": size.flops and size.flops / 1e9,
        "throughput/points_per_s": size.points_per_s,
        "throughput/gflops_per_s": size.gflops_per_s,
        "throughput/matmul_percent": 100 * share.ratio if share else None,
        **{f"ms_by_kind/{kind.name}": kind.time_ms for kind in size.kinds},
        **{f"gflops_by_kind/{kind.name}": kind.flops / 1e9 for kind in size.kinds if kind.flops},
    }
    if latency := size.latency_ms:
        names = ("mean", "deviation", "median", "p95")
        figures |= {f"latency_ms/{name}": getattr(latency, name) for name in names}
    if memory := size.memory:
        figures["memory/peak_resident_mb"] = memory.peak_resident_bytes / 1e6
        figures["memory/peak_gpu_mb"] = memory.peak_gpu_bytes and memory.peak_gpu_bytes / 1e6
    if twin := size.against_float:
        kind = "binary" if size.bops else "bfloat16"
        figures |= {
            "binary/gbops": size.bops / 1e9 if size.bops else None,
            f"{kind}/float_latency_ms": twin.float_latency_ms.median,
            f"{kind}/label_agreement_percent": 100 * twin.label_agreement,
        }
    if ptv3 := size.against_ptv3:
        figures |= {"ptv3/latency_ms": ptv3.latency_ms.median, "ptv3/gflops": ptv3.flops / 1e9}
    figures["speed/ratio"] = size.pair.speed.ratio if size.pair and size.pair.speed else None
    return figures
