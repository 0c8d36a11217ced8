"""The network, against Pointcept's own outputs and against the definitions written out plainly."""

import json
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file
from support import PTV3, outside_data, ptv3_model

from toolkit.core.errors import InputError
from toolkit.features.pointcloud.configs.model import design_of, scannet_base
from toolkit.features.pointcloud.configs.sections import Section
from toolkit.features.pointcloud.design import CloudDesign
from toolkit.features.pointcloud.network import floats
from toolkit.features.pointcloud.network import model as network
from toolkit.features.pointcloud.network.compiled import Library
from toolkit.features.pointcloud.network.curves import encode
from toolkit.features.pointcloud.network.layers import (
    Attention,
    AttentionBlock,
    PatchProducts,
    SparseConv,
)
from toolkit.features.pointcloud.network.levels import cut_patches, serialise
from toolkit.features.pointcloud.network.neighbours import Neighbours, neighbour_table
from toolkit.features.pointcloud.network.weights import load_weights
from toolkit.measure.flops import summarise_cost
from toolkit.worker.flops.count import count_macs

CASE = np.load(PTV3 / "tiny_case.npz")
INPUTS = [torch.tensor(CASE[name]) for name in ("feat", "grid_coord", "offset")]


@pytest.fixture(autouse=True)
def _inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def golden(name):
    return json.loads((PTV3 / f"{name}.json").read_text())


@pytest.fixture(scope="module", params=["native", "avx2", "portable"])
def library(request, tmp_path_factory):
    if request.param == "avx2" and "AVX" not in torch.backends.cpu.get_cpu_capability():
        pytest.skip("this processor has no AVX2")
    flags = {"native": None, "avx2": ["-mavx2", "-mfma"], "portable": []}[request.param]
    return Library("floats", tmp_path_factory.mktemp("kernels"), flags)


def tiny(revision="current", **changes):
    model = network.Segmentor(design_of(Section({"model": ptv3_model(**changes)})), revision)
    load_weights(model, load_file(PTV3 / "tiny_weights.safetensors"), PTV3)
    return model.eval()


def flops_by_kind(model, inputs):
    cost = summarise_cost(count_macs(model, inputs, {}))
    assert not cost.uncounted
    return {kind.kind: kind.flops for kind in cost.kinds}


def counted(figures):
    return {kind: figures[kind] for kind in ("linear", "attention", "sparse_conv")}


@pytest.mark.parametrize("rows_at_once", [4096, 50])
@pytest.mark.parametrize("rule", ["flash", "noflash"])
@pytest.mark.parametrize(("revision", "key"), [("current", "current"), ("v1.5.1", "v151")])
def test_logits_and_flops_are_pointcepts(monkeypatch, revision, key, rule, rows_at_once):
    monkeypatch.setitem(network._ROWS_AT_ONCE, "cpu", rows_at_once)
    model = tiny(revision, enable_flash=rule == "flash")
    logits = model(*INPUTS)
    assert logits.numpy() == pytest.approx(CASE[f"logits_{key}_{rule}"], abs=1e-4)
    assert torch.equal(model(*INPUTS), logits)
    assert flops_by_kind(model, INPUTS) == counted(golden("tiny_flops")[rule])


# Parameters, then the FLOPs of Linears, of sparse convolutions, and of attention by each rule.
SUCCESSORS = {
    "m2_decoder": (86_745, 13_331_688, 9_286_592, 3_827_136, 4_078_272),
    "m2_linear": (83_833, 8_397_336, 4_859_208, 3_071_232, 3_138_432),
    "m3_decoder": (89_034, 13_992_984, 10_025_784, 2_927_616, 2_984_832),
}


def successor(name, **changes):
    model = network.Segmentor(design_of(Section({"model": ptv3_model(name, **changes)})), "current")
    load_weights(model, load_file(PTV3 / f"{name}_weights.safetensors"), PTV3)
    with np.load(PTV3 / f"{name}_case.npz") as file:
        case = dict(file)
    names = [key for key in ("feat", "grid_coord", "offset", "coord") if key in case]
    return model.eval(), [torch.tensor(case[key]) for key in names], case


@pytest.mark.parametrize("flash", [False, True])
@pytest.mark.parametrize("name", SUCCESSORS)
def test_sonata_and_utonia_give_pointcepts_logits_and_flops_by_all_kernels(library, name, flash):
    model, inputs, case = successor(name, enable_flash=flash)
    params, linear, conv, *attention = SUCCESSORS[name]
    for _ in ("PyTorch's", "compiled"):
        logits = model(*inputs).numpy()
        assert logits == pytest.approx(case["logits_flash" if flash else "logits"], abs=1e-4)
        flops = {"linear": linear, "sparse_conv": conv, "attention": attention[flash]}
        assert flops_by_kind(model, inputs) == flops
        assert sum(parameter.numel() for parameter in model.parameters()) == params
        floats.use_kernels(model, library)


def test_compiled_kernels_give_m1s_logits_and_flops(library):
    floats.use_kernels(model := tiny("v1.5.1"), library)
    assert model(*INPUTS).numpy() == pytest.approx(CASE["logits_v151_noflash"], abs=1e-4)
    assert flops_by_kind(model, INPUTS) == counted(golden("tiny_flops")["noflash"])


@pytest.mark.parametrize("name", ["m2_linear", "m3_decoder"])
def test_bfloat16_is_off_by_its_rounding_only_and_keeps_its_angles(library, name):
    model, inputs, case = successor(name)
    twin = network.in_bfloat16(model)
    assert {parameter.dtype for parameter in twin.parameters()} == {torch.bfloat16}
    assert {buffer.dtype for buffer in twin.buffers()} <= {torch.float32}
    for _ in ("PyTorch's", "compiled"):
        error = twin(*inputs).float().numpy() - case["logits"]
        assert 1e-3 < np.linalg.norm(error) / np.linalg.norm(case["logits"]) < 0.03
        floats.use_kernels(twin, library)


@given(
    sizes=st.tuples(*(st.integers(1, most) for most in (200, 150, 3, 21))),
    spread=st.sampled_from([0.1, 1, 30]),
)
def test_compiled_attention_is_that_of_float64(library, sizes, spread):
    (count, patch, heads, width), rng = sizes, torch.Generator().manual_seed(sum(sizes))
    qkv = torch.randn(count, 3, heads, width, generator=rng)
    qkv[:, 0] *= spread
    patches = cut_patches(line_of(count), "hilbert", patch, flash=True, max_rows=128)
    expected = PatchProducts()(qkv.double(), patches, None, [None] * len(patches.groups))
    found = floats.CompiledProducts(library)(qkv, patches, None, ())
    assert torch.allclose(found.double(), expected, atol=5e-6 * (1 + spread))


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_compiled_attention_does_not_hide_a_key_that_is_not_finite(library, value):
    qkv, patches = torch.ones(9, 3, 1, 4), cut_patches(line_of(9), "z", 9, True, 100)
    qkv[4, 1, 0, 0] = value
    assert floats.CompiledProducts(library)(qkv, patches, None, ()).isnan().all()


@pytest.mark.parametrize(
    ("kind", "channels", "decoder", "expected"),
    [
        ("PT-v3m2", [48, 96, 192, 384, 512], [64, 96, 192, 384], (630, 124_794_148)),
        ("PT-v3m2", [48, 96, 192, 384, 512], None, (454, 108_485_988)),
        ("PT-v3m3", [54, 108, 216, 432, 576], [54, 108, 216, 432], (662, 157_735_154)),
        ("PT-v3m3", [54, 108, 216, 432, 576], None, (478, 137_281_430)),
    ],
)
def test_the_published_scannet_models_have_their_parameters(kind, channels, decoder, expected):
    width = 16 if kind == "PT-v3m2" else 18
    backbone = {"type": kind, "in_channels": 9, "enc_depths": [3, 3, 3, 12, 3]}
    backbone |= {"enc_channels": channels, "enc_num_head": [c // width for c in channels]}
    backbone |= {"enc_mode": True} if decoder is None else {"dec_channels": decoder}
    backbone |= {"dec_num_head": [c // width for c in decoder or ()]}
    config = {"type": "DefaultSegmentorV2", "num_classes": 20, "backbone": backbone}
    with torch.device("meta"):
        model = network.Segmentor(design_of(Section({"model": config})), "current")
    assert (len(model.state_dict()), sum(p.numel() for p in model.parameters())) == expected


@pytest.mark.parametrize(
    ("changes", "rotating"),
    [({}, 8), ({"dec_rope_enable": False}, 5), ({"rope_base": None}, 0), ({"rope_base": 0}, 0)],
)
def test_which_blocks_rotate_and_by_what_frequencies(changes, rotating):
    design = design_of(Section({"model": ptv3_model("m3_decoder", **changes)}))
    state = network.Segmentor(design, "current").state_dict()
    assert sum(name.endswith("inv_freq") for name in state) == rotating
    if rotating:
        found = state["backbone.enc.enc1.block0.attn.rope.inv_freq"]
        assert found.tolist() == pytest.approx([1, 0.464159, 0.215443], abs=1e-6)


@pytest.mark.parametrize("prefix", ["module.student.backbone.", "student.backbone.", ""])
def test_a_lone_encoder_loads_and_the_student_is_taken(prefix):
    whole = load_file(PTV3 / "m2_decoder_weights.safetensors")
    encoder = {n: v for n, v in whole.items() if n.startswith("backbone.e")}
    stored = {n.replace("backbone.", prefix): v for n, v in encoder.items()}
    stored[f"{prefix}embedding.mask_token"] = np.zeros((1, 8))
    if prefix:
        teacher = prefix.replace("student", "teacher")
        stored |= {n.replace("backbone.", teacher): 0 * v for n, v in encoder.items()}
    design = design_of(Section({"model": ptv3_model("m2_decoder")}))
    model = network.Segmentor(design, "current")
    assert load_weights(model, dict(stored), PTV3).is_encoder_only
    assert all(np.array_equal(model.state_dict()[n], v) for n, v in encoder.items())
    assert not load_weights(model, whole, PTV3).is_encoder_only
    with pytest.raises(InputError, match=r"has unexpected.*gamma"):
        load_weights(network.Segmentor(replace(design, layer_scale=None), "current"), stored, PTV3)


def test_nothing_about_one_input_is_kept_for_the_next():
    model, (feat, grid, offset) = tiny(), INPUTS
    moved = grid.clone()
    model(feat, moved, offset)
    moved.copy_(grid[:, [2, 0, 1]])
    assert torch.equal(model(feat, moved, offset), tiny()(feat, grid[:, [2, 0, 1]], offset))


def test_the_codes_of_all_four_orders():
    for points in golden("serialization_codes")["sets"]:
        grid, cloud = torch.tensor(points["grid_coord"]), torch.tensor(points["batch"])
        for order, codes in points["codes"].items():
            assert encode(grid, cloud, points["depth"], order).tolist() == codes


@pytest.fixture(scope="module")
def base():
    design = design_of(Section(scannet_base()))
    assert design == design_of(Section({"model": ptv3_model("scannet_base")}))
    return network.Segmentor(design, "current").eval()


def test_the_base_model_has_pointcepts_names_and_parameters(base):
    shapes = {name: list(tensor.shape) for name, tensor in base.state_dict().items()}
    assert shapes == golden("scannet_base_state_dict")["shapes"]
    assert sum(parameter.numel() for parameter in base.parameters()) == 46_167_572


@pytest.mark.parametrize("scene", ["n64", "n2000", "n19850"])
def test_the_base_models_flops_on_a_real_scan(base, scene):
    grid = torch.tensor(np.load(outside_data("clouds") / "scannet_base_grids.npz")[scene]).long()
    inputs = torch.zeros(len(grid), 6), grid, torch.tensor([len(grid)])
    assert flops_by_kind(base, inputs) == counted(golden("scannet_base_flops")[scene])


@given(
    st.sets(st.tuples(*[st.integers(0, 1), *[st.integers(0, 4)] * 3]), min_size=1), st.booleans()
)
def test_a_sparse_convolution_is_a_dense_one_read_at_the_voxels(library, cells, is_wide):
    cloud, *axes = torch.tensor(list(cells)).T
    conv, x = SparseConv(2, 3, size := 3 + 2 * is_wide, bias=True), torch.randn(len(cells), 2)
    volume = torch.zeros(2, 5, 5, 5, 2)
    volume[cloud, *axes] = x
    dense = F.conv3d(volume.movedim(4, 1), conv.weight.movedim(4, 1), conv.bias, padding=size // 2)
    pairs = Neighbours(neighbour_table(torch.stack(axes, 1), cloud, size), 7)
    assert torch.allclose(conv(x, pairs), dense.movedim(1, 4)[cloud, *axes], atol=1e-5)
    table = floats.neighbour_table(library, torch.stack(axes, 1), cloud, size)
    assert torch.equal(table, pairs.table)
    assert torch.allclose(floats.CompiledConv(conv, library)(x, pairs), conv(x, pairs), atol=1e-5)


def line_of(count):
    grid = torch.tensor([[0, 0, z] for z in range(count)])
    return serialise(grid, torch.tensor([count]), depth=8)[0]


def test_the_last_patch_borrows_the_points_before_it():
    patches = cut_patches(line_of(10), "z", 4, flash=True, max_rows=100)
    assert torch.cat(patches.groups).tolist() == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 6, 7]]
    assert patches.places.tolist() == list(range(10))


def test_the_relative_position_bias_by_its_definition():
    design = CloudDesign(2, enable_rpe=True, enable_flash=False, qk_scale=0.3)
    assert Attention(design, 4, 2, 128).rpe.rpe_table.shape == (3 * 31, 2)
    attention, x, grid = Attention(design, 4, 2, 6), torch.randn(6, 4), torch.randint(20, (6, 3))
    table, reach = attention.rpe.rpe_table.normal_(), 5  # 2 · 24^(1/3) is 5.77
    q, k, v = attention.qkv(x).view(6, 3, 2, 2).unbind(1)
    scores = torch.einsum("ihc,jhc->ijh", q, k) * 0.3
    for i, j, axis in product(range(6), range(6), range(3)):
        apart = (grid[i, axis] - grid[j, axis]).clamp(-reach, reach)
        scores[i, j] += table[axis * (2 * reach + 1) + reach + apart]
    expected = attention.proj(torch.einsum("ijh,jhc->ihc", scores.softmax(1), v).flatten(1))
    patches = cut_patches(line_of(6), "z", 6, flash=False, max_rows=100)
    assert torch.allclose(
        attention(x, patches, replace(line_of(6), grid=grid)), expected, atol=1e-5
    )


def test_without_pre_norm_each_sum_is_normed_and_feeds_the_next_convolution():
    block, x, voxels = (
        AttentionBlock(CloudDesign(2, pre_norm=False), 4, 2, 8),
        torch.randn(5, 4),
        line_of(5),
    )
    pairs = Neighbours(neighbour_table(voxels.grid, voxels.cloud, 3), 100)
    patches = cut_patches(voxels, "z", 8, flash=True, max_rows=100)
    y = x + block.cpe[2](block.cpe[1](block.cpe[0](x, pairs)))
    y = F.layer_norm(y + block.attn(y, patches, voxels), [4])
    y = F.layer_norm(y + block.mlp(y), [4])
    for output in block(x, x, pairs, patches, voxels):
        assert torch.allclose(output, y, atol=1e-5)


@pytest.mark.parametrize("revision", ["current", "v1.5.1"])
def test_one_voxel_is_a_cloud(revision):
    logits = tiny(revision)(torch.ones(1, 6), torch.zeros(1, 3).long(), torch.tensor([1]))
    assert logits.shape == (1, 5) and logits.isfinite().all()


def test_missing_unexpected_and_misshapen_tensors_are_all_named():
    stored = load_file(PTV3 / "tiny_weights.safetensors")
    stored["extra"], stored["seg_head.weight"] = stored.pop("seg_head.bias"), np.zeros((7, 12))
    with pytest.raises(InputError) as caught:
        load_weights(tiny(), stored, PTV3)
    for part in ("lacks 1 tensors (first seg_head.bias)", "(first extra)", "(7, 12) for (5, 12)"):
        assert part in str(caught.value)
