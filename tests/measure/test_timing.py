"""The engine on a simulated machine with its own clock, and the statistics on known data."""

import math
import random
import time
from contextlib import contextmanager

import numpy as np
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper
from scipy import stats

from toolkit.measure.ratios import Ratio, estimate_ratio, judge_together, speed_verdict
from toolkit.measure.shares import largest_shares
from toolkit.measure.speed import PROCESS_SPREAD, by_round, summarise_speed
from toolkit.measure.stopping import Goal, more_seconds
from toolkit.measure.timing import MIN_PAIRS, Round, Sample, time_pairs
from toolkit.worker import stopwatch
from toolkit.worker.stopwatch import Block

START_UP_S = 3


class Machine:
    """Sides are slow for three calls, and pay for page faults until the allocator is steady."""

    def __init__(self, steps_s, load=lambda now: 1, fault_costs=(1, 1), start_up_s=START_UP_S):
        self.steps_s, self.load, self.fault_costs = steps_s, load, fault_costs
        self.now, self.start_up_s = 0.0, start_up_s

    @contextmanager
    def open_round(self):
        self.now += self.start_up_s
        cold, faults = [[9, 4, 2], [9, 4, 2]], list(self.fault_costs)

        def side(index):
            def run(calls):
                step_s = self.steps_s[index] * self.load(self.now) * faults[index]
                step_s *= cold[index].pop(0) if cold[index] else 1
                self.now += calls * step_s
                return Block(calls, {"all": step_s}, step_s, 0)

            return run

        def make_steady():
            faults[:] = 1, 1

        yield Round([side(0), side(1)], make_steady)

    def time(self, budget_s, goal=None):
        samples = []

        def is_enough():
            return goal and goal.is_met(by_round([s for s in samples if s.allocator == "steady"]))

        time_pairs(self.open_round, budget_s, 0, samples.append, lambda: self.now, is_enough)
        return summarise_speed(samples, "steady", 4, 0.03, self.now)


@pytest.mark.parametrize(
    ("ratio", "verdict"), [(1, "equivalent"), (1.1, "slower"), (0.9, "faster")]
)
def test_a_machine_that_slows_down_threefold_does_not_move_the_ratio(ratio, verdict):
    speed = Machine([0.01, 0.01 * ratio], load=lambda now: 1 + now / 25).time(50)
    assert (speed.verdict, speed.ratio) == (verdict, pytest.approx(ratio, rel=0.002))
    assert speed.rounds > 1


def test_cold_calls_and_page_faults_stay_out_of_the_verdict():
    speed = Machine([0.02, 0.02], fault_costs=(1, 1.3)).time(50)
    candidate = speed.sides["candidate"]
    assert {sample.candidate.total_s for sample in speed.judged_samples} == {0.02}
    assert (candidate.step_ms, candidate.samples_per_s) == (20, 200)
    assert candidate.system_allocator_step_ms == pytest.approx(26)


@given(st.floats(-4, -1), st.floats(0.2, 3), st.floats(20, 100))
def test_the_budget_is_used_and_not_overrun(exponent, ratio, budget_s):
    machine = Machine([10**exponent, ratio * 10**exponent])
    machine.time(budget_s)
    assert 0.6 * budget_s < machine.now - START_UP_S <= budget_s + 1e-6


def test_processes_that_start_slowly_still_get_a_second_round_where_it_fits():
    # A round's start and warm-up take about 20 s. One round alone cannot show a slowdown of 10%.
    machine = Machine([0.2, 0.22], start_up_s=12)
    speed = machine.time(50)
    assert (speed.rounds, speed.verdict) == (2, "slower")
    assert machine.now <= 12 + 50
    assert Machine([0.2, 0.22], start_up_s=40).time(50).rounds == 1


def noisy_machine(ratio, seed, noise=0.04):
    rng = random.Random(seed)
    return Machine([0.05, 0.05 * ratio], lambda _: math.exp(rng.gauss(0, noise)), start_up_s=0.3)


def test_a_clear_case_stops_soon_and_one_at_the_margin_does_not():
    goal = Goal.of(0.03, None, 0.01)
    clear, doubtful = (noisy_machine(ratio, 0).time(50, goal) for ratio in (2, 1.03))
    assert (clear.verdict, doubtful.verdict) == ("slower", "inconclusive")
    assert clear.seconds < 20 and doubtful.seconds > 45 and clear.more_s == 0 < doubtful.more_s


def test_a_precision_is_reached_and_half_of_it_takes_about_four_times_as_long():
    coarse, fine = (noisy_machine(1, 0).time(900, Goal.of(0.03, p, 0.01)) for p in (0.008, 0.004))
    assert fine.interval[1] / fine.interval[0] <= math.exp(0.008)
    assert 2 < fine.seconds / coarse.seconds < 6


@pytest.mark.parametrize("precision", [None, 0.02])
def test_the_interval_holds_the_truth_when_sampling_stops_by_itself(precision):
    """The truth lies just inside the margin, where looking again and again would find `slower`."""
    rng, truth, goal = np.random.default_rng(0), 1.029, Goal.of(0.03, precision, 0.01)

    def sampled():
        logs = np.log(truth) + rng.normal(0, 0.01, (12, 1)) + 0.03 * rng.standard_t(3, (12, 6))
        rounds = [[(1, time) for time in times] for times in np.exp(logs)]
        count = next((n for n in range(1, 12) if goal.is_met(rounds[:n])), 12)
        return estimate_ratio(rounds[:count], 0.01).interval

    intervals = [sampled() for _ in range(200)]
    assert sum(low <= truth <= high for low, high in intervals) >= 0.93 * 200
    assert sum(low > 1.03 for low, _ in intervals) <= 0.035 * 200


def test_a_cost_in_every_tenth_step_is_not_trimmed_into_an_equivalent():
    def block(seconds):
        return Block(1, {"all": seconds}, seconds, 0)

    samples = [
        Sample(n // 10, "steady", True, block(1), block(1 if n % 10 else 3)) for n in range(80)
    ]
    speed = summarise_speed(samples, "steady", 1, 0.03)
    assert (speed.verdict, speed.mean_ratio) == ("inconclusive", pytest.approx(1.2))
    assert speed.takes_longer
    assert judge_together([by_round(samples)], 0.01, 0.03)[0][1] == "inconclusive"


def test_how_much_longer_follows_the_square_law():
    found = Ratio(1, (math.exp(-0.06), math.exp(0.06)))
    assert more_seconds(found, 10, math.expm1(0.03), None) == pytest.approx(30)
    assert more_seconds(found, 10, 0.1, 0.02) == pytest.approx(80)
    assert more_seconds(Ratio(1.03, (1.02, 1.04)), 10, 0.03, None) == math.inf


def test_only_parts_that_differ_as_the_whole_does_are_listed():
    def pair(n):
        return {"a": 4, "d": 1, "b": 3, "c": 2}, {"a": 4 + (-1) ** n, "d": 1 - (-1) ** n} | changed

    changed = {"b": 5, "c": 1, "new": 1}

    pairs = list(map(pair, range(8)))
    slower = [(part.name, round(part.share, 6)) for part in largest_shares(pairs, 1.2)]
    assert slower == [("b", 1), ("new", 0.5)]
    swapped = [(theirs, ours) for ours, theirs in pairs]
    assert [part.name for part in largest_shares(swapped, 10 / 12)] == ["b", "new"]


def test_slow_spells_do_not_hide_the_part_and_a_trifle_is_not_listed_alone():
    ours = {"large": 90, "planted": 10, "hook": 0}
    theirs = {"large": 90, "planted": 13, "hook": 0.2}
    spells = [0.7, 0.7, 0.7, 1, 1, 1.4, 1.4, 1.4]
    pairs = [(ours, {name: spell * t for name, t in theirs.items()}) for spell in spells]
    assert [part.name for part in largest_shares(pairs, 1.032)] == ["planted", "hook"]
    assert largest_shares([(ours, ours | {"hook": 0.2})] * 8, 1.032) == ()


@pytest.mark.parametrize("ratio", [31, 1 / 31])
def test_a_profilers_own_time_does_not_dilute_the_cause_of_a_large_ratio(ratio):
    quick = {"work": 1, "profiler": 3}
    pair = (quick, quick | {"sleep": 30})[:: 1 if ratio > 1 else -1]
    (part,) = largest_shares([pair] * 5, ratio)
    assert (part.name, part.share) == ("sleep", pytest.approx(1, abs=0.1))


def test_a_budget_that_is_too_small_still_gives_an_interval():
    speed = Machine([1, 4]).time(0.1)
    assert (len(speed.judged_samples), speed.rounds) == (MIN_PAIRS, 1)
    assert speed.interval[0] < 4 < speed.interval[1]


def test_each_side_goes_first_equally_often_in_no_fixed_pattern():
    samples = Machine([0.1, 0.1]).time(30).judged_samples
    firsts = [sample.reference_first for sample in samples if sample.round == 0]
    assert abs(2 * sum(firsts) - len(firsts)) <= 1
    assert len(set(firsts[::2])) == 2


def test_the_stopwatch_charges_pending_work_to_its_own_phase(monkeypatch):
    now, pending = [0.0], [100.0]  # work left over from before the block

    def synchronize():
        now[0] += sum(pending)
        pending.clear()

    monkeypatch.setattr(stopwatch.time, "perf_counter", lambda: now[0])
    monkeypatch.setattr(stopwatch, "wait_until_quiet", lambda: None)
    phases = {"forward": lambda: pending.append(1), "backward": lambda: pending.append(2)}
    assert stopwatch.time_block(phases, synchronize, 5).phases_s == {"forward": 1, "backward": 2}


@pytest.mark.parametrize(
    ("interval", "verdict"),
    [
        ((1.031, 1.2), "slower"),
        ((0.8, 0.97), "faster"),
        ((0.971, 1.03), "equivalent"),
        ((1.01, 1.2), "inconclusive"),
        ((0.8, 1.3), "inconclusive"),
        ((math.nan, math.nan), "inconclusive"),
    ],
)
def test_verdicts(interval, verdict):
    assert speed_verdict(interval, margin=0.03) == verdict


def test_with_equal_processes_the_interval_is_scipys_for_a_trimmed_mean():
    logs = np.random.default_rng(0).normal(0.2, 0.1, 200)
    found = estimate_ratio([[(1, math.exp(value)) for value in logs]], spread=1e-9)
    assert np.log(found.interval) == pytest.approx(stats.mstats.trimmed_mean_ci(logs), abs=1e-4)


TIMES = st.floats(1e-3, 10)


@given(st.lists(st.lists(st.tuples(TIMES, TIMES), min_size=3, max_size=9), min_size=1, max_size=4))
def test_swapping_the_sides_inverts_the_ratio(rounds):
    one = estimate_ratio(rounds, 0.01)
    other = estimate_ratio([np.fliplr(pairs) for pairs in rounds], 0.01)
    assert one.interval[0] < one.ratio < one.interval[1]
    assert (1 / other.interval[1], 1 / other.interval[0]) == pytest.approx(one.interval, rel=1e-6)


def test_one_pair_is_no_estimate():
    assert estimate_ratio([[(1, 2)]], 0.01) is None


@pytest.mark.parametrize(
    ("allocator", "between_processes", "rounds", "pairs"),
    [
        ("steady", 0, 1, 3),
        ("steady", 0.01, 3, 20),
        ("steady", 0.1, 5, 20),  # ten times the prior
        ("system", 0.19, 1, 20),
        ("system", 0.19, 4, 10),
    ],
)
def test_the_interval_holds_the_truth_despite_bursts_and_unequal_processes(
    allocator, between_processes, rounds, pairs
):
    rng = random.Random(1)

    def step():
        return math.exp(rng.gauss(0, 0.02)) * (1.4 if rng.random() < 0.15 else 1)

    def holds():
        offsets = [math.exp(rng.gauss(0, between_processes)) for _ in range(rounds)]
        data = [[(step(), offset * step()) for _ in range(pairs)] for offset in offsets]
        low, high = estimate_ratio(data, PROCESS_SPREAD[allocator]).interval
        return low <= 1 <= high

    # Where processes differ by more than the prior expects, a few rounds cannot fully show it.
    least = 0.93 if between_processes <= PROCESS_SPREAD[allocator] else 0.85
    assert sum(holds() for _ in range(200)) >= least * 200


def test_a_block_ends_only_when_its_threads_have_stopped_spinning():
    model = helper.make_model(
        helper.make_graph(
            [helper.make_node("MatMul", ["x", "x"], ["y"])],
            "square",
            [helper.make_tensor_value_info("x", 1, [256, 256])],
            [helper.make_empty_tensor_value_info("y")],
        ),
        ir_version=8,
        opset_imports=[helper.make_opsetid("", 17)],
    )
    (options := onnxruntime.SessionOptions()).intra_op_num_threads = 2
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    feed, spent = {"x": np.ones((256, 256), np.float32)}, []
    for _ in range(5):
        stopwatch.time_block({"run": lambda: session.run(None, feed)}, lambda: None, 3)
        before = time.process_time()
        time.sleep(0.05)
        spent.append(time.process_time() - before)
    assert sorted(spent)[2] < 0.01  # it spins for about 0.05 s
