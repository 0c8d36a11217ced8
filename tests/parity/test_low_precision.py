"""bfloat16, float16 and int8: rounding is no fault, and what a dtype breaks is one."""

import copy

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from models import shipped
from onnx import numpy_helper
from onnxruntime import quantization
from torch import nn
from torchao.quantization import Int8DynamicActivationInt8WeightConfig, quantize_

from toolkit import api
from toolkit.core.errors import InputError
from toolkit.parity.rules import rounded

pytestmark = pytest.mark.filterwarnings("ignore")

ROWS = torch.randn(32, 64, generator=torch.manual_seed(1))
IMAGES = torch.randn(8, 3, 8, 8, generator=torch.manual_seed(1))


def blamed(parity):
    return [fault.layer for fault in parity.faults]


@given(st.floats(2.0**-10, 2.0**15, width=32), st.sampled_from(["bfloat16", "float16"]))
def test_rounding_is_pytorchs(value, dtype):
    values = torch.tensor([value, -value])
    expected = values.to(getattr(torch, dtype)).double().tolist()
    assert rounded(values.double().numpy(), dtype).tolist() == expected


@pytest.mark.parametrize(("dtype", "rounding"), [("bfloat16", 2**-8), ("float16", 2**-11)])
def test_a_clean_layer_is_off_by_one_rounding_and_a_slight_fault_still_shows(dtype, rounding):
    model, options = shipped.convolutional(), {"candidate_dtype": dtype, "mode": "infer"}
    parity = api.compare(model, inputs=IMAGES, **options).parity
    assert (parity.verdict, parity.rule) == ("match", dtype) and parity.agreement.cosine > 0.999
    errors = {one.layer: one.error for one in parity.sensitive}
    assert 0.2 * rounding < errors["stem"] <= rounding and errors["blocks.0.act"] == 0
    (port := copy.deepcopy(model)).smooth = nn.GELU("tanh")
    assert blamed(api.compare(model, port, inputs=IMAGES, **options).parity) == ["smooth"]


@pytest.mark.parametrize(
    ("widens", "dtype", "faults"),
    [(False, "float16", ["1"]), (True, "float16", []), (False, "bfloat16", [])],
)
def test_a_square_that_overflows_while_the_output_stays_finite(widens, dtype, faults):
    model = shipped.with_large_values(widens)
    parity = api.compare(model, input_shape=[16], candidate_dtype=dtype, weights="own").parity
    assert (parity.verdict, blamed(parity)) == ("mismatch" if faults else "match", faults)
    assert {stage.name: stage.verdict for stage in parity.stages}["float64"] == "match"


@pytest.mark.parametrize("is_built_so", [False, True])
@pytest.mark.parametrize(("kind", "faults"), [("buffer", ["1"]), ("sound", [])])
def test_a_rotary_table_that_the_cast_has_rounded(kind, faults, is_built_so):
    model = shipped.with_rotary(kind)
    port, dtype = (copy.deepcopy(model).bfloat16(), None) if is_built_so else (model, "bfloat16")
    parity = api.compare(model, port, input_shape=[12, 16], candidate_dtype=dtype).parity
    assert (parity.verdict, blamed(parity)) == ("mismatch" if faults else "match", faults)


def test_a_rotary_table_that_is_computed_under_autocast():
    pair = shipped.with_rotary("buffer"), shipped.with_rotary("autocast")
    assert blamed(api.compare(*pair, input_shape=[12, 16], candidate_dtype="bfloat16").parity) == [
        "1"
    ]


@pytest.mark.parametrize(("widens", "faults"), [(False, ["1"]), (True, [])])
def test_an_exported_program_in_float16(widens, faults):
    options = {"candidate": "torch-export", "candidate_dtype": "float16", "weights": "own"}
    parity = api.compare(shipped.with_large_values(widens), input_shape=[16], **options).parity
    assert (parity.rule, parity.verdict == "match", blamed(parity)) == (
        "float16",
        not faults,
        faults,
    )


class Ending(nn.Sequential):
    def __init__(self, last):
        super().__init__(shipped.mlp())
        self.last = last

    def forward(self, x):
        return self.last(self[0](x))


@pytest.mark.parametrize(
    ("ours", "theirs", "verdict"),
    [
        (lambda x: x.argmax(1), lambda x: x.argmax(1), "match"),
        (lambda x: x.argmax(1), lambda x: x.argmin(1), "mismatch"),
        (lambda x: (x * 200).round(), lambda x: (x * 200).round(), "match"),
        (lambda x: (x * 200).round(), lambda x: (x * 200).floor(), "mismatch"),
    ],
)
def test_float16_may_flip_a_few_choices_and_not_many(tmp_path, ours, theirs, verdict):
    path = as_onnx(Ending(theirs).half(), tmp_path / "m.onnx", ROWS.half())
    assert api.compare(Ending(ours), path, inputs=ROWS).parity.verdict == verdict


def test_outputs_in_another_order_are_no_fault_in_bfloat16():
    pair = Ending(lambda x: (x.exp(), x.sin())), Ending(lambda x: {"z": x.exp(), "a": x.sin()})
    assert api.compare(*pair, inputs=ROWS, candidate_dtype="bfloat16").parity.verdict == "match"


def as_onnx(model, path, inputs=ROWS):
    axes = {"input_names": ["x"], "dynamic_axes": {"x": [0]}}
    torch.onnx.export(model, (inputs,), path, dynamo=False, **axes)
    return path


@pytest.mark.parametrize("quantiser", ["dynamic", "static"])
def test_the_layer_that_int8_hurts_comes_first_and_is_best_kept_in_float(tmp_path, quantiser):
    model = shipped.with_an_outlier()
    options = {"inputs": ROWS, "candidate_dtype": "int8", "quantiser": quantiser}
    path = as_onnx(model, tmp_path / "m.onnx")
    parity = api.compare(model, path, **options).parity
    assert (parity.verdict, parity.rule, parity.agreement.samples) == ("match", "int8", 32)
    worst = "2" if quantiser == "dynamic" else parity.sensitive[0].layer
    assert parity.sensitive[0].layer == worst != "4"
    kept, other = (
        api.compare(model, path, keep_float=k, **options).parity for k in (["0", "2"], "4")
    )
    assert kept.agreement.error < 0.5 * other.agreement.error
    with pytest.raises(InputError, match="--keep-float: '1' has no product"):
        api.compare(model, path, keep_float="1", **options)


def test_saturation_is_a_fault_of_its_layer(tmp_path):
    model, path = shipped.mlp(), tmp_path / "int8.onnx"

    class Rows(quantization.CalibrationDataReader):
        feeds = iter([{"x": ROWS.numpy()}])

        def get_next(self):
            return next(self.feeds, None)

    # With the full range, ONNX Runtime's own sums saturate on an x86 without VNNI.
    plain = as_onnx(model, tmp_path / "m.onnx")
    quantization.quantize_static(plain, path, Rows(), reduce_range=True)
    assert api.compare(model, path, inputs=ROWS).parity.verdict == "match"
    proto = onnx.load(path)
    scale = next(t for t in proto.graph.initializer if t.name == "x_scale")
    scale.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(scale) / np.float32(6), "x_scale"))
    onnx.save(proto, path)
    parity = api.compare(model, path, inputs=ROWS).parity
    assert blamed(parity) == ["0"] and "more than rounding to int8 explains" in parity.reason


def by_torchao(model):
    quantize_(model, Int8DynamicActivationInt8WeightConfig())
    return model


def by_torch_ao(model):
    return torch.ao.quantization.quantize_dynamic(model, {nn.Linear})


@pytest.mark.parametrize("quantised", [by_torchao, by_torch_ao])
def test_a_model_that_the_user_has_quantised(quantised):
    model = shipped.with_an_outlier()
    parity = api.compare(model, port := quantised(copy.deepcopy(model)), inputs=ROWS).parity
    assert (parity.verdict, parity.rule, parity.sensitive[0].layer) == ("match", "int8", "2")
    with torch.no_grad():
        ours, theirs = model(ROWS), port(ROWS)
    assert parity.agreement.cosine == pytest.approx(torch.cosine_similarity(ours, theirs).mean())
    assert parity.agreement.top1 == (ours.argmax(1) == theirs.argmax(1)).float().mean()
    (wrong := shipped.mlp())[4].weight.data *= -1
    assert blamed(api.compare(shipped.mlp(), quantised(wrong), inputs=ROWS).parity) == ["4"]


@pytest.mark.parametrize(("shrink", "faults"), [(1, []), (0.1, [("1", "2", "3")])])
def test_static_quantisation_with_fused_layers(shrink, faults):
    torch.manual_seed(0)
    ao, layers = torch.ao.quantization, [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU()]
    model = nn.Sequential(ao.QuantStub(), *layers, nn.Conv2d(8, 4, 3), ao.DeQuantStub()).eval()
    port = ao.fuse_modules(model, ["1", "2", "3"])
    port.qconfig = ao.get_default_qconfig("x86")
    (port := ao.prepare(port))(IMAGES)
    (port := ao.convert(port))[1].scale *= shrink
    parity = api.compare(model, port, inputs=IMAGES).parity
    assert [fault.layers for fault in parity.faults] == faults
    assert {one.layer for one in parity.sensitive} == {"1", "4"}


def test_int8_in_pytorch_needs_a_quantised_model():
    with pytest.raises(InputError, match="The model is not quantised"):
        api.compare(shipped.mlp(), candidate="torch", candidate_dtype="int8", inputs=ROWS)
