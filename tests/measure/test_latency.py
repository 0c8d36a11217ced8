"""The latency of single calls, on a clock that the test moves."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolkit.measure.latency import Schedule, latency_of, latency_over, paired_ratio, take_samples
from toolkit.worker.stopwatch import Block


def sampled(schedule, seconds=(0.1, 0.4)):
    now, calls = [0.0], []

    def side(index):
        def run(count):
            calls.append(index)
            now[0] += count * seconds[index]
            return Block(count, {"call": seconds[index]}, 0, 0)

        return run

    samples = list(take_samples([side(0), side(1)], schedule, "steady", 0, clock=lambda: now[0]))
    return samples, calls.count(1), now[0]


@pytest.mark.parametrize("warmup", [0, 4])
def test_given_counts_are_kept_whatever_the_budget(warmup):
    samples, passes, _ = sampled(Schedule(warmup, 7, budget_s=0.01))
    assert (len(samples), passes) == (7, 7 + warmup)
    assert paired_ratio(samples).ratio == pytest.approx(4)


@pytest.mark.parametrize("warmup", [None, 0, 2])
def test_else_the_budget_is_filled(warmup):
    assert 19 <= sampled(Schedule(warmup, None, budget_s=20))[2] <= 20.001


def test_figures_by_arithmetic():
    latency = latency_of([n / 1000 for n in range(21, 0, -1)])
    assert (latency.mean, latency.median, latency.p95) == pytest.approx((11, 11, 20))
    assert latency.deviation == pytest.approx(38.5**0.5)
    assert latency.interval == pytest.approx((6, 16))  # from the sign test's table, for n = 21
    assert (latency_of([1.0]).interval, latency_of([1.0]).deviation) == (None, None)


@given(st.lists(st.floats(1e-4, 10), min_size=2, max_size=40))
def test_the_interval_holds_the_median(seconds):
    latency = latency_of(seconds)
    assert latency.interval[0] * (1 - 1e-9) <= latency.median <= latency.interval[1] * (1 + 1e-9)


@pytest.mark.parametrize("runs", [3, 6, 30])
def test_it_holds_the_true_median_19_times_in_20(runs):
    draws = np.random.default_rng(0).lognormal(0, 0.3, (400, runs))
    intervals = [latency_of(times).interval for times in draws]
    assert np.mean([low < 1000 < high for low, high in intervals]) > 0.92


@pytest.mark.parametrize("between", [0, 0.02, 0.2])
def test_the_interval_over_processes_holds_the_median_of_a_rerun(between):
    rng = np.random.default_rng(0)

    def run():
        logs = rng.normal(0, between, (5, 1)) + rng.normal(0, 0.05, (5, 6))
        return latency_over(np.exp(logs).tolist())

    runs = [run() for _ in range(300)]
    held = [a.interval[0] <= b.median <= a.interval[1] for a, b in pairwise(runs)]
    assert np.mean(held) >= 0.93
    widths = [np.log(one.interval[1] / one.interval[0]) for one in runs]
    assert np.median(widths) < 5 * np.hypot(between, 0.05 / 2)


def test_processes_share_the_runs_and_the_budget():
    parts = [Schedule(2, 7, 12).part(index, 3) for index in range(3)]
    assert parts == [Schedule(2, 3, 4), Schedule(2, 2, 4), Schedule(2, 2, 4)]
