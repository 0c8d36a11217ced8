"""What `flops` finds. The fields are the keys of its result.json."""

from dataclasses import dataclass
from typing import ClassVar

from ...backends.devices import DeviceChoice
from ...core.job import Repeats
from ...measure.counts import Count
from ...measure.flops import KindCost, ModuleCost, Uncounted


@dataclass(frozen=True)
class FlopsResult:
    """The fields of a `Cost` for the whole batch, and the other counters' figures for the same."""

    device: DeviceChoice | None = None
    flops: int | None = None
    macs: int | None = None
    params: int | None = None
    uncounted: tuple[Uncounted, ...] = ()
    kinds: tuple[KindCost, ...] = ()
    modules: tuple[ModuleCost, ...] = ()
    counts: tuple[Count, ...] = ()

    repeats: ClassVar = Repeats(context=("device", "counts"))
