"""The timing engine for many things at once. Each fresh pair of processes samples them all."""

import itertools
import random
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TypeVar

from ..backends.config import Allocator
from .timing import MIN_PAIRS, ROUND_PAIRS, SAMPLING_PER_OVERHEAD, Sample, Sampler, TimedSide

T = TypeVar("T")

ROUNDS = 4  # the fewest that show how much processes differ. A large budget pays for more.
_WARM_UP_PAIRS = 10  # as long as this many take is always allowed


class Untimeable(Exception):
    """A side could not run this item. The others are still timed."""


def time_suite(
    open_round: Callable[[], AbstractContextManager[Callable[[T], Sequence[TimedSide]]]],
    things: Sequence[T],
    budget_s: float,
    *,
    blocks_s: Sequence[float],
    allocator: Allocator,
    seed: int,
    record: Callable[[T, Sample], None],
    clock: Callable[[], float] = time.monotonic,
    is_enough: Callable[[T], bool] = lambda _: False,
) -> None:
    """Share the budget among these items, and hand each sample to `record` with its item.

    A round yields a function that makes an item ready and returns its sides. The budget starts
    once the first round is open. It is overrun only for one round of `MIN_PAIRS` pairs each.
    An item that `is_enough` says so of leaves its share to the others.
    """
    rng, items = random.Random(seed), list(range(count := len(things)))
    min_s = [0.0] * count  # of each item in a round, once that is known
    earlier: dict[int, Sampler] = {}
    deadline = start_up_s = 0.0
    for index in itertools.count():
        rounds = max(ROUNDS - index, 1)
        if index:
            left_s = deadline - clock()
            if not items or left_s < 2 * start_up_s + min(min_s[item] for item in items):
                return
            rounds = max(1, min(rounds, int(left_s / (start_up_s + sum(min_s)))))
        opened = clock()
        with open_round() as stage:
            start_up_s = clock() - opened
            deadline = deadline or clock() + budget_s
            ends = clock() + (deadline - clock() - (rounds - 1) * start_up_s) / rounds
            rng.shuffle(items)  # so that a slow spell does not hit the same items each time
            waiting_s = sum(min_s)
            for done, item in enumerate(list(items)):
                started = clock()
                share_s = min_s[item] + (ends - started - waiting_s) / (count - done)
                waiting_s -= min_s[item]
                if index and started + min_s[item] > deadline:
                    continue  # the last round may be a part of one
                try:
                    sampler = Sampler(stage(things[item]), index, clock, earlier.get(item))
                    staging_s = clock() - started
                    sampler.allocator = allocator
                    earlier[item] = sampler
                    warm_s = max(share_s / 4, _WARM_UP_PAIRS * sum(blocks_s))
                    sampler.warm_up(warm_s, blocks_s)
                    warm_pairs = 1 if sampler.pair_s > warm_s else 2  # when it is sized already
                    overhead_s = clock() - started
                    min_s[item] = staging_s + (warm_pairs + MIN_PAIRS) * sampler.pair_s
                    repaid_s = SAMPLING_PER_OVERHEAD * (overhead_s + start_up_s / count)
                    wanted = max(repaid_s / sampler.pair_s, ROUND_PAIRS)
                    pairs = int(min(wanted, (share_s - overhead_s) / sampler.pair_s))
                    for sample in sampler.samples(pairs, started + share_s, rng):
                        record(things[item], sample)
                    is_done = is_enough(things[item])
                except Untimeable:
                    is_done = True
                if is_done:
                    items.remove(item)
                    min_s[item] = 0.0
            count = len(items)
