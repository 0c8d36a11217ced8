"""Parameters and operations per sample, as each third-party counter sees them."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Literal

from toolkit.backends.pool import running
from toolkit.backends.process import Worker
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


def count_operations(worker: Worker, source: dict[str, Any], shape: Sequence[int]) -> list[Count]:
    """Run the backend's counters on the CPU. The worker is fit for nothing else afterwards."""
    return list(_counts(worker, source, shape))


def _counts(worker: Worker, source: dict[str, Any], shape: Sequence[int]) -> Iterator[Count]:
    side = worker.spec.role
    with ExitStack() as replacements:
        for counter in worker.spec.backend.counters:
            if not worker.alive:
                (worker,) = replacements.enter_context(running([worker.spec]))
            try:
                macs, params = worker.call("count", counter=counter, source=source, shape=shape)
            except SamerunError as error:
                worker.close()  # it may be stuck in graph mode
                yield Count(side, counter, "failed", error=str(error))
                continue
            if macs > 0:
                yield Count(side, counter, "ok", params, macs, 2 * macs)
            else:
                yield Count(side, counter, "failed", error="it knows none of the model's layers")
