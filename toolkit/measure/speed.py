"""Summarises timing samples as a speed result."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from statistics import median, quantiles

from ..backends.config import Allocator
from ..backends.registry import ROLES
from ..worker.stopwatch import Block
from .ratios import (
    CONFIDENCE,
    Noise,
    Ratio,
    SpeedVerdict,
    belying_ratio,
    estimate_ratio,
    posterior_of,
    speed_verdict,
)
from .shares import Share
from .stopping import more_seconds
from .timing import Sample

# How much two processes of one program typically differ. Under the system allocator ResNet-18
# showed 5% at 224 px and 19% at 64 px.
PROCESS_SPREAD = {"steady": 0.01, "system": 0.1}


@dataclass(frozen=True)
class SideSpeed:
    """Medians over a side's blocks, and how its CPU time compares with its wall time."""

    step_ms: float
    phases_ms: dict[str, float]
    samples_per_s: float
    busy_cores: float
    system_allocator_step_ms: float | None  # as in a plain script: from few blocks, so rough
    p95_ms: float | None = None  # of single steps


@dataclass(frozen=True)
class Speed:
    verdict: SpeedVerdict = "inconclusive"
    ratio: float | None = None
    interval: tuple[float, float] | None = None
    confidence: float = CONFIDENCE
    margin: float | None = None
    allocator: Allocator | None = None
    rounds: int = 0
    phases: dict[str, Ratio] = field(default_factory=dict)
    sides: dict[str, SideSpeed] = field(default_factory=dict)
    seconds: float | None = None  # of sampling
    more_s: float | None = None  # that a verdict, or the precision that was asked for, would take
    noise: Noise | None = None
    mean_ratio: float | None = None  # of all the time, given where that belies the usual step's
    modules: tuple[Share, ...] = ()  # that account for `faster` or `slower`
    operators: tuple[Share, ...] = ()
    samples: tuple[Sample, ...] = ()

    @property
    def takes_longer(self) -> bool:
        """In its usual step, or over all of them."""
        return self.mean_ratio > 1 if self.mean_ratio else self.verdict == "slower"

    @property
    def judged_samples(self) -> list[Sample]:
        return [sample for sample in self.samples if sample.allocator == self.allocator]


def summarise_speed(
    taken: Sequence[Sample],
    allocator: Allocator,
    batch_size: int,
    margin: float,
    seconds: float | None = None,
    precision: float | None = None,
) -> Speed:
    """Judge the samples of one allocator. With too few for an interval, only keep them."""
    unjudged = Speed(margin=margin, allocator=allocator, samples=tuple(taken))
    samples = unjudged.judged_samples
    if not samples:
        return unjudged
    sides = {
        role: _side_speed(
            [getattr(sample, role) for sample in samples],
            [getattr(sample, role) for sample in taken if sample.allocator == "system"],
            batch_size,
        )
        for role in ROLES
    }

    def ratio_of(time_s: Callable[[Block], float]) -> Ratio | None:
        return estimate_ratio(by_round(samples, time_s), PROCESS_SPREAD[allocator])

    if not (posterior := posterior_of(by_round(samples), PROCESS_SPREAD[allocator])):
        return unjudged
    whole = posterior.ratio()
    ours, theirs = samples[0].reference.phases_s, samples[0].candidate.phases_s
    phases = {name: ratio_of(_phase(name)) for name in ours if name in theirs}  # a graph has one
    mean_ratio = belying_ratio(by_round(samples), whole, margin)
    return replace(
        unjudged,
        verdict="inconclusive" if mean_ratio else speed_verdict(whole.interval, margin),
        mean_ratio=mean_ratio,
        ratio=whole.ratio,
        interval=whole.interval,
        rounds=len({sample.round for sample in samples}),
        phases={name: ratio for name, ratio in phases.items() if ratio},
        sides=sides,
        seconds=seconds,
        more_s=seconds and more_seconds(whole, seconds, margin, precision),
        noise=posterior.noise,
    )


def by_round(
    samples: Sequence[Sample], seconds: Callable[[Block], float] = lambda block: block.total_s
) -> list[list[tuple[float, float]]]:
    """Return each round's (reference, candidate) times."""
    rounds = defaultdict(list)
    for sample in samples:
        rounds[sample.round].append((seconds(sample.reference), seconds(sample.candidate)))
    return list(rounds.values())


def _phase(name: str) -> Callable[[Block], float]:
    return lambda block: block.phases_s[name]


def _side_speed(blocks: Sequence[Block], system: Sequence[Block], batch_size: int) -> SideSpeed:
    step_s = median(block.total_s for block in blocks)
    wall_s = sum(block.total_s for block in blocks)
    calls = [seconds for block in blocks for seconds in block.some_calls_s]
    return SideSpeed(
        step_ms=1000 * step_s,
        phases_ms={name: 1000 * median(map(_phase(name), blocks)) for name in blocks[0].phases_s},
        samples_per_s=batch_size / step_s,
        busy_cores=sum(block.cpu_s for block in blocks) / wall_s,
        system_allocator_step_ms=1000 * median(b.total_s for b in system) if system else None,
        p95_ms=1000 * quantiles(calls, n=20, method="inclusive")[-1] if len(calls) > 1 else None,
    )
