"""The timing engine: short blocks in random paired order, over several fresh pairs of processes.

It knows nothing of models. A side is anything that runs a block of calls and reports its times.
"""

import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

from ..backends.config import Allocator
from ..worker.stopwatch import Block

MIN_PAIRS = 3  # fewer say next to nothing about the noise
_MAX_ROUNDS = 10
_SAMPLING_PER_OVERHEAD = 1.7  # a fresh pair of processes is sampled long enough to repay its start
BLOCK_S = 0.05  # long enough to dwarf waking a worker, short enough to share its neighbour's noise
_STEADY = 0.95  # warm once a block takes at least this share of the time of the one before
_WARM_UP_SHARE = 0.1  # of the budget, at most, in each round
_SYSTEM_SHARE = 0.025  # of the budget, in each round, before the allocator is made steady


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


def time_pairs(
    open_round: Callable[[], AbstractContextManager[Round]],
    budget_s: float,
    seed: int,
    record: Callable[[Sample], None],
    clock: Callable[[], float] = time.monotonic,
) -> None:
    """Spend the budget on samples, and hand each to `record` as it is taken.

    The budget starts once the first pair of processes is ready. It is overrun only for the least
    that gives an interval. How much is sampled never depends on the ratio seen so far.
    """
    rng = random.Random(seed)
    index, rounds, deadline = 0, 1, math.inf
    while index < rounds:
        opened = clock()
        with open_round() as current:
            start_up_s = clock() - opened
            deadline = min(deadline, clock() + budget_s)
            sampler = Sampler(current.sides, index, clock)
            sampler.warm_up(_WARM_UP_SHARE * budget_s, [min(BLOCK_S, budget_s / 50)] * 2)
            if current.steady_allocator:
                for first in random_orders(
                    max(1, int(_SYSTEM_SHARE * budget_s / sampler.pair_s)), rng
                ):
                    record(sampler.sample(first))
                current.steady_allocator()
                sampler.allocator = "steady"
                sampler.sample(reference_first=True)  # the heap grows to its full size
            overhead_s, pair_s = clock() - opened, sampler.pair_s
            if index == 0:
                rounds = _plan_rounds(budget_s + start_up_s, overhead_s, pair_s)
            later = rounds - index - 1
            sampling_s = (deadline - clock() - later * overhead_s) / (later + 1)
            for sample in sampler.samples(int(sampling_s / pair_s), deadline - pair_s, rng):
                record(sample)
        index += 1
        if clock() + overhead_s + MIN_PAIRS * pair_s > deadline:
            return


def _plan_rounds(total_s: float, overhead_s: float, pair_s: float) -> int:
    round_s = overhead_s + max(_SAMPLING_PER_OVERHEAD * overhead_s, MIN_PAIRS * pair_s)
    # One round cannot tell how processes differ, so a second is worth more than its cost in pairs.
    two_fit = total_s / 2 >= overhead_s + 2 * MIN_PAIRS * pair_s
    return max(2 if two_fit else 1, min(round(total_s / round_s), _MAX_ROUNDS))


class Sampler:
    """Runs pairs of blocks in one round, and knows what the cheapest pair has cost."""

    def __init__(self, sides: Sequence[TimedSide], index: int, clock: Callable[[], float]) -> None:
        self._sides, self._index, self._clock = sides, index, clock
        self.calls = [1, 1]  # in a block of each side
        self.allocator: Allocator = "system"
        self.pair_s = math.inf

    def sample(self, reference_first: bool) -> Sample:
        started = self._clock()
        order = (0, 1) if reference_first else (1, 0)
        blocks = {side: self._sides[side](self.calls[side]) for side in order}
        self.pair_s = min(self.pair_s, self._clock() - started)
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
            for side, (time_s, block_s) in enumerate(zip(times, blocks_s, strict=True)):
                old, new = self.calls[side], max(1, round(block_s / time_s))
                self.pair_s += time_s * max(0, new - old)
                # Too short a block is mostly the wait at its end, and says nothing of a call.
                is_filled = new <= 2 * old
                steady[side] = is_filled and (steady[side] or time_s >= _STEADY * before[side])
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
