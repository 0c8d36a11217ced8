"""Planted faults and clean controls, in real PyTorch against real OneFlow."""

import numpy as np
import pytest
from support import SHAPE, spec, tiny

from toolkit.backends.pool import Pool
from toolkit.core.errors import InputError
from toolkit.parity.batches import Batches
from toolkit.parity.pair import build_pair
from toolkit.parity.precision import train_freely
from toolkit.parity.procedure import ParityTest
from toolkit.parity.rules import FLOAT64
from toolkit.parity.tensors import measure_gap
from toolkit.parity.verdict import judge, summarise
from toolkit.parity.weights import make_start
from toolkit.parity.zoo import ZOO, resolve_model


def check(workers, models, shape=SHAPE, steps=2):
    """Return the parity, and a function that goes on to measure the precision."""
    batches = Batches(0, 2, shape)
    pair = build_pair(workers, models, 0, "float64", 1e-3)
    classes = pair.task(batches).classes
    start = make_start(pair, batches)
    pair.load(start)
    test = ParityTest(pair, batches, classes, FLOAT64)

    def precision():
        pair = build_pair(workers, models, 0, "float32", 1e-3)
        pair.load(start)
        return list(train_freely(pair, batches, classes, test.outputs))[-1]

    return list(test.run(steps))[-1], precision


def parity_of(workers, reference, candidate):
    return check(workers, [tiny(reference), tiny(candidate)])[0]


@pytest.mark.parametrize("model", ["clean", "zero_head", "noisy"])
def test_a_clean_port_matches_though_it_has_dropout(workers, model):
    parity = parity_of(workers, model, model)
    assert (parity.verdict, parity.faults) == ("match", ())
    assert parity.largest_error < 1e-6
    assert {(check.quantity, check.tensors) for check in parity.checks} == {
        ("eval_output", 1),
        ("output", 1),
        ("loss", 1),
        ("buffers", 3),
        ("gradients", 6),
        ("update", 6),
    }


@pytest.mark.parametrize(
    ("candidate", "phases"),
    [
        ("wrong_eps", {"forward", "backward"}),
        ("slightly_wrong_eps", {"forward", "backward"}),
        ("wrong_momentum", {"buffers"}),
        ("wrong_gradient", {"backward"}),
        ("detached", {"backward"}),
        ("not_a_number", {"forward", "backward"}),
        ("wrong_in_evaluation", {"forward"}),
    ],
)
def test_a_planted_fault_is_a_mismatch_in_its_own_phases(workers, candidate, phases):
    parity = parity_of(workers, "clean", candidate)
    assert parity.verdict == "mismatch"
    assert {fault.phase for fault in parity.faults} == phases


def test_a_wrong_update_is_the_optimizers_fault_alone(workers, tmp_path):
    with Pool(tmp_path).running([spec("torch")]) as (candidate,):
        parity = parity_of([workers[0], candidate], "clean", "wrong_update")
    assert [fault.phase for fault in parity.faults] == ["optimizer"]


def test_a_head_that_starts_at_zero_hides_nothing(workers):
    parity = parity_of(workers, "zero_head", "wrong_behind_zero_head")
    assert (parity.faults[0].phase, parity.faults[0].step) == ("forward", 0)


@pytest.mark.parametrize(
    ("model", "why"), [("blind", "ignores the input"), ("not_a_number", "NaN")]
)
def test_agreement_that_could_not_have_failed_is_inconclusive(workers, model, why):
    parity = parity_of(workers, model, model)
    assert parity.verdict != "match"
    assert why in parity.reason


def test_parameters_that_were_never_trained_are_listed(workers):
    parity = parity_of(workers, "with_unused_layer", "with_unused_layer")
    assert (parity.verdict, parity.without_gradient) == ("match", ("spare.bias", "spare.weight"))


def test_gradients_off_in_one_step_only_may_be_a_kink():
    def gradients(step, error):
        return summarise("gradients", step, {"w": measure_gap(np.ones(1), np.ones(1) + error)})

    assert judge([gradients(0, 0), gradients(1, 1e-3)], 1, 2, 2)[0] == "inconclusive"
    assert judge([gradients(0, 1e-3), gradients(1, 1e-3)], 1, 2, 2)[0] == "mismatch"
    assert judge([gradients(0, 0)], 1, 1, 2) == ("inconclusive", "stopped after 1 of 2 steps")


@pytest.mark.parametrize(("candidate", "found"), [("clean", False), ("coarse_in_float32", True)])
def test_poor_float32_is_a_finding_apart_from_the_verdict(workers, candidate, found):
    parity, measure = check(workers, [tiny("clean"), tiny(candidate)])
    precision = measure()
    assert parity.verdict == "match"
    assert 0 < precision.reference_errors[0] < 1e-6
    assert ("the candidate is far less precise" in (precision.finding or "")) == found


@pytest.mark.parametrize(
    ("candidate", "message"),
    [
        ("renamed", "head.weight: only in the reference. Did you mean heads.weight"),
        ("not_a_model", "returned a builtins.int"),
        ("absent", "has no function 'absent'"),
    ],
)
def test_a_model_that_cannot_be_compared_is_the_users_mistake(workers, candidate, message):
    with pytest.raises(InputError, match=message):
        parity_of(workers, "clean", candidate)


@pytest.mark.parametrize("name", ZOO)
def test_a_zoo_model_has_the_same_keys_in_both_frameworks(workers, name):
    pair = build_pair(workers, [resolve_model(name)] * 2, 0, "float32", 1e-3)
    assert len(pair.parameters) >= 16  # AlexNet, the smallest, has eight layers


@pytest.mark.parametrize(
    ("name", "size", "verdict"),
    [
        ("resnet18", 32, "match"),
        ("mobilenet_v3_large", 64, "match"),
        ("googlenet", 64, "match"),
        ("regnet_y_400mf", 64, "mismatch"),  # flowvision's stem lacks its padding
    ],
)
def test_zoo_verdicts(workers, name, size, verdict):
    assert check(workers, [resolve_model(name)] * 2, (3, size, size))[0].verdict == verdict


@pytest.mark.thorough
def test_a_gradient_off_by_1e_4_in_a_deep_model_is_not_put_down_to_rounding(workers):
    models = [resolve_model("resnet50"), tiny("resnet50_with_a_wrong_gradient")]
    parity, _ = check(workers, models, (3, 96, 96))
    assert [fault.phase for fault in parity.faults] == ["backward"]


@pytest.mark.thorough
def test_rounding_magnified_by_batchnorm_over_two_values_is_no_mismatch(workers):
    parity, _ = check(workers, [resolve_model("resnet50")] * 2, (3, 32, 32), steps=3)
    assert parity.verdict == "match" or "magnifies rounding" in parity.reason
