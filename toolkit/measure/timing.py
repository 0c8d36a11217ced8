"""The timing engine: short blocks in random paired order, over several fresh pairs of processes.

It knows nothing of models. A side is anything that runs a block of calls and reports its times.
"""

import math
import random
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

LEAST_PAIRS = 3  # fewer say next to nothing about the noise
_MOST_ROUNDS = 10
_BLOCK_S = 0.05  # long enough to dwarf waking a worker, short enough to share its neighbour's noise
_STEADY = 0.95  # warm once a block takes at least this share of the time of the one before
_WARM_UP_SHARE = 0.1  # of the budget, at most, in each round


@dataclass(frozen=True)
class Block:
    """Seconds per call, read inside the process that did the work."""

    calls: int
    phases_s: dict[str, float]
    cpu_s: float
    kernel_s: float  # the part of `cpu_s` spent in the operating system, mostly on page faults

    @property
    def total_s(self) -> float:
        return sum(self.phases_s.values())


@dataclass(frozen=True)
class Sample:
    """A block of each side, run one straight after the other."""

    round: int
    reference_first: bool
    reference: Block
    candidate: Block


Side = Callable[[int], Block]
# Starts a fresh reference and candidate, and ends them.
OpenRound = Callable[[], AbstractContextManager[Sequence[Side]]]


def time_pairs(
    open_round: OpenRound,
    budget_s: float,
    seed: int,
    record: Callable[[Sample], None],
    clock: Callable[[], float] = time.monotonic,
) -> None:
    """Spend the budget on samples, and hand each to `record` as it is taken.

    The budget starts once the first pair of processes is ready. It is overrun only for one cold
    pair and `LEAST_PAIRS` samples. How much is sampled never depends on the ratio seen so far.
    """
    rng = random.Random(seed)
    index, rounds, deadline = 0, 1, math.inf
    while index < rounds:
        opened = clock()
        with open_round() as sides:
            start_up_s = clock() - opened
            deadline = min(deadline, clock() + budget_s)
            calls, pair_s = _warm_up(sides, budget_s, clock)
            overhead_s = clock() - opened
            # A fresh pair of processes is worth its start if it is then sampled for as long.
            round_s = overhead_s + max(overhead_s, LEAST_PAIRS * pair_s)
            if index == 0:
                rounds = max(1, min(int((budget_s + start_up_s) / round_s), _MOST_ROUNDS))
            later = rounds - index - 1
            sampling_s = (deadline - clock() - later * overhead_s) / (later + 1)
            for taken, reference_first in enumerate(_orders(int(sampling_s / pair_s), rng)):
                if taken >= LEAST_PAIRS and clock() + pair_s > deadline:
                    break
                blocks = {i: sides[i](calls[i]) for i in ((0, 1) if reference_first else (1, 0))}
                record(Sample(index, reference_first, blocks[0], blocks[1]))
        index += 1
        if clock() + overhead_s + LEAST_PAIRS * pair_s > deadline:
            return


def _warm_up(
    sides: Sequence[Side], budget_s: float, clock: Callable[[], float]
) -> tuple[list[int], float]:
    """Run until neither side is getting faster. Return calls per block, and the cost of a pair."""
    deadline = clock() + _WARM_UP_SHARE * budget_s
    block_s = min(_BLOCK_S, budget_s / 50)
    calls, before = [1, 1], [math.inf, math.inf]
    steady = [False, False]
    while True:
        started = clock()
        times = [side(count).total_s for side, count in zip(sides, calls, strict=True)]
        between_s = clock() - started - sum(t * n for t, n in zip(times, calls, strict=True))
        calls = [max(1, round(block_s / t)) for t in times]
        steady = [s or t >= _STEADY * b for s, t, b in zip(steady, times, before, strict=True)]
        if all(steady) or clock() >= deadline:
            return calls, between_s + sum(t * n for t, n in zip(times, calls, strict=True))
        before = times


def _orders(count: int, rng: random.Random) -> list[bool]:
    """Return who goes first in each pair: at random, and each side as often as the other."""
    orders = [index % 2 == 0 for index in range(max(count, LEAST_PAIRS))]
    rng.shuffle(orders)
    return orders
