"""What a comparison found. Its fields are the keys of result.json: see docs/formats.md."""

from dataclasses import dataclass, field

from toolkit.backends.devices import DeviceChoice
from toolkit.measure.counts import Count
from toolkit.measure.flops import Cost
from toolkit.measure.memory import Memory
from toolkit.measure.speed import Speed
from toolkit.parity.precision import Precision
from toolkit.parity.verdict import Parity


@dataclass(frozen=True)
class SideInfo:
    backend: str
    model: str
    version: str
    python: str
    numpy: str
    gpu: str | None
    params: int
    compile_s: float | None = None  # of a float32 training step, where the backend compiles


@dataclass(frozen=True)
class CompareResult:
    """Any part may still be empty: a run that is stopped keeps what it had."""

    device: DeviceChoice | None = None
    sides: dict[str, SideInfo] = field(default_factory=dict)
    checkpoint: str | None = None
    parity: Parity = field(default_factory=Parity)
    precision: Precision = field(default_factory=Precision)
    counts: tuple[Count, ...] = ()
    speed: Speed = field(default_factory=Speed)
    memory: dict[str, Memory] = field(default_factory=dict)
    loss: str | None = None
    unpaired: dict[str, list[str]] = field(default_factory=dict)
    float64_error: str | None = None  # why parity had to be judged in float32
    caveats: tuple[str, ...] = ()
    cost: Cost | None = None  # of one sample, by our own counter
    cost_side: str | None = None
    cost_error: str | None = None
