"""Each planted fault is blamed on exactly its own layers, in PyTorch against OneFlow."""

import re
from dataclasses import replace

import pytest
from examining import blamed, examined
from support import SHAPE, TINY, spec, tiny

from toolkit import api
from toolkit.backends.pool import Pool
from toolkit.parity.batches import Batches, Stream
from toolkit.parity.name_map import name_map_of
from toolkit.parity.pair import build_pair
from toolkit.parity.replay import shared_calls
from toolkit.parity.rules import FLOAT64
from toolkit.parity.search import Search
from toolkit.parity.weights import make_start
from toolkit.parity.zoo import ZOO, ModelSource, resolve_model
from toolkit.worker.protocols import Scene


def blocks(*functions):
    return [ModelSource(function, TINY.with_name("blocks.py")) for function in functions]


def locate(workers, models, shape=SHAPE):
    parity = examined(workers, models, shape)
    assert parity.verdict == "mismatch"
    return parity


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
    assert re.search(r"blocks.py:\d+$", parity.faults[0].source)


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


def test_a_crash_in_the_search_keeps_what_was_found():
    models = (f"{model.path}:{model.function}" for model in blocks("clean", "padding_then_abort"))
    parity = api.compare(
        *models, candidate="torch", input_shape=SHAPE, steps=1, probes="none"
    ).parity
    assert blamed(parity) == [("stem.0", "forward")]
    assert "died" in parity.location_error


def test_flowvisions_stochastic_depth_forgets_to_rescale_what_it_keeps(workers):
    parity = examined(workers, [tiny("with_stochastic_depth")] * 2)
    assert blamed(parity) == [("drop", "forward")]
    assert "over many draws, its mean differs" in parity.reason
    assert [stage.name for stage in parity.stages if stage.verdict != "match"] == ["training"]


@pytest.mark.thorough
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
@pytest.mark.parametrize("mode", ["steady", "eval"])
def test_no_layer_of_a_clean_port_is_off(workers, models, shape, mode):
    batches, pair = Batches(0, 2, shape), build_pair(workers, models, 0, "float64")
    pair.load(make_start(pair, batches))
    search = Search(pair, scene := Scene(batches.inputs(Stream.TRAINING), mode), FLOAT64)
    search.plan(scene)
    search.look()
    if mode == "steady":
        search.backward()
    seen = search.seen
    assert search.is_complete
    assert len({observation.layer for observation in seen}) > 10
    assert max(observation.error for observation in seen) < 1e-6


def test_a_fault_in_swin_is_found_through_its_name_map_and_other_layouts(workers):
    names = name_map_of(ZOO["swin_t"]["names"])
    port = replace(tiny("small_swin_with_a_wrong_eps"), names=names)
    parity = examined(workers, [tiny("small_swin"), port], (3, 112, 112), probes="none")
    assert blamed(parity) == [("features.1.1.norm2", "forward")]
    assert parity.faults[0].cured
    assert {"features.1.1", "features.2.reduction"} < {layer.layer for layer in parity.layers}


def test_layers_called_in_another_order_or_number_count_as_their_callers():
    def places(*names):
        return [(way, name[0], int(name[1])) for name in names for way in ("enter", "exit")]

    ours, theirs = places("a1", "b1", "c1", "r1", "r2"), places("c1", "a1", "b1", "r1")
    assert shared_calls(ours, theirs) == [("a", 1), ("b", 1)]
