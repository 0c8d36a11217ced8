"""The network, against Pointcept's own outputs and against the definitions written out plainly."""

import json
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
from toolkit.features.pointcloud.network import model as network
from toolkit.features.pointcloud.network.curves import encode
from toolkit.features.pointcloud.network.layers import Attention, AttentionBlock, SparseConv
from toolkit.features.pointcloud.network.levels import cut_patches, serialise
from toolkit.features.pointcloud.network.neighbours import neighbour_table, pairs_of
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
def test_a_sparse_convolution_is_a_dense_one_read_at_the_voxels(cells, is_wide):
    cloud, *axes = torch.tensor(list(cells)).T
    conv, x = SparseConv(2, 3, size := 3 + 2 * is_wide, bias=True), torch.randn(len(cells), 2)
    volume = torch.zeros(2, 5, 5, 5, 2)
    volume[cloud, *axes] = x
    dense = F.conv3d(volume.movedim(4, 1), conv.weight.movedim(4, 1), conv.bias, padding=size // 2)
    pairs = pairs_of(neighbour_table(torch.stack(axes, 1), cloud, size), 7)
    assert torch.allclose(conv(x, pairs), dense.movedim(1, 4)[cloud, *axes], atol=1e-5)


def line_of(count):
    grid = torch.tensor([[0, 0, z] for z in range(count)])
    return serialise(grid, torch.tensor([count]), depth=6)[0]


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
    assert torch.allclose(attention(x, patches, grid), expected, atol=1e-5)


def test_without_pre_norm_each_sum_is_normed_and_feeds_the_next_convolution():
    block, x, voxels = (
        AttentionBlock(CloudDesign(2, pre_norm=False), 4, 2, 8),
        torch.randn(5, 4),
        line_of(5),
    )
    pairs = pairs_of(neighbour_table(voxels.grid, voxels.cloud, 3), 100)
    patches = cut_patches(voxels, "z", 8, flash=True, max_rows=100)
    y = x + block.cpe[2](block.cpe[1](block.cpe[0](x, pairs)))
    y = F.layer_norm(y + block.attn(y, patches, voxels.grid), [4])
    y = F.layer_norm(y + block.mlp(y), [4])
    for output in block(x, x, pairs, patches, voxels.grid):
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
