"""Parameters and operations per sample, as each third-party counter sees them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from toolkit.backends.pool import running
from toolkit.backends.process import WorkerSpec
from toolkit.errors import SamerunError


@dataclass(frozen=True)
class Count:
    """The forward pass of one sample. `flops` is twice `macs`."""

    side: str
    counter: str
    status: Literal["ok", "failed"]
    params: int | None = None
    macs: int | None = None
    flops: int | None = None
    error: str | None = None


def count_operations(
    spec: WorkerSpec, source: dict[str, Any], input_shape: Sequence[int]
) -> list[Count]:
    """Run the backend's counters on the CPU, in a worker that they are free to break."""
    pending, counts = list(spec.backend.counters), []
    while pending:
        with running([spec]) as (worker,):
            while pending:
                counter = pending.pop(0)
                try:
                    macs, params = worker.call(
                        "count", counter=counter, source=source, input_shape=input_shape
                    )
                except SamerunError as error:
                    counts.append(Count(spec.role, counter, "failed", error=str(error)))
                    break  # the worker may be dead, or stuck in graph mode
                counts.append(_counted(spec.role, counter, macs, params))
    return counts


def _counted(side: str, counter: str, macs: int, params: int) -> Count:
    if macs <= 0:
        return Count(side, counter, "failed", error="it knows none of the model's layers")
    return Count(side, counter, "ok", params, macs, 2 * macs)
