"""Summarises timing samples as a speed result."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import median

from toolkit.measure.ratios import CONFIDENCE, Ratio, SpeedVerdict, estimate_ratio, speed_verdict
from toolkit.measure.timing import Block, Sample


@dataclass(frozen=True)
class SideSpeed:
    """Medians over a side's blocks, and how its CPU time compares with its wall time."""

    step_ms: float
    phases_ms: dict[str, float]
    samples_per_s: float
    busy_cores: float
    kernel_share: float


@dataclass(frozen=True)
class Speed:
    verdict: SpeedVerdict = "inconclusive"
    ratio: float | None = None
    interval: tuple[float, float] | None = None
    confidence: float = CONFIDENCE
    margin: float | None = None
    rounds: int = 0
    phases: dict[str, Ratio] = field(default_factory=dict)
    sides: dict[str, SideSpeed] = field(default_factory=dict)
    samples: tuple[Sample, ...] = ()


def summarise_speed(samples: Sequence[Sample], batch_size: int, margin: float) -> Speed:
    """Judge the samples. With too few for an interval, only the samples themselves are kept."""
    unjudged = Speed(margin=margin, samples=tuple(samples))
    if not samples:
        return unjudged
    sides = {
        "reference": _side_speed([sample.reference for sample in samples], batch_size),
        "candidate": _side_speed([sample.candidate for sample in samples], batch_size),
    }
    kernel_share = max(side.kernel_share for side in sides.values())

    def ratio_of(seconds: Callable[[Block], float]) -> Ratio | None:
        rounds = defaultdict(list)
        for sample in samples:
            rounds[sample.round].append((seconds(sample.reference), seconds(sample.candidate)))
        return estimate_ratio(list(rounds.values()), kernel_share)

    whole = ratio_of(lambda block: block.total_s)
    if whole is None:
        return unjudged
    phases = {name: ratio_of(_phase(name)) for name in samples[0].reference.phases_s}
    return Speed(
        speed_verdict(whole.interval, margin),
        whole.ratio,
        whole.interval,
        margin=margin,
        rounds=len({sample.round for sample in samples}),
        phases={name: ratio for name, ratio in phases.items() if ratio},
        sides=sides,
        samples=tuple(samples),
    )


def _phase(name: str) -> Callable[[Block], float]:
    return lambda block: block.phases_s[name]


def _side_speed(blocks: Sequence[Block], batch_size: int) -> SideSpeed:
    step_s = median(block.total_s for block in blocks)
    wall_s = sum(block.total_s for block in blocks)
    return SideSpeed(
        step_ms=1000 * step_s,
        phases_ms={name: 1000 * median(map(_phase(name), blocks)) for name in blocks[0].phases_s},
        samples_per_s=batch_size / step_s,
        busy_cores=sum(block.cpu_s for block in blocks) / wall_s,
        kernel_share=sum(block.kernel_s for block in blocks) / wall_s,
    )
