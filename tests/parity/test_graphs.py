"""Blame inside ONNX graphs and exported programs. Each planted fault has a clean control."""

import copy
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from models import shipped
from support import TINY
from torch import nn

from toolkit import api
from toolkit.backends.registry import BACKENDS
from toolkit.core.errors import InputError
from toolkit.parity.graph.names import layers_of
from toolkit.parity.graph.twins import Twins
from toolkit.worker.protocols import Boundary
from toolkit.worker.runners.graphs.onnx_graph import scope_of

pytestmark = pytest.mark.filterwarnings("ignore")

IMAGES = torch.randn(2, 3, 8, 8, generator=torch.manual_seed(1))
WORDS = {"ids": torch.arange(12).reshape(2, 6), "mask": torch.tensor([[1] * 6, [1] * 4 + [0] * 2])}
FORMS = "current", "traced", "nameless", "program"


def written(folder, model, form="traced", inputs=IMAGES, free=(0,), **options):
    """Return the file of one exporter: the current, the older, that without names, or export's."""
    path = folder / ("model.pt2" if form == "program" else "model.onnx")
    named = inputs if isinstance(inputs, dict) else {"image": inputs}
    args = tuple(named.values())
    if form in ("current", "program"):
        shapes = [dict.fromkeys(free, torch.export.Dim.AUTO)] * len(args)
        program = torch.export.export(model, args, dynamic_shapes=shapes)
        if form == "program":
            torch.export.save(program, path)
        else:
            torch.onnx.export(program, verbose=False).save(path, **options)
        return path
    axes = {name: list(free) for name in named} if free else None
    torch.onnx.export(
        model, args, path, dynamo=False, input_names=list(named), dynamic_axes=axes, **options
    )
    if form == "nameless":
        proto = onnx.load(path)
        for index, node in enumerate(proto.graph.node):
            node.name = f"node{index}"
        onnx.save(proto, path)
    return path


def named_by(parity):
    return [set(fault.layers or [fault.layer]) for fault in parity.faults]


@pytest.mark.parametrize("form", FORMS)
def test_three_faults_are_found_in_one_run_and_none_in_the_clean_graph(tmp_path, form):
    reference, port = shipped.convolutional(), shipped.convolutional()
    clean = api.compare(reference, written(tmp_path, port, form), inputs=IMAGES).parity
    assert [(stage.name, stage.verdict) for stage in clean.stages] == [
        ("as_built", "match"),
        ("layers", "match"),
        ("probes", "match"),
    ]
    assert clean.largest_error < 1e-6 and clean.rule == "float32"

    port.blocks[0].conv.dilation = port.blocks[0].conv.padding = (2, 2)
    port.pool.count_include_pad = False
    port.head.bias.data += 1e-3
    parity = api.compare(reference, written(tmp_path, port, form), inputs=IMAGES).parity
    folded = {"blocks.0.conv"} if form == "program" else {"blocks.0.conv", "blocks.0.norm"}
    assert named_by(parity) == [folded, {"pool"}, {"head"}]
    assert parity.faults[0].layer == "blocks.0.conv"
    assert all(f.origin == "graph" and "shipped.py:" in f.source for f in parity.faults)


@pytest.mark.parametrize("form", ["traced", "nameless"])
@pytest.mark.parametrize(
    ("layer", "other"),
    [
        ("blocks.1.act", nn.Identity()),  # leaves no node to blame
        ("smooth", nn.GELU("tanh")),  # 1e-4 off
        ("pool", nn.AvgPool2d(3, 1, padding=1)),  # another shape
    ],
)
def test_a_layer_that_is_missing_slightly_off_or_of_another_shape(tmp_path, form, layer, other):
    (port := shipped.convolutional()).set_submodule(layer, other)
    parity = api.compare(
        shipped.convolutional(), written(tmp_path, port, form), inputs=IMAGES
    ).parity
    assert [fault.layer for fault in parity.faults] == [layer]


def test_a_real_fault_of_the_exporter_has_its_line():
    result = api.compare(shipped.with_a_divisor(), candidate="onnxruntime", inputs=IMAGES)
    (fault,) = result.parity.faults
    assert not result.caveats
    assert (fault.layer, fault.source) == ("0", shipped.line_of("the exporter drops"))
    assert fault.error == pytest.approx(1 - 3 / 4) and "(AveragePool)" in fault.cause


class Computing(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def test_the_exporters_optimiser_is_named_where_it_drops_an_epsilon():
    model = Computing(lambda x: x / (x.norm(dim=1, keepdim=True) + 1e-8))
    result = api.compare(model, candidate="onnxruntime", input_shape=[4])
    assert "on inputs of zeros" in result.parity.reason and "optimize=False" in result.caveats[0]


def test_a_jump_of_the_model_does_not_pass_for_rounding():
    model, zeros = Computing(lambda x: torch.atan2(x[0], x[1])), [[-1.0, 1, 0], [-0.0, -0.0, -1]]
    options = {"candidate": "onnxruntime", "probes": "none"}
    assert api.compare(model, inputs=torch.tensor(zeros), **options).parity.verdict == "mismatch"


def test_a_long_sum_of_equal_values_is_no_fault(tmp_path):
    model, flat = (
        nn.Sequential(Computing(lambda x: x.mean((2, 3)))),
        torch.full((2, 3, 200, 200), 0.7),
    )
    inputs = flat * torch.linspace(0.3, 1, 6).reshape(2, 3, 1, 1)
    parity = api.compare(model, written(tmp_path, model, inputs=inputs), inputs=inputs).parity
    assert parity.verdict == "match" and parity.largest_error > 2e-6


def test_outputs_that_the_export_has_renamed_are_compared(tmp_path):
    model = Computing(lambda x: {"scores": x + 1, "boxes": x.sigmoid()})
    for last, verdict in ((torch.sigmoid, "match"), (torch.tanh, "mismatch")):
        port = Computing(lambda x, last=last: (x + 1, last(x)))
        path = written(tmp_path, port, output_names=["scores", "corners"])
        assert api.compare(model, path, inputs=IMAGES).parity.verdict == verdict


def test_dropout_that_is_left_on_is_named(tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 4, 1), nn.Dropout(0.2), nn.Conv2d(4, 2, 1))
    result = api.compare(model, written(tmp_path, model, "program"), inputs=IMAGES)
    assert named_by(result.parity) == [{"1"}] and "from call to call" in result.caveats[-1]


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(1))

    def forward(self, x):
        return x * self.calls.add_(1)


class Branching(nn.Sequential):
    def forward(self, x):
        return torch.cond(x.sum() > 0, self[0], self[1], (x,))


@pytest.mark.parametrize("model", [Counting(), Branching(nn.Tanh(), nn.Sigmoid())])
def test_a_program_may_keep_state_or_branch(model):
    assert api.compare(model, candidate="torch-export", inputs=IMAGES).parity.verdict == "match"


class Listing(nn.Module):
    def forward(self, x) -> list[torch.Tensor]:
        found = []
        for row in range(x.size(0)):
            found.append(x[row] * 2)
        return found


def test_a_graph_may_return_a_list(tmp_path):
    path = written(tmp_path, torch.jit.script(Listing()))
    assert api.compare(Listing(), path, inputs=IMAGES).parity.verdict == "match"
    wrong = Computing(lambda x: list(x * 3))
    assert api.compare(wrong, path, inputs=IMAGES).parity.verdict == "mismatch"


def test_a_layer_within_pytorchs_fused_encoder_is_named(tmp_path):
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2).eval()
    (port := copy.deepcopy(model)).layers[0].norm1.weight.data *= 1.05
    path = written(tmp_path, port, inputs=IMAGES[0], free=())
    assert named_by(api.compare(model, path, inputs=IMAGES[0]).parity) == [{"layers.0.norm1"}]
    assert torch.backends.mha.get_fastpath_enabled()


def test_a_graph_may_pass_through_bfloat16(tmp_path):
    model = nn.Sequential(Computing(lambda x: x.bfloat16().float()), nn.Conv2d(3, 2, 1))
    path = written(tmp_path, model)
    assert api.compare(model, path, inputs=IMAGES).parity.stages[1].verdict == "match"
    model[0] = Computing(lambda x: x * 2 / 2)
    assert named_by(api.compare(model, path, inputs=IMAGES).parity) == [{"0"}]


def test_a_fault_of_the_optimiser_is_told_from_one_of_the_graph(tmp_path, monkeypatch):
    model = shipped.convolutional()
    path, side = written(tmp_path, model, opset_version=17), TINY.with_name("approximate_side.py")
    assert api.compare(model, path, inputs=IMAGES).parity.verdict == "match"
    approximate = replace(BACKENDS["onnxruntime"], runner=f"{side}:ApproximateRunner")
    monkeypatch.setitem(BACKENDS, "onnxruntime", approximate)
    (fault,) = api.compare(model, path, inputs=IMAGES).parity.faults
    assert (fault.layer, fault.origin) == ("smooth", "optimiser")
    assert "FastGelu" in fault.cause and "optimiser (extended) is at fault" in fault.cause


@pytest.mark.parametrize(
    ("layers", "frozen", "where"),
    [
        ([shipped.Mean()], "layers.0", "on samples of shape"),
        ([shipped.Heads()], "layers.0", "on a batch of"),
    ],
)
def test_a_size_that_tracing_froze_is_found_unless_it_is_declared(tmp_path, layers, frozen, where):
    model = shipped.tagger(*layers)
    parity = api.compare(
        model, written(tmp_path, model, "traced", WORDS, (0, 1)), inputs=WORDS
    ).parity
    assert (parity.stages[0].verdict, parity.faults[0].layer) == ("match", frozen)
    assert where in parity.faults[0].cause and len(parity.faults) == 1
    fixed = api.compare(model, written(tmp_path, model, "traced", WORDS, ()), inputs=WORDS).parity
    assert fixed.verdict == "match"
    assert any(
        "fixed axes rule out: a batch of 1, a batch of 3, samples of" in t for t in fixed.untested
    )


def test_a_graph_that_is_made_for_one_sample_gets_one_at_a_time(tmp_path):
    model = shipped.convolutional()
    result = api.compare(model, written(tmp_path, model, inputs=IMAGES[:1], free=()), inputs=IMAGES)
    assert (result.parity.verdict, result.batch_size) == ("match", 1)
    assert result.parity.agreement.samples == 2
    path = written(tmp_path, model, inputs=IMAGES.repeat(4, 1, 1, 1), free=())
    assert api.compare(model, path, inputs=IMAGES).parity.verdict == "match"  # of too few rows


@pytest.mark.parametrize("candidate", ["onnxruntime", "torch-export"])
def test_a_language_model_with_a_cache_is_exported_for_any_length(candidate):
    sizes = {"n_embd": 16, "n_layer": 1, "n_head": 2, "vocab_size": 20, "n_positions": 32}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes))
    inputs = {"input_ids": WORDS["ids"], "attention_mask": WORDS["mask"]}
    parity = api.compare(model, candidate=candidate, inputs=inputs).parity
    assert parity.verdict == "match" and "samples of shape 7" in parity.stages[-1].reason
    assert parity.checks[0].tensors == 3  # the scores, and the cache's keys and values


def test_a_failed_export_names_the_module_and_its_line():
    with pytest.raises(InputError, match=r"The export to ONNX failed: in 1\.1 ") as caught:
        api.compare(shipped.with_a_branch(), candidate="onnxruntime", input_shape=[4])
    assert shipped.line_of("no export can") in str(caught.value) and "\n" not in str(caught.value)


def test_other_weights_are_named_as_the_likely_cause(tmp_path):
    other = shipped.Convolutional().eval()
    result = api.compare(shipped.convolutional(), written(tmp_path, other), inputs=IMAGES)
    assert result.parity.verdict == "mismatch"
    assert any("probably hold other weights" in text for text in result.caveats)


def test_a_random_reference_is_no_mismatch(tmp_path):
    model = Computing(lambda x: x + torch.randn_like(x))
    parity = api.compare(model, written(tmp_path, model), inputs=IMAGES).parity
    assert parity.verdict == "inconclusive" and "random" in parity.reason


def test_external_data_is_read_and_a_damaged_file_gets_one_message(tmp_path):
    model = shipped.convolutional()
    whole = onnx.load(path := written(tmp_path, model))
    onnx.save(copy.deepcopy(whole), path, save_as_external_data=True, location="w.bin")
    result, data = api.compare(model, path, inputs=IMAGES), tmp_path / "w.bin"
    assert result.parity.verdict == "match"
    assert result.sides["candidate"].file_bytes == path.stat().st_size + data.stat().st_size

    def refused(message, file=path):
        with pytest.raises(InputError, match=message) as caught:
            api.compare(model, file, inputs=IMAGES)
        assert "\n" not in str(caught.value)

    data.write_bytes(data.read_bytes()[:100])
    refused(r"w\.bin has 100 bytes")
    data.unlink()
    refused(r"keeps its weights in w\.bin, which is not beside it")
    for size in (0, 1, 5000):
        path.write_bytes(whole.SerializeToString()[:size])
        refused(f"no whole ONNX model \\({size:,} bytes")
    next(node for node in whole.graph.node if node.op_type == "Relu").op_type = "Fancy"
    onnx.save(whole, path)
    refused(r"uses the operator Fancy, in blocks\.0\.act, which ONNX Runtime [\d.]+ does not know")
    (program := written(tmp_path, model, "program")).write_bytes(program.read_bytes()[:5000])
    refused(r"no whole \.pt2 archive", program)


def test_inputs_go_by_name_and_a_wrong_one_is_never_guessed(tmp_path):
    model = shipped.tagger()
    path = written(tmp_path, model, "traced", WORDS, (0, 1))
    assert api.compare(model, path, inputs=dict(reversed(WORDS.items()))).parity.verdict == "match"
    with pytest.raises(InputError, match=r"input 'mask' is not among .* Did you mean masks\?"):
        api.compare(model, path, inputs={"ids": WORDS["ids"], "masks": WORDS["mask"]})
    path = written(tmp_path, shipped.convolutional(), inputs={"pixels": IMAGES})
    with pytest.raises(InputError, match="input 'pixels' is not among"):
        api.compare(shipped.convolutional(), path, inputs={"picture": IMAGES})
    with pytest.raises(InputError, match=r"takes pixels \(float32, shape \(any, 3, 8, 8\)\)"):
        api.compare(shipped.convolutional(), path, input_shape=(3, 9, 9))


@pytest.mark.parametrize(
    ("name", "scope"),
    [
        ("/layer1/layer1.0/conv1/Conv", "layer1.0.conv1"),
        ("/encoder/layer.0/attention/self/MatMul_1", "encoder.layer.0.attention.self"),
        ("/features/features.1/features.1.0/block/block.2/Add", "features.1.0.block.2"),
        ("/Flatten", ""),
        ("Conv_3", None),
    ],
)
def test_the_older_exporters_names_are_read(name, scope):
    assert scope_of(onnx.helper.make_node("Add", [], [], name)) == scope


def test_names_are_followed_through_a_wrapper_and_foreign_ones_are_dropped():
    layers = ["", "a", "a.b", "c"]
    assert layers_of(["net.a.b", "net.c_1", "net", None], layers) == ["a.b", "c", "", None]
    assert layers_of(["x.y", "z"], layers) == [None, None]


@given(st.integers(0, 2**32 - 1), st.integers(2, 3000))
def test_a_tensor_is_nearest_to_its_own_twin_and_not_to_a_shuffled_one(seed, size):
    rng = np.random.default_rng(seed)
    values = rng.standard_normal(size + 8).astype(np.float32)
    others = [np.roll(values, 1), values * 1.001, values]
    twins = Twins([Boundary(one, "layer") for one in others])
    assert twins.ranked(values * (1 + 1e-7 * rng.standard_normal(size + 8)))[0][1] == 2
