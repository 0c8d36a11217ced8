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
class CostShare:
    """A stage, or a kind of work. Its time is from one further pass, with a hook on each module."""

    name: str
    time_ms: float
    flops: int
    bops: int


@dataclass(frozen=True)
class AgainstFloat:
    """A binary or bfloat16 model beside its float32 twin. `speed` is its time over the twin's."""

    float_flops: int
    ops: int  # FLOPs + BOPs / 64
    label_agreement: float
    float_latency_ms: Latency
    speed: Ratio | None
    verdict: SpeedVerdict


@dataclass(frozen=True)
class AgainstPtv3:
    """The user's model beside PTv3. `speed` is its time over PTv3's."""

    flops: int
    params: int
    latency_ms: Latency
    speed: Ratio | None
    verdict: SpeedVerdict


@dataclass(frozen=True)
class Measurement:
    """One size of input. The reference of `samples` is PTv3, or for PTv3 a matrix product."""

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
    uncounted: tuple[str, ...] = ()  # operators without a formula
    stages: tuple[CostShare, ...] = ()
    kinds: tuple[CostShare, ...] = ()
    gflops_per_s: float | None = None
    matmul_share: Ratio | None = None  # FLOPs per second, over those of a float32 matrix product
    against_float: AgainstFloat | None = None
    against_ptv3: AgainstPtv3 | None = None
    logits_sha256: str | None = None
    logits_rms: float | None = None
    class_counts: tuple[int, ...] = ()
    logits: Array | None = field(default=None, repr=False, compare=False)

    @property
    def pair(self) -> AgainstFloat | AgainstPtv3 | None:
        return self.against_float or self.against_ptv3

    @property
    def classes(self) -> Array | None:
        """Return each voxel's, unless the model gives no scores for each."""
        return None if self.logits is None or not self.class_counts else self.logits.argmax(1)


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
class Accuracy:
    """Over the scan's own points that have both a label and a prediction."""

    labels: str  # their name in the file
    points: int
    overall: float
    iou: tuple[float | None, ...]  # None for a class that is neither labelled nor predicted


@dataclass(frozen=True)
class Feeding:
    """How the user's model is called."""

    layout: str
    features: tuple[str, ...]
    arguments: str  # their names and shapes, in words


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
    kernels: str | None = None
    feeding: Feeding | None = None
    random_classes: str | None = None  # why they mean nothing
    miou: float | None = None
    accuracy: Accuracy | None = None

    repeats: ClassVar = Repeats(
        context=(
            *("input.name", "notes", "device", "kernels", "binary.kernel", "random_classes"),
            *(f"sizes.*.against_{other}.verdict" for other in ("float", "ptv3")),
        ),
        rounding=(
            *(f"sizes.*.{key}" for key in ("input_sha256", "logits_sha256", "class_counts")),
            *("sizes.*.against_float.label_agreement", "miou", "accuracy.overall", "accuracy.iou"),
        ),
        times=(
            *("input.read_ms", "latency_ms", "points_per_s", "binary.layer_alone"),
            *(f"sizes.*.{key}" for key in _TIMES.split()),
            *(f"sizes.*.{key}.*.time_ms" for key in ("stages", "kinds")),
            *(f"sizes.*.against_float.{key}" for key in ("float_latency_ms", "speed")),
            *(f"sizes.*.against_ptv3.{key}" for key in ("latency_ms", "speed")),
        ),
        tolerance=1e-4,  # of `logits_rms`, which is from float32
    )
