"""How a speed table appears in MLflow."""

from ...core.records import Record
from .result import SpeedResult, worst_mark


def speed_record(result: SpeedResult) -> Record:
    record = Record()
    if result.input_shape:
        record.params["resolved.input_shape"] = ",".join(map(str, result.input_shape))
    if result.parity:
        record.tags["parity.verdict"] = result.parity
    if mark := worst_mark(row.mark for row in result.rows):
        record.tags["speed.mark"] = mark
    for row in result.rows:
        size = f"workers_{row.processes}" if row.kind == "loader" else f"batch_{row.batch_size}"
        for figure in ("relative_speed", "reference_ms", "candidate_ms"):
            is_void = row.verdict == "void" and figure == "relative_speed"
            record.add(f"{figure}/{row.kind}_{size}", None if is_void else getattr(row, figure))
    return record
