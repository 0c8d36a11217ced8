"""The timing engine: short blocks in random paired order, over several fresh pairs of processes.

It knows nothing of models. A side is anything that runs a block of calls and reports its times.
"""

import itertools
import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial

from ..backends.config import Allocator
from ..worker.stopwatch import Block

MIN_PAIRS = 3  # fewer say next to nothing about the noise
ROUND_PAIRS = 5  # the fewest of which one is trimmed at each end
SAMPLING_PER_OVERHEAD = 4  # a fresh pair of processes is sampled long enough to repay its start
BLOCK_S = 0.02  # long enough to dwarf waking a worker, short enough to share its neighbour's noise
_STEADY = 0.95  # warm once a block takes at least this share of the time of the one before
_AS_BEFORE = 1.1  # or at most this many times what it took in the round before
_WARM_UP_SHARE = 0.1  # of the budget, at most, in each round
_SYSTEM_ROUNDS, _SYSTEM_S = 2, 0.5  # in these, so long is sampled before the allocator is steady
_MIN_OVERHEAD_S = 0.4  # ending two processes and judging the round take time too
_ALIKE = 1.5  # sides within this factor get blocks of equally many calls


@dataclass(frozen=True)
class Sample:
    """A block of each side, run one straight after the other."""

    round: int
    allocator: Allocator
    reference_first: bool
    reference: Block
    candidate: Block


TimedSide = Callable[[int], Block]


@dataclass(frozen=True)
class Round:
    """A fresh reference and candidate, and how to make their allocators steady, if wanted."""

    sides: Sequence[TimedSide]
    steady_allocator: Callable[[], None] | None = None
    if_last: Callable[[], None] = lambda: None  # what else to do with them, once sampling has ended


def time_pairs(
    open_round: Callable[[], AbstractContextManager[Round]],
    budget_s: float,
    seed: int,
    record: Callable[[Sample], None],
    clock: Callable[[], float] = time.monotonic,
    is_enough: Callable[[], bool] = lambda: False,
) -> None:
    """Take samples until `is_enough`, or until the budget is spent, and hand each to `record`.

    The budget starts once the first pair of processes is ready. It is overrun only for the least
    that gives an interval. How much a round samples never depends on the ratio seen so far.
    """
    rng, deadline, sampler = random.Random(seed), math.inf, None
    for index in itertools.count():
        opened = clock()
        with open_round() as current:
            deadline = min(deadline, clock() + budget_s)
            sampler = Sampler(current.sides, index, clock, sampler)
            system = _make_ready(current, sampler, budget_s, index < _SYSTEM_ROUNDS, rng)
            for sample in system:
                record(sample)
            pair_s = sampler.pair_s
            overhead_s = clock() - opened - len(system) * pair_s
            sampling_s = _plan(deadline - clock(), overhead_s, pair_s, index)
            for sample in sampler.samples(int(sampling_s / pair_s), deadline - pair_s, rng):
                record(sample)
            if is_enough() or clock() + overhead_s + MIN_PAIRS * pair_s > deadline:
                return current.if_last()


def _make_ready(
    current: Round, sampler: "Sampler", budget_s: float, wants_system: bool, rng: random.Random
) -> list[Sample]:
    """Warm both sides up. Return any samples from before the allocator was made steady."""
    warm_up = partial(sampler.warm_up, _WARM_UP_SHARE * budget_s, [min(BLOCK_S, budget_s / 50)] * 2)
    system = []
    if current.steady_allocator and wants_system:
        warm_up()
        pairs = max(1, int(min(_SYSTEM_S, budget_s / 40) / sampler.pair_s))
        system = list(map(sampler.sample, random_orders(pairs, rng)))
    if current.steady_allocator:
        current.steady_allocator()
        sampler.allocator = "steady"
    if system:
        sampler.sample(reference_first=True)  # the heap grows to its full size
    else:
        warm_up()
    return system


def _plan(left_s: float, overhead_s: float, pair_s: float, index: int) -> float:
    """Return how long this round samples, so that equal ones fill the rest of the budget."""
    repaid = min(1 + index, SAMPLING_PER_OVERHEAD)  # less at first, for a clear case to end soon
    round_s = overhead_s + max(repaid * max(overhead_s, _MIN_OVERHEAD_S), ROUND_PAIRS * pair_s)
    # One round cannot tell how processes differ, so a second is worth more than its cost in pairs.
    two_fit = not index and left_s >= overhead_s + 4 * MIN_PAIRS * pair_s
    rounds = max(2 if two_fit else 1, round((left_s + overhead_s) / round_s))
    return (left_s + overhead_s) / rounds - overhead_s


class Sampler:
    """Runs pairs of blocks in one round, and knows what the cheapest pair has cost."""

    def __init__(
        self,
        sides: Sequence[TimedSide],
        index: int,
        clock: Callable[[], float],
        earlier: "Sampler | None" = None,
    ) -> None:
        """`earlier` has sampled the same work: it knows a block's size and a warm call's time."""
        self._sides, self._index, self._clock = sides, index, clock
        self.calls: list[int] = list(earlier.calls) if earlier else [1, 1]  # in a block
        self._warm_s: list[float] = earlier._latest_s if earlier else [0.0, 0.0]
        self._latest_s: list[float] = self._warm_s
        self.allocator: Allocator = "system"
        self.pair_s = math.inf

    def sample(self, reference_first: bool) -> Sample:
        started = self._clock()
        order = (0, 1) if reference_first else (1, 0)
        blocks = {side: self._sides[side](self.calls[side]) for side in order}
        self.pair_s = min(self.pair_s, self._clock() - started)
        self._latest_s = [blocks[0].total_s, blocks[1].total_s]
        return Sample(self._index, self.allocator, reference_first, blocks[0], blocks[1])

    def samples(self, pairs: int, last_start: float, rng: random.Random) -> Iterator[Sample]:
        """Take so many pairs, but none beyond `MIN_PAIRS` once the clock is past `last_start`."""
        for taken, first in enumerate(random_orders(max(MIN_PAIRS, pairs), rng)):
            if taken >= MIN_PAIRS and self._clock() > last_start:
                return
            yield self.sample(first)

    def warm_up(self, max_s: float, blocks_s: Sequence[float]) -> None:
        """Run until neither side is getting faster, and settle the calls in a block."""
        deadline = self._clock() + max_s
        before, steady = [math.inf, math.inf], [False, False]
        while not all(steady):
            sample = self.sample(reference_first=True)
            times = [sample.reference.total_s, sample.candidate.total_s]
            fitting = [block_s / time_s for block_s, time_s in zip(blocks_s, times, strict=True)]
            # A block's first call finds cold caches, which must weigh the same on both sides.
            fitting = [max(fitting)] * 2 if max(fitting) < _ALIKE * min(fitting) else fitting
            for side, time_s in enumerate(times):
                old, new = self.calls[side], max(1, round(fitting[side]))
                self.pair_s += time_s * max(0, new - old)
                # Too short a block is mostly the wait at its end, and says nothing of a call.
                is_filled = new <= 2 * old
                is_warm = time_s <= _AS_BEFORE * self._warm_s[side]
                is_warm |= time_s >= _STEADY * before[side]
                steady[side] = is_filled and (steady[side] or is_warm)
                self.calls[side] = new
            before = times
            if self._clock() >= deadline:
                return


def random_orders(count: int, rng: random.Random) -> list[bool]:
    """Return who goes first in each pair: at random, and each side as often as the other."""
    odd_one = rng.randrange(2)
    orders = [index % 2 == odd_one for index in range(count)]
    rng.shuffle(orders)
    return orders
