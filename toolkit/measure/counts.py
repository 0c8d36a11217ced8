"""Parameters and operations per sample, as each third-party counter sees them."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Literal

from ..backends.pool import Pool
from ..backends.proxy import Worker
from ..core.arrays import Inputs
from ..core.errors import SamerunError
from ..worker.flops.counters import Counters
from ..worker.protocols import ModelSpec

# Counters differ by a few percent in whether they count normalisation and pooling. More than this
# means that one misses or doubles a layer.
MAX_DEVIATION = 0.05


@dataclass(frozen=True)
class Count:
    """A forward pass. `flops` is twice `macs`."""

    side: str
    counter: str
    status: Literal["ok", "failed"]
    params: int | None = None
    macs: int | None = None
    flops: int | None = None
    error: str | None = None
    deviation: float | None = None  # its MACs over ours, less 1
    flagged: bool = False


def compared_with(count: Count, our_macs: int | None, samples: int = 1) -> Count:
    """Scale a count of one sample to a batch, and compare it with ours for that batch."""
    if count.macs is None:
        return count
    macs = samples * count.macs
    deviation = macs / our_macs - 1 if our_macs else None
    flagged = deviation is not None and abs(deviation) > MAX_DEVIATION
    return replace(count, macs=macs, flops=2 * macs, deviation=deviation, flagged=flagged)


def count_operations(
    pool: Pool, worker: Worker, model: ModelSpec, shape: Sequence[int], inputs: Inputs | None = None
) -> Iterator[Count]:
    """Run the backend's counters on the CPU, on one sample of that shape or on `inputs`.

    The worker is fit for nothing else afterwards.
    """
    side = worker.spec.role
    with ExitStack() as replacements:
        for counter in worker.spec.backend.counters:
            if not worker.alive:
                (worker,) = replacements.enter_context(pool.running([worker.spec]))
            try:
                macs, params = worker.attach(Counters).other(counter, model, shape, inputs)
            except SamerunError as error:
                worker.close()  # it may be stuck in graph mode
                yield Count(side, counter, "failed", error=str(error))
                continue
            if macs > 0:
                yield Count(side, counter, "ok", params, macs, 2 * macs)
            else:
                yield Count(side, counter, "failed", error="it knows none of the model's layers")
