"""Our counter against closed forms and torchvision's published figures, and the real command."""

import copy
import warnings

import numpy as np
import pytest
import torch
import torchvision
from in_process import entry_point
from support import TINY, Stored, key_paths, released_keys, with_store
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import samerun
from toolkit.measure.counts import Count, compared_with
from toolkit.parity.zoo import ZOO, resolve_model


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args, **kwargs):
        return self.function(*args, **kwargs)


def kinds(cost):
    assert cost.uncounted == ()
    return {kind.kind: kind.macs for kind in cost.kinds}


@pytest.mark.parametrize("name", ZOO)
def test_macs_are_within_half_a_percent_of_torchvisions(name):
    source = resolve_model(name)
    published = torchvision.models.get_model_weights(name).DEFAULT.meta
    model = torchvision.models.get_model(name, **source.arguments)
    cost = samerun.count_flops(model, torch.zeros(1, *source.input_shape))
    assert cost.macs == pytest.approx(published["_ops"] * 1e9, rel=0.005)
    assert (cost.flops, cost.uncounted) == (2 * cost.macs, ())
    assert cost.params == sum(parameter.numel() for parameter in model.parameters())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])  # oneDNN's kernel, and none
@pytest.mark.parametrize(("layer", "gates"), [(nn.LSTM, 4), (nn.GRU, 3), (nn.RNN, 1)])
@pytest.mark.parametrize("bias", [True, False])
def test_recurrent_layers(layer, gates, dtype, bias):
    model = layer(6, 10, num_layers=2, bidirectional=True, batch_first=True, bias=bias, dtype=dtype)
    per_step = 2 * gates * 10 * ((6 + 10) + (20 + 10))
    x = torch.zeros(3, 7, 6, dtype=dtype)
    assert kinds(samerun.count_flops(model, x)) == {"recurrent": 3 * 7 * per_step}
    packed = nn.utils.rnn.pack_padded_sequence(x, [7, 4, 2], batch_first=True)
    assert kinds(samerun.count_flops(model, packed)) == {"recurrent": 13 * per_step}


def test_a_cell_and_a_projection():
    assert samerun.count_flops(nn.GRUCell(6, 10), torch.zeros(3, 6)).macs == 3 * 3 * 10 * 16
    with warnings.catch_warnings(action="ignore"):  # that oneDNN has no projection
        cost = samerun.count_flops(nn.LSTM(6, 10, proj_size=4), torch.zeros(7, 3, 6))
    assert cost.macs == 21 * (4 * 10 * (6 + 4) + 10 * 4)


@pytest.mark.parametrize("backend", [SDPBackend.MATH, SDPBackend.FLASH_ATTENTION])
@pytest.mark.parametrize("options", [{}, {"is_causal": True}, {"enable_gqa": True}])
def test_scaled_dot_product_attention_on_each_path(backend, options):
    query, key = torch.zeros(2, 4, 5, 8), torch.zeros(2, 2 if "enable_gqa" in options else 4, 7, 8)
    with sdpa_kernel(backend):
        model = Calls(functional.scaled_dot_product_attention)
        cost = samerun.count_flops(model, query, key, key, **options)
    assert kinds(cost) == {"attention": 2 * 4 * 5 * 7 * (8 + 8)}


@pytest.mark.parametrize("need_weights", [True, False])
@pytest.mark.parametrize("batch_first", [True, False])
def test_multi_head_attention(need_weights, batch_first):
    x = torch.zeros((3, 5, 16) if batch_first else (5, 3, 16))
    model = nn.MultiheadAttention(16, 4, batch_first=batch_first)
    cost = samerun.count_flops(model, x, x, x, need_weights=need_weights)
    assert kinds(cost) == {"linear": 4 * 15 * 16 * 16, "attention": 2 * 3 * 5 * 5 * 16}


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("wrap", [lambda m: m, torch.jit.script, torch.compile])
def test_a_transformer_layer_plain_scripted_and_compiled(wrap):
    layer = nn.TransformerEncoderLayer(16, 4, 24, batch_first=True).eval()
    cost = samerun.count_flops(wrap(layer), torch.zeros(3, 5, 16))
    assert (cost.macs, cost.uncounted) == (15 * (4 * 16 * 16 + 2 * 5 * 16 + 2 * 16 * 24), ())


def test_the_fused_attention_operator():
    layer, x = nn.MultiheadAttention(16, 4), torch.zeros(3, 5, 16)
    weights = [tensor.detach() for tensor in layer.parameters()]
    cost = samerun.count_flops(Calls(torch._native_multi_head_attention), x, x, x, 16, 4, *weights)
    assert cost.macs == 15 * (4 * 16 * 16 + 2 * 5 * 16)


def test_inference_mode_changes_nothing():
    model = nn.Sequential(
        nn.Conv1d(2, 4, 3, groups=2), nn.ConvTranspose1d(4, 3, 2), nn.Linear(7, 5)
    )
    with torch.inference_mode():
        cost = samerun.count_flops(model, torch.zeros(1, 2, 8))
    assert kinds(cost) == {"convolution": 6 * 4 * 3 + 6 * 4 * 3 * 2, "linear": 3 * 7 * 5}


def test_a_declared_cost_replaces_a_modules_own_code_and_not_its_childrens():
    class Sparse(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = nn.Linear(4, 4)

        def forward(self, x):
            return torch.fft.fft(self.inner(x) @ torch.eye(4)).real

        def declared_macs(self, inputs, output):
            return {"sparse": 100 * len(inputs[0])}

    shared = nn.Linear(4, 4)
    cost = samerun.count_flops(nn.Sequential(Sparse(), shared, shared), torch.zeros(2, 4))
    assert kinds(cost) == {"sparse": 200, "linear": 3 * 32}
    assert [(m.module, m.macs, m.params) for m in cost.modules] == [
        ("", 296, 40),
        ("0", 232, 20),
        ("0.inner", 32, 20),
        ("1", 64, 20),
    ]


def test_heavy_operators_without_a_formula_are_listed_and_light_ones_are_not():
    def forward(x):
        x = functional.interpolate(x.softmax(1).cummax(1)[0], scale_factor=2, mode="bilinear")
        x = torchvision.ops.deform_conv2d(x, torch.zeros(1, 2, 8, 8), torch.zeros(3, 3, 1, 1))
        return torch.fft.rfft(functional.normalize(x)), torch.fft.rfft(x.amax(0))

    cost = samerun.count_flops(nn.Sequential(Calls(forward)), torch.zeros(1, 3, 4, 4))
    found = {(item.operator, item.module, item.calls) for item in cost.uncounted}
    assert found == {("torchvision.deform_conv2d", "0", 1), ("aten._fft_r2c", "0", 2)}


@pytest.mark.parametrize("fails", [False, True])
def test_counting_leaves_model_inputs_and_random_state_as_they_were(fails):
    class Restless(nn.Linear):
        def forward(self, x):
            self.weight.data.sign_()
            self.cache = torch.rand(1)
            return super().forward(x.mul_(2)[:, : 3 if fails else 4])

    model = nn.Sequential(Restless(4, 4), nn.BatchNorm1d(4), nn.Dropout().eval())
    x = torch.ones(2, 4)
    before, random_state = copy.deepcopy(model), torch.get_rng_state()
    if fails:
        with pytest.raises(RuntimeError, match="shapes"):
            samerun.count_flops(model, x)
    else:
        assert samerun.count_flops(model, x).macs == 32
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert [module.training for module in model.modules()] == [True, True, True, False]
    assert not hasattr(model[0], "cache") and not nn.modules.module._global_forward_hooks
    assert x.eq(1).all() and torch.get_rng_state().equal(random_state)


def test_a_lazy_model_is_refused_because_counting_would_change_it():
    with pytest.raises(samerun.InputError, match="lazy"):
        samerun.count_flops(nn.LazyLinear(2), torch.zeros(1, 3))


@pytest.mark.parametrize(("macs", "flagged"), [(94, True), (96, False), (104, False), (106, True)])
def test_another_counter_is_flagged_over_5_percent(macs, flagged):
    count = compared_with(Count("torch", "thop", "ok", 1, macs, 2 * macs), 300, samples=3)
    assert (count.flops, count.flagged) == (6 * macs, flagged)
    assert count.deviation == pytest.approx(macs / 100 - 1)


def test_the_entry_point(tmp_path):
    np.save(tmp_path / "my images.npy", np.ones((5, 3, 8, 8)))
    given = {"model": f"{TINY}:clean", "oneflow_model": f"{TINY}:clean", "inputs": "my images.npy"}
    done = entry_point(with_store(tmp_path), "flops", {**given, "batch_size": 3, "check": 1})
    assert done.returncode == 0, done.stderr
    store = Stored(tmp_path)
    (run,) = store.parents()
    result = store.result(run)
    assert [result[key] for key in ("flops", "macs", "params", "uncounted")] == [
        43392,
        21696,
        445,
        [],
    ]
    assert run.data.metrics["gflops_by_kind/linear"] == pytest.approx(3 * 640e-9)
    totals = [run.data.metrics[f"model/{key}"] for key in ("gflops", "gmacs", "params_millions")]
    assert totals == pytest.approx([2 * 3 * 7232e-9, 3 * 7232e-9, 445e-6])
    # On so small a model, what the others add for BatchNorm is over 5%.
    assert [(count["counter"], count["flagged"]) for count in result["counts"]] == [
        ("thop", True),
        ("flowflops_eager", True),
        ("flowflops_graph", True),
    ]
    assert (
        "over 5% off" in done.stdout
        and "conv (Conv2d)" in store.artifact(run, "report.html").read_text()
    )
    assert released_keys("flops") <= key_paths(result)
