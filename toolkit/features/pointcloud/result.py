"""What `pointcloud` finds. The fields are the keys of its result.json."""

from dataclasses import dataclass, field
from typing import ClassVar

from ...backends.devices import DeviceChoice
from ...core.arrays import Array
from ...core.job import Repeats
from ...measure.latency import Latency
from ...measure.memory import Memory
from ...measure.ratios import Ratio, SpeedVerdict
from ...measure.timing import Sample


@dataclass(frozen=True)
class Share:
    """A stage, or a kind of work. Its time is from one further pass, with a hook on each module."""

    name: str
    time_ms: float
    flops: int
    bops: int


@dataclass(frozen=True)
class AgainstFloat:
    """A binary model beside its float twin. `speed` is binary time over float time."""

    float_flops: int
    ops: int  # FLOPs + BOPs / 64
    label_agreement: float
    float_latency_ms: Latency
    speed: Ratio | None
    verdict: SpeedVerdict


@dataclass(frozen=True)
class Measurement:
    """One size of input. In `samples`, the reference is a matrix product or the float twin."""

    num_points: int
    input_sha256: str
    preprocess_ms: float | None
    samples: tuple[Sample, ...] = ()
    latency_ms: Latency | None = None
    points_per_s: float | None = None
    memory: Memory | None = None
    voxels_by_level: tuple[int, ...] = ()
    flops: int | None = None
    bops: int | None = None
    stages: tuple[Share, ...] = ()
    kinds: tuple[Share, ...] = ()
    gflops_per_s: float | None = None
    matmul_share: Ratio | None = None  # FLOPs per second, over those of a float32 matrix product
    against_float: AgainstFloat | None = None
    logits_sha256: str | None = None
    logits_rms: float | None = None
    class_counts: tuple[int, ...] = ()
    logits: Array | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True)
class LayerTime:
    """A square layer alone. `speedup` is the float layer's time over this one's."""

    layer: str
    latency_ms: Latency
    speedup: Ratio | None = None


@dataclass(frozen=True)
class Binary:
    kernel: str
    layers: int
    calibrated_layers: int  # those whose scale came from the input
    float_bytes: int
    packed_bytes: int
    layer_alone: tuple[LayerTime, ...] = ()


@dataclass(frozen=True)
class CloudSource:
    name: str
    format: str
    points: int
    read_ms: float | None


_TIMES = "preprocess_ms samples latency_ms points_per_s memory gflops_per_s matmul_share"


@dataclass(frozen=True)
class CloudResult:
    """From `num_points` to `points_per_s`, the fields repeat those of the last of `sizes`."""

    revision: str
    input: CloudSource
    notes: tuple[str, ...]
    weights_sha256: str | None
    device: DeviceChoice | None = None
    params: int | None = None
    num_points: int | None = None
    flops: int | None = None
    bops: int | None = None
    latency_ms: Latency | None = None
    points_per_s: float | None = None
    binary: Binary | None = None
    sizes: tuple[Measurement, ...] = ()

    repeats: ClassVar = Repeats(
        context=("input.name", "notes", "device", "binary.kernel", "sizes.*.against_float.verdict"),
        rounding=(
            *(f"sizes.*.{key}" for key in ("input_sha256", "logits_sha256", "class_counts")),
            "sizes.*.against_float.label_agreement",
        ),
        times=(
            *("input.read_ms", "latency_ms", "points_per_s", "binary.layer_alone"),
            *(f"sizes.*.{key}" for key in _TIMES.split()),
            *(f"sizes.*.{key}.*.time_ms" for key in ("stages", "kinds")),
            *(f"sizes.*.against_float.{key}" for key in ("float_latency_ms", "speed")),
        ),
        tolerance=1e-4,  # of `logits_rms`, which is from float32
    )
