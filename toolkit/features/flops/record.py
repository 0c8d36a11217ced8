"""How a count of FLOPs appears in MLflow."""

import re

from ...core.records import Record
from .config import FlopsConfig
from .result import FlopsResult


def flops_record(config: FlopsConfig, result: FlopsResult) -> Record:
    record = Record(
        params={
            "resolved.batch_size": str(config.batch_size),
            "resolved.input_shape": ",".join(map(str, config.input_shape)),
            "resolved.oneflow_model": str(config.oneflow_model or "none"),
        }
    )
    if result.flops is None or result.macs is None or result.params is None:
        return record
    record.add("model/gflops", result.flops / 1e9)
    record.add("model/gmacs", result.macs / 1e9)
    record.add("model/params_millions", result.params / 1e6)
    for kind in result.kinds:  # a layer may declare any name, and a key refuses most signs
        record.add(
            f"gflops_by_kind/{re.sub(r'[^A-Za-z0-9]', '_', kind.kind)[:100]}", kind.flops / 1e9
        )
    if operators := sorted({item.operator for item in result.uncounted}):
        record.tags["flops.uncounted"] = ", ".join(operators)[:1000]
    for count in result.counts:
        record.add(f"gflops_by_counter/{count.counter}", count.flops and count.flops / 1e9)
        if count.error:
            record.tags[f"counter.{count.counter}"] = f"failed: {count.error}"
        elif count.flagged:
            record.tags[f"counter.{count.counter}"] = f"off by {count.deviation:+.1%}"
    return record
