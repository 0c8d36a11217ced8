"""The latency of single calls, timed in pairs against another side."""

import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy  # its parts load on first use, and a run that times nothing uses none

from ..backends.config import Allocator
from .ratios import CONFIDENCE, Ratio, estimate_ratio
from .speed import by_round
from .timing import Sample, Sampler, TimedSide, random_orders

_MAX_RUNS = 1000  # within a budget
_WARM_UP_SHARE = 0.15  # of the budget, at most
# Both sides share a heap and threads, so little is left of what makes two processes differ.
_SHARED_PROCESS_SPREAD = 0.002


@dataclass(frozen=True)
class Schedule:
    """A count that is None is chosen from the budget."""

    warmup: int | None
    runs: int | None
    budget_s: float

    def part(self, index: int, parts: int) -> "Schedule":
        """Return that of one of so many processes. Each warms up."""
        runs = self.runs and (self.runs + parts - 1 - index) // parts
        return Schedule(self.warmup, runs, self.budget_s / parts)


@dataclass(frozen=True)
class Latency:
    """In milliseconds. `interval` and `deviation` need two runs.

    From several processes, `interval` is for the median of a rerun. From one, it is for its own.
    """

    mean: float
    deviation: float | None
    median: float
    p95: float
    interval: tuple[float, float] | None
    runs: int
    processes: int = 1


def take_samples(
    sides: Sequence[TimedSide],
    schedule: Schedule,
    allocator: Allocator,
    seed: int,
    block_s: float = 0,
    clock: Callable[[], float] = time.monotonic,
) -> Iterator[Sample]:
    """Warm up, then yield pairs. A block is one call, unless `block_s` makes room for more."""
    rng, deadline = random.Random(seed), clock() + schedule.budget_s
    sampler = Sampler(sides, 0, clock)
    sampler.allocator = allocator
    if schedule.warmup is None:
        sampler.warm_up(_WARM_UP_SHARE * schedule.budget_s, [block_s] * 2)
    for _ in range(schedule.warmup or 0):
        sampler.sample(reference_first=True)
    if schedule.runs:
        yield from map(sampler.sample, random_orders(schedule.runs, rng))
        return
    if schedule.warmup == 0:  # then only a timed pair can tell how many will fit
        yield sampler.sample(reference_first=True)
    pairs = min(_MAX_RUNS, int((deadline - clock()) / sampler.pair_s))
    yield from sampler.samples(pairs, deadline - sampler.pair_s, rng)


def latency_of(seconds: Sequence[float]) -> Latency:
    times = 1000 * np.sort(seconds)
    return Latency(
        mean=float(times.mean()),
        deviation=float(times.std(ddof=1)) if len(times) > 1 else None,
        median=float(np.median(times)),
        p95=float(np.percentile(times, 95)),
        interval=_median_interval(times) if len(times) > 1 else None,
        runs=len(times),
    )


def latency_over(processes: Sequence[Sequence[float]]) -> Latency:
    """Take each process's seconds. Its median counts as one draw, as its runs share their luck."""
    whole = latency_of(np.concatenate(processes).tolist())
    if (count := len(processes)) < 2 or whole.interval is None:
        return whole
    logs = np.log([1000 * np.median(seconds) for seconds in processes])
    # A rerun's median is as uncertain as ours, so the variance of their difference is twice that.
    reach = (
        scipy.stats.t.ppf((1 + CONFIDENCE) / 2, count - 1) * scipy.stats.sem(logs) * math.sqrt(2)
    )
    ends = np.exp(np.add.outer([logs.mean(), math.log(whole.median)], [-reach, reach]))
    low, high = min(ends.min(), whole.interval[0]), max(ends.max(), whole.interval[1])
    return replace(whole, interval=(float(low), float(high)), processes=count)


def _median_interval(times: np.ndarray) -> tuple[float, float]:
    """Take it from the ranks. Under six times are too few for that, and are taken as log-normal."""
    count, tail = len(times), (1 - CONFIDENCE) / 2
    if rank := int(scipy.stats.binom.ppf(tail, count, 0.5)):
        return float(times[rank - 1]), float(times[-rank])
    logs = np.log(times)
    reach = scipy.stats.t.ppf(1 - tail, count - 1) * logs.std(ddof=1) / math.sqrt(count)
    return math.exp(logs.mean() - reach), math.exp(logs.mean() + reach)


def paired_ratio(samples: Sequence[Sample], spread: float | None = None) -> Ratio | None:
    """`spread` is for sides in two processes, as `estimate_ratio` takes it."""
    return estimate_ratio(by_round(samples), spread or _SHARED_PROCESS_SPREAD)
