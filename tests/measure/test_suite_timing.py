"""Timing many things at once on a simulated machine, and judging many ratios together."""

from collections import Counter
from contextlib import contextmanager

import numpy as np
import pytest

from toolkit.measure.ratios import estimate_ratio, judge_together, speed_verdict
from toolkit.measure.speed import by_round
from toolkit.measure.suite import ROUNDS, Untimeable, time_suite
from toolkit.measure.timing import MIN_PAIRS
from toolkit.worker.stopwatch import Block

START_UP_S = 3


def timed(calls_s, budget_s, broken=None, enough=None):
    """The candidate takes twice as long. Return each item's samples, and the time used."""
    now, samples = [0.0], [[] for _ in calls_s]

    def side(item, factor):
        def run(calls):
            if item == broken:
                raise Untimeable
            now[0] += calls * calls_s[item] * factor
            return Block(calls, {"call": calls_s[item] * factor}, 0, 0)

        return run

    @contextmanager
    def open_round():
        now[0] += START_UP_S
        yield lambda item: [side(item, 1), side(item, 2)]

    time_suite(
        open_round,
        range(len(calls_s)),
        budget_s,
        blocks_s=[0.01, 0.01],
        allocator="steady",
        seed=0,
        record=lambda item, sample: samples[item].append(sample),
        clock=lambda: now[0],
        is_enough=lambda item: item == enough,
    )
    return samples, now[0] - START_UP_S


def test_slow_and_fast_items_all_get_every_round_within_the_budget():
    samples, used_s = timed([1e-6, 1e-3, 0.1, 0.5], 100, broken=1)
    assert 90 < used_s <= 101
    assert [len(by_round(taken)) >= ROUNDS for taken in samples] == [True, False, True, True]
    assert estimate_ratio(by_round(samples[0]), 0.01).ratio == pytest.approx(2)


def test_a_settled_item_leaves_its_share_to_the_others():
    samples, used_s = timed([0.1, 0.1], 100, enough=0)
    assert len(by_round(samples[0])) == 1 < ROUNDS < len(by_round(samples[1])) and used_s > 90
    assert timed([0.1], 100, enough=0)[1] < 20


def test_too_small_a_budget_is_overrun_for_one_least_round_only():
    samples, _ = timed([0.5, 0.5], 1)
    assert [len(taken) for taken in samples] == [MIN_PAIRS] * 2


def test_what_is_left_of_the_budget_goes_into_part_of_a_round():
    samples, used_s = timed([0.1] * 50, 100)  # a round takes 60 s
    assert used_s <= 100 and {len(by_round(taken)) for taken in samples} == {1, 2}


def noisy(rng, ratio):
    """Four rounds of five pairs, in processes that differ by 10%."""
    logs = np.log(ratio) + rng.normal(0, 0.1, (4, 1)) + rng.normal(0, 0.03, (4, 5))
    return [[(1, time) for time in times] for times in np.exp(logs)]


def test_among_many_equals_none_is_flagged_and_real_differences_still_are():
    rng = np.random.default_rng(0)
    judged = judge_together([noisy(rng, 1) for _ in range(400)], 0.03, margin=0.03)
    one_by_one = Counter(speed_verdict(ratio.interval, 0.03) for ratio, _ in judged)
    assert one_by_one["slower"] + one_by_one["faster"] >= 5
    assert not {"slower", "faster"} & {verdict for _, verdict in judged}

    mixed = [noisy(rng, ratio) for ratio in [4] * 20 + [0.25] * 20 + [1] * 60]
    verdicts = [verdict for _, verdict in judge_together([*mixed, []], 0.03, margin=0.03)]
    assert verdicts[:40] == ["slower"] * 20 + ["faster"] * 20
    assert verdicts[-1] == "inconclusive"
