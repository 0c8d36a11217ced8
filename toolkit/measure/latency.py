"""The latency of single calls, timed in pairs against another side of the same process."""

import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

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


@dataclass(frozen=True)
class Latency:
    """In milliseconds. `interval` is the median's, and like `deviation` needs two runs."""

    mean: float
    deviation: float | None
    median: float
    p95: float
    interval: tuple[float, float] | None
    runs: int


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


def _median_interval(times: np.ndarray) -> tuple[float, float]:
    """Take it from the ranks. Under six times are too few for that, and are taken as log-normal."""
    count, tail = len(times), (1 - CONFIDENCE) / 2
    if rank := int(scipy.stats.binom.ppf(tail, count, 0.5)):
        return float(times[rank - 1]), float(times[-rank])
    logs = np.log(times)
    reach = scipy.stats.t.ppf(1 - tail, count - 1) * logs.std(ddof=1) / math.sqrt(count)
    return math.exp(logs.mean() - reach), math.exp(logs.mean() + reach)


def paired_ratio(samples: Sequence[Sample]) -> Ratio | None:
    return estimate_ratio(by_round(samples), _SHARED_PROCESS_SPREAD)
