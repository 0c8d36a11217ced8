"""How a comparison appears in MLflow. The UI labels with two decimals, hence ms, MB and GFLOPs."""

from dataclasses import asdict

from ...backends.registry import ROLES
from ...core.records import Record
from ...parity.verdict import Step
from .config import CompareConfig
from .result import CompareResult
from .sweep import SweepResult


def compare_record(config: CompareConfig, result: CompareResult) -> Record:
    """Return the parent with the verdicts, and a child for each side, with the same keys."""
    record = Record(
        params={
            "resolved.allocator": config.allocator,
            "resolved.batch_size": str(result.batch_size or config.batch_size),
            "resolved.candidate_model": str(config.candidate_model),
            "resolved.input_shape": ",".join(map(str, config.input_shape)),
        },
        tags={"parity.verdict": result.parity.verdict, "speed.verdict": result.speed.verdict},
    )
    if result.parity.checks:
        record.tags["parity.rule"] = result.parity.rule
    if layers := [
        fault.layer or "(model)" for fault in result.parity.faults if fault.layer is not None
    ]:
        record.tags["parity.faulty_layers"] = ", ".join(layers)[:1000]
    if result.precision.finding:
        record.tags["precision.finding"] = result.precision.finding
    _add_numbers(record, result)
    _add_speed(record, result)
    _add_counts(record, result)
    for role, side in result.sides.items():
        record.children[f"{role}: {side.backend}"] = _child(role, config, result)
    return record


def sweep_record(result: SweepResult) -> Record:
    """Return the run above several models' runs."""
    record = Record(tags={"parity.verdict": result.parity.verdict})
    for verdict in ("match", "mismatch", "inconclusive"):
        ended = [row for row in result.models if row.status == "FINISHED"]
        record.add(f"models/{verdict}", sum(row.parity.verdict == verdict for row in ended))
    record.add("models/failed", sum(row.status == "FAILED" for row in result.models))
    return record


def _steps_by_dtype(result: CompareResult) -> dict[str, tuple[Step, ...]]:
    return {"float32": result.precision.steps, result.parity.steps_dtype: result.parity.steps}


def _add_numbers(record: Record, result: CompareResult) -> None:
    record.add("parity/largest_error", result.parity.largest_error)
    if agreement := result.parity.agreement:
        record.add("parity/cosine", agreement.cosine)
        record.add("parity/top1_agreement", agreement.top1)
    for check in result.parity.checks:
        record.add(f"parity/{check.quantity}_error", check.error, check.step)
    for dtype, steps in _steps_by_dtype(result).items():
        for step in steps:
            for key, value in asdict(step).items():
                if key != "step":
                    record.add(f"{dtype}/{key}", value, step.step)


def _add_speed(record: Record, result: CompareResult) -> None:
    speed = result.speed
    if speed.interval and speed.verdict != "void":
        record.add("speed/ratio", speed.ratio)
        record.add("speed/ratio_low", speed.interval[0])
        record.add("speed/ratio_high", speed.interval[1])
        for name, phase in speed.phases.items():
            record.add(f"speed/{name}_ratio", phase.ratio)


def _add_counts(record: Record, result: CompareResult) -> None:
    if result.cost:
        record.add("gflops_per_sample/samerun", result.cost.flops / 1e9)
    for count in result.counts:
        name = f"{count.side}_{count.counter}"
        if count.flops is None or count.params is None:
            record.tags[f"counter.{name}"] = f"failed: {count.error}"
        else:
            record.add(f"gflops_per_sample/{name}", count.flops / 1e9)
            record.add(f"params_millions/{name}", count.params / 1e6)


def _child(role: str, config: CompareConfig, result: CompareResult) -> Record:
    side = result.sides[role]
    child = Record(
        params={
            "side": role,
            "backend": side.backend,
            "version": side.version,
            "python": side.python,
            "model": side.model,
            "dtype": side.dtype,
            "batch_size": str(result.batch_size or config.batch_size),
        },
        description=[f"The {role}: {side.model} in {side.backend}. The parent has the verdicts."],
    )
    for dtype, steps in _steps_by_dtype(result).items():
        for step in steps:
            child.add(f"loss/{dtype}", getattr(step, f"{role}_loss"), step.step)
    errors = result.precision.reference_errors, result.precision.candidate_errors
    for index, error in enumerate(errors[ROLES.index(role)]):
        child.add("precision/float32_error", error, index)
    child.add("model/params_millions", side.params / 1e6)
    if result.cost and (role == result.cost_side or result.parity.verdict == "match"):
        child.params["counter"] = "samerun"
        child.add("model/gflops_per_sample", result.cost.flops / 1e9)
    elif count := next((c for c in result.counts if c.side == role and c.flops), None):
        child.params["counter"] = count.counter
        child.add("model/gflops_per_sample", count.flops and count.flops / 1e9)
    child.add("time/compile_s", side.compile_s)
    child.add("time/load_s", side.load_s)
    child.add("model/file_mb", side.file_bytes and side.file_bytes / 1e6)
    if timed := result.speed.sides.get(role):
        child.add("time/step_ms", timed.step_ms)
        child.add("time/step_p95_ms", timed.p95_ms)
        child.add("time/system_allocator_step_ms", timed.system_allocator_step_ms)
        for name, milliseconds in timed.phases_ms.items():
            child.add(f"time/{name}_ms", milliseconds)
        child.add("throughput/samples_per_s", timed.samples_per_s)
        child.add("throughput/busy_cores", timed.busy_cores)
    if memory := result.memory.get(role):
        child.add("memory/peak_resident_mb", memory.peak_resident_bytes / 1e6)
        child.add("memory/peak_gpu_mb", memory.peak_gpu_bytes and memory.peak_gpu_bytes / 1e6)
    return child
