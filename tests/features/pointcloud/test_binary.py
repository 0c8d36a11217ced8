"""The binary layer as published, and each way to compute it packed."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import PTV3, ptv3_model

from toolkit.features.pointcloud.configs.model import design_of
from toolkit.features.pointcloud.configs.sections import Section
from toolkit.features.pointcloud.network import binary
from toolkit.features.pointcloud.network.bits import BitProduct
from toolkit.features.pointcloud.network.compiled import Library
from toolkit.features.pointcloud.network.model import Segmentor
from toolkit.measure.flops import summarise_cost
from toolkit.worker.flops.count import count_macs


@pytest.fixture(scope="module", params=["native", "portable", "avx2", "int8"])
def product(request, tmp_path_factory):
    if request.param == "avx2" and "AVX" not in torch.backends.cpu.get_cpu_capability():
        pytest.skip("this processor has no AVX2")
    if request.param == "int8":
        return binary.Int8Product()
    flags = {"native": None, "portable": [], "avx2": ["-mavx2"]}[request.param]
    kernel = BitProduct(Library("bits", tmp_path_factory.mktemp("kernels"), flags))
    assert flags is None or kernel.name.lower().startswith(request.param)
    return kernel


def test_the_first_input_sets_the_scale_as_in_bipointnet(product):
    case = {k: torch.tensor(v) for k, v in np.load(PTV3 / "bilinear_lsr_case.npz").items()}
    layer = binary.BiLinearLSR(case["weight"])
    assert torch.allclose(layer(case["x_first"]), case["y_first"], atol=1e-5)
    assert layer.scale == pytest.approx(case["scale"].item(), abs=1e-5)
    for way in (layer, binary.PackedLinear(layer, product)):
        assert torch.allclose(way(case["x_second"]), case["y_second"], atol=1e-5)


def test_an_input_of_zeros_takes_the_scale_from_the_weights():
    layer = binary.BiLinearLSR(torch.tensor([[3.0, -3.0], [-3.0, 3.0]]))
    assert not layer(torch.zeros(4, 2)).any()
    assert layer.scale == pytest.approx(3)


@given(
    sizes=st.tuples(st.integers(1, 100), st.integers(1, 200), st.integers(1, 140)),
    zero_weights=st.booleans(),
    seed=st.integers(0, 999),
)
def test_the_packed_layer_equals_the_simulated_one(product, sizes, zero_weights, seed):
    (rows, inputs, outputs), rng = sizes, np.random.default_rng(seed)
    values = [0.0, -0.0, 1e-30, -1e-30, 2.5, -0.5, np.inf, -np.inf]
    x = torch.tensor(rng.choice(values, (inputs, rows)), dtype=torch.float32).T
    if seed % 2:
        x[0] = 0
    weight = torch.tensor(rng.normal(size=(outputs, inputs)), dtype=torch.float32)
    if zero_weights:  # whole numbers that sum to 0, so that centring leaves the zeros
        weight = weight.round()
        weight[0, 0] -= weight.sum()
    layer = binary.BiLinearLSR(weight, torch.ones(outputs) if seed % 3 else None, scale=0.37)
    assert torch.equal(binary.PackedLinear(layer, product)(x), layer(x))


def test_no_count_overflows_where_all_signs_differ(product):
    layer = binary.BiLinearLSR(torch.tensor([[1.0], [-1.0]]).expand(2, 5000), scale=1.0)
    assert binary.PackedLinear(layer, product)(torch.ones(1, 5000)).tolist() == [[5000, -5000]]


@torch.no_grad()
def test_a_packed_model_equals_the_simulated_one_and_its_linears_count_as_binary(product):
    case = np.load(PTV3 / "tiny_case.npz")
    inputs = [torch.tensor(case[name]) for name in ("feat", "grid_coord", "offset")]
    model = Segmentor(design_of(Section({"model": ptv3_model()})), "current").eval()
    before = model(*inputs)
    scales = dict.fromkeys(binary.backbone_linears(model), 0.0)
    simulated = binary.simulated_twin(model, scales, adds_bias=False)
    logits = simulated(*inputs)
    packed = binary.packed_twin(simulated, product)
    assert torch.equal(packed(*inputs), logits)
    assert torch.equal(model(*inputs), before)
    kinds = {kind.kind: kind.flops for kind in summarise_cost(count_macs(packed, inputs, {})).kinds}
    head = 2 * 473 * 12 * 5
    assert (kinds["linear"], kinds["binary"]) == (head, 22_407_416 - head)
