"""The operation counts of a comparison: ours, then each side's third-party counters'."""

from collections.abc import Sequence
from typing import Any

from ...backends.process import Worker
from ...core.errors import SamerunError
from ...measure.counts import compared_with, count_operations
from ...measure.flops import summarise_cost
from .config import CompareConfig


def count_sides(workers: Sequence[Worker], config: CompareConfig) -> dict[str, Any]:
    """Return the fields of the result, for one sample. The workers are of no use afterwards."""
    sample, _ = config.batches.one_sample()
    sides = [(w, model.for_worker()) for w, model in zip(workers, config.models, strict=True)]
    cost, side, error = None, None, "it counts PyTorch models only"
    if ours := next((both for both in sides if both[0].spec.backend.framework == "torch"), None):
        try:
            counted = ours[0].call("count_macs", source=ours[1], seed=config.seed, inputs=sample)
            cost, side = summarise_cost(counted), ours[0].spec.role
        except SamerunError as failure:  # the verdicts do not depend on it
            error = str(failure)
    counts = [
        compared_with(count, cost.macs if cost else None)
        for worker, source in sides
        for count in count_operations(
            worker, source, config.input_shape, sample if config.inputs else None
        )
    ]
    return {
        "cost": cost,
        "cost_side": side,
        "cost_error": None if cost else error,
        "counts": tuple(counts),
    }
