"""Each planted fault is blamed on exactly its own layers, in PyTorch against OneFlow."""

from dataclasses import replace

import pytest
from support import SHAPE, TINY, spec, tiny

from toolkit.backends.pool import Pool
from toolkit.parity.batches import Batches, Stream
from toolkit.parity.blame import Locator
from toolkit.parity.name_map import name_map_of
from toolkit.parity.pair import build_pair
from toolkit.parity.procedure import ParityTest
from toolkit.parity.replay import Boundary, replay, shared_boundaries
from toolkit.parity.rules import FLOAT64
from toolkit.parity.weights import make_start
from toolkit.parity.zoo import ZOO, ModelSource, resolve_model


def blocks(*functions):
    return [ModelSource(function, TINY.with_name("blocks.py")) for function in functions]


def prepare(workers, models, shape):
    batches = Batches(0, 2, shape)
    pair = build_pair(workers, models, 0, "float64", 1e-3)
    start = make_start(pair, batches)
    pair.load(start)
    return pair, start, batches


def locate(workers, models, shape=SHAPE):
    pair, start, batches = prepare(workers, models, shape)
    test = ParityTest(pair, batches, 5, FLOAT64)
    parity = list(test.run(2))[-1]
    assert parity.verdict == "mismatch"
    return Locator(pair, start, batches, parity).locate(test.wrong_updates)


def blamed(parity):
    return [(fault.layer, fault.phase) for fault in parity.faults]


@pytest.mark.parametrize(
    ("port", "layer", "phase", "cause", "cured"),
    [
        ("eps", "block.norm", "forward", "eps: 1e-05 against 0.001", True),
        ("padding", "stem.0", "forward", "padding: 1 against 0", True),
        ("ceil_mode", "stem.1", "forward", "ceil_mode: False against True", True),
        ("gelu_form", "gelu", "forward", "approximate: none against tanh", True),
        ("momentum", "block.norm", "buffers", "momentum: 0.1 against 0.01", True),
        ("setting_and_code", "gelu", "forward", "approximate: none against tanh", False),
        ("other_activation", "stem.2", "forward", "Tanh against Sigmoid", None),
        ("called_twice", "block.relu", "forward", "ReLU against LeakyReLU", None),
        ("transposed", "square", "forward", "its output differs", None),
        ("gradient_only", "stem.2", "backward", "gradient that it passes back", None),
        ("frozen", "head", "backward", "gradient of its bias", None),
        ("between_layers", "block", "forward", "what it passes to block.relu", None),
        ("in_the_root", "", "forward", "what it passes to join", None),
        ("in_a_dict", "split", "forward", "its output differs", None),
        ("eps_and_functional_relu", "block.norm", "forward", "eps", True),
    ],
)
def test_one_fault(workers, port, layer, phase, cause, cured):
    parity = locate(workers, blocks("clean", port))
    assert (blamed(parity), parity.location_error) == ([(layer, phase)], None)
    assert cause in parity.faults[0].cause
    assert parity.faults[0].cured is cured


def test_three_faults_at_once(workers):
    expected = [("stem.0", "forward"), ("block.norm", "forward"), ("stem.2", "backward")]
    assert blamed(locate(workers, blocks("clean", "three_at_once"))) == expected


def test_an_in_place_layer_that_spoils_a_skip_is_its_callers_fault(workers):
    parity = locate(workers, blocks("intact_skip", "clobbered_skip"))
    assert blamed(parity) == [("block", "forward")]


def test_a_fault_in_evaluation_mode_only(workers):
    parity = locate(workers, [tiny("clean"), tiny("wrong_in_evaluation")])
    assert blamed(parity) == [("", "forward")]
    assert "in evaluation mode" in parity.reason


def test_a_wrong_optimizer_is_no_layers_fault(workers, tmp_path):
    with Pool(tmp_path).running([spec("torch")]) as (candidate,):
        parity = locate([workers[0], candidate], [tiny("clean"), tiny("wrong_update")])
    assert blamed(parity) == [(None, "optimizer")]


def test_a_crash_in_the_search_keeps_what_was_found(workers, tmp_path):
    with Pool(tmp_path).running([spec("torch")]) as (candidate,):
        parity = locate([workers[0], candidate], blocks("clean", "padding_then_abort"))
    assert blamed(parity) == [("stem.0", "forward")]
    assert "died" in parity.location_error


def test_flowvisions_regnet_lacks_the_padding_of_its_stem(workers):
    parity = locate(workers, [resolve_model("regnet_y_400mf")] * 2, (3, 64, 64))
    assert parity.reason == "stem.0, forward: padding: 1 against 0; patching that cures it"
    assert len(parity.faults) == 1


@pytest.mark.parametrize(
    ("models", "shape"),
    [
        (blocks("clean", "clean"), SHAPE),
        (blocks("clean", "functional_relu"), SHAPE),
        ([resolve_model("mobilenet_v3_large")] * 2, (3, 64, 64)),
    ],
)
@pytest.mark.parametrize("training", [True, False])
def test_no_layer_of_a_clean_port_is_off(workers, models, shape, training):
    pair, start, batches = prepare(workers, models, shape)
    seen = list(replay(pair, start, batches.inputs(Stream.TRAINING), training))
    assert len({observation.layer for observation in seen}) > 10
    assert max(observation.error for observation in seen) < 1e-6


def test_a_fault_in_swin_is_found_through_its_name_map_and_other_layouts(workers):
    names = name_map_of(ZOO["swin_t"]["names"])
    port = replace(tiny("small_swin_with_a_wrong_eps"), names=names)
    parity = locate(workers, [tiny("small_swin"), port], (3, 112, 112))
    assert blamed(parity) == [("features.1.1.norm2", "forward")]
    assert parity.faults[0].cured
    assert {"features.1.1", "features.2.reduction"} < {layer.layer for layer in parity.layers}


def test_layers_called_in_another_order_or_number_count_as_their_callers():
    def calls(*names):
        return [
            Boundary(way, name[0], int(name[1]), 1) for name in names for way in ("enter", "exit")
        ]

    ours, theirs = calls("a1", "b1", "c1", "r1", "r2"), calls("c1", "a1", "b1", "r1")
    assert shared_boundaries(ours, theirs) == calls("a1", "b1")
