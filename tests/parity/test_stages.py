"""Each stage of a comparison, with planted faults and with rewrites that change nothing."""

import copy
import random
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from live_models import around, assert_match, blamed, compare, layer, named, noise, op
from torch import distributions, nn
from torch.nn import functional as F

STEPS = torch.arange(6.0)
GRID = STEPS[:, None] - STEPS
BAND = GRID.abs() <= 1


def cases(names, **rows):
    return pytest.mark.parametrize(names, rows.values(), ids=rows)


def middles(ours, theirs, inputs=None, **options):
    return compare(around(ours), around(theirs), inputs, **options)


def failed(result):
    return {stage.name for stage in result.parity.stages if stage.verdict == "mismatch"}


def untested(result):
    return "\n".join(result.parity.untested)


def mixing(table, saved=True):
    return layer(lambda m, x: x @ m.table.to(x.dtype), {"table": table}, saved)


def masked(mask, apply):
    def forward(m, x):
        return (apply(x[..., None] * x[..., None, :], m.mask).softmax(-1) * x[..., None, :]).sum(-1)

    return layer(forward, {"mask": mask})


def keeping(mask):
    return masked(mask, lambda scores, keep: scores.masked_fill(keep == 0, -torch.inf))


def positions(gain, angles=torch.outer):
    table = gain * angles(torch.arange(16384.0), 0.3**STEPS).sin()
    return layer(lambda m, x: x + m.table[: x.shape[1]], {"table": table}, False)


def scaled(value):
    return layer(lambda m, x: x * m.gain, {"gain": value})


@cases(
    ("ours", "theirs"),
    wider_band=(keeping(BAND), keeping(GRID.abs() <= 2)),
    forgotten_mask=(keeping(BAND.float()), keeping(torch.ones(6, 6))),
    wrong_mask_in_another_dtype=(keeping(BAND), keeping((GRID.abs() <= 2).float())),
    cosine_table=(mixing(torch.cos(GRID / 3)), mixing(torch.cos(GRID / 3.01))),
    unsaved_table=(mixing(0.5 ** GRID.abs(), False), mixing(0.6 ** GRID.abs(), False)),
    long_table=(positions(1), positions(1.002)),
    scalar=(scaled(torch.tensor(0.125)), scaled(torch.tensor(0.25))),
    reversed_slopes=(scaled(2**-STEPS), scaled(2 ** -STEPS.flip(0))),
    permutation=tuple(
        layer(lambda m, x: x[..., m.order], {"order": torch.tensor(order)})
        for order in ([0, 3, 1, 4, 2, 5], [0, 2, 4, 1, 3, 5])
    ),
    plain_tensor=tuple(layer(lambda m, x: x + m.shift, shift=STEPS / n) for n in (5, 6)),
)
def test_a_constant_that_differs_is_a_fault(ours, theirs):
    result = middles(ours, theirs)
    assert blamed(result) == {"middle"}, result
    assert "test_stages.py:" in result.parity.faults[0].source


def averaging(start, rate=0.1):
    def forward(m, x):
        if m.training:
            m.centre.lerp_(x.detach().flatten(0, -2).mean(0), rate)
        return x - m.centre

    return layer(forward, {"centre": start})


def projecting(seed):
    table = noise(6, 40, seed=seed)
    return layer(lambda m, x: (x @ m.table).sin() @ m.table.T, {"table": table})


@cases(
    ("ours", "theirs"),
    other_order=(
        mixing(torch.exp(-GRID.abs() * 0.3)),
        mixing(torch.tensor(-0.3).exp() ** GRID.abs()),
    ),
    long_table=(positions(1), positions(1, lambda at, rate: at[:, None] / (1 / rate))),
    random=(projecting(1), projecting(2)),
    trained=(averaging(STEPS), averaging(-STEPS)),
    inverted_mask=(keeping(BAND), masked(~BAND, lambda s, drop: s.masked_fill(drop, -torch.inf))),
    additive_mask=(keeping(BAND), masked(BAND.float().log(), torch.add)),
    float_mask=(keeping(BAND), keeping(BAND.float())),
    reciprocal=(scaled(1 / (STEPS + 2)), layer(lambda m, x: x / m.gain, {"gain": STEPS + 2})),
    no_buffer=(scaled(STEPS), op(lambda x: x * torch.arange(6))),
    longer_table=tuple(
        layer(lambda m, x: x + m.table[:6], {"table": torch.arange(n).sin()}, False)
        for n in (8, 16)
    ),
)
def test_a_buffer_that_means_the_same_is_no_fault(ours, theirs):
    assert_match(middles(ours, theirs))


def test_a_placeholder_is_filled_and_the_result_says_so():
    result = middles(scaled(STEPS + 2), scaled(torch.zeros(6)))
    assert_match(result)
    assert any("middle.gain" in caveat for caveat in result.caveats)


def test_an_unsaved_buffer_of_ones_awaits_no_loading():
    assert blamed(middles(mixing(GRID, False), mixing(torch.ones(6, 6), False))) == {"middle"}


def autocasting(enabled):
    def forward(m, x):
        with torch.autocast("cpu", torch.bfloat16, enabled):
            return (x @ x.mT @ x).to(x.dtype)

    return layer(forward)


@cases(
    ("ours", "theirs", "dtype"),
    autocast=(autocasting(False), autocasting(True), "bfloat16"),
    cast=(torch.sin, lambda x: x.half().sin().to(x.dtype), "float16"),
)
def test_a_hidden_drop_in_precision_names_its_dtype_and_the_flag(ours, theirs, dtype):
    result = middles(ours, theirs)
    assert blamed(result) == {"middle"}
    assert f"--candidate-dtype {dtype}" in repr(result)


def test_a_drop_in_precision_on_both_sides_or_a_declared_one_is_accepted():
    assert_match(middles(autocasting(True), autocasting(True)))
    assert_match(middles(autocasting(False), autocasting(True), candidate_dtype="bfloat16"))


@cases(
    ("ours", "theirs"),
    softplus=(lambda x: F.softplus(4 * x, threshold=80), lambda x: (4 * x).exp().log1p()),
    logsumexp=(lambda x: x.log_softmax(-1), lambda x: x - x.exp().sum(-1, True).log()),
    tanh=(torch.tanh, lambda x: ((2 * x).exp() - 1) / ((2 * x).exp() + 1)),
)
def test_an_overflow_that_float64_does_not_have_is_found(ours, theirs):
    result = middles(ours, theirs)
    assert blamed(result) == {"middle"}, result


@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_narrow_candidate_is_judged_in_its_own_precision(dtype, declared):
    def against(middle):
        candidate = around(middle) if declared else around(middle).to(getattr(torch, dtype))
        return compare(around(nn.SiLU()), candidate, candidate_dtype=dtype if declared else None)

    assert_match(clean := against(nn.SiLU()))
    assert clean.sides["candidate"].dtype == dtype and dtype in repr(clean)
    assert blamed(against(nn.Mish())) == {"middle"}


@cases(
    ("function", "verdict"),
    detached=(lambda x: x.detach().tanh(), "mismatch"),
    straight_through=(lambda x: x + (x.tanh() - x).detach(), "mismatch"),
    rewritten=(lambda x: 2 * (2 * x).sigmoid() - 1, "match"),
)
def test_the_gradient_of_the_input_is_compared(function, verdict):
    ours, theirs = (named(entry=op(f), head=nn.Linear(6, 3)) for f in (torch.tanh, function))
    result = compare(ours, theirs)
    assert result.parity.verdict == verdict
    assert {fault.layer for fault in result.parity.faults} <= {"entry"}
    assert_match(compare(ours, theirs, mode="infer"))


def in_training(function):
    return layer(lambda m, x: function(x) if m.training else x)


def skipping(rate):
    return layer(lambda m, x: x if m.training and torch.rand(()) < rate else x + x.sin())


def dropping(rate, shared=(), rescales=True):
    def drop(x):
        shape = [1 if axis in shared else size for axis, size in enumerate(x.shape)]
        return x * (torch.rand(shape) >= rate) / (1 - rate if rescales else 1)

    return in_training(drop)


@cases(
    ("ours", "theirs"),
    rate=(nn.Dropout(0.2), nn.Dropout(0.25)),
    rate_by_hand=(nn.Dropout(0.2), dropping(0.3)),
    small_rate_forgotten=(nn.Dropout(0.02), nn.Identity()),
    added=(nn.Identity(), nn.Dropout(0.1)),
    not_rescaled=(nn.Dropout(0.2), dropping(0.2, rescales=False)),
    whole_channels=(nn.Dropout(0.3), nn.Dropout1d(0.3)),
    shared_over_time=(nn.Dropout(0.3), dropping(0.3, [1])),
    shared_over_the_batch=(dropping(0.3, [1, 2]), dropping(0.3, [0, 1, 2])),
    noise_level=tuple(in_training(lambda x, s=s: x + s * torch.randn_like(x)) for s in (0.1, 0.12)),
    uniform_noise=(
        in_training(lambda x: x + torch.randn_like(x)),
        in_training(lambda x: x + 12**0.5 * (torch.rand_like(x) - 0.5)),
    ),
    layer_drop_rate=(skipping(0.1), skipping(0.25)),
    rare_layer_drop=(op(lambda x: x + x.sin()), skipping(0.05)),
    never_off=(nn.Dropout(0.2), op(lambda x: F.dropout(x, 0.2))),
    clipped=(nn.Identity(), in_training(lambda x: x.clamp(-1, 1))),
    gradient_only=(nn.Identity(), in_training(lambda x: 0.5 * x + 0.5 * x.detach())),
    averaging_rate=(averaging(STEPS), averaging(STEPS, 0.2)),
    numpy_noise=(nn.Identity(), in_training(lambda x: x * np.random.uniform(0.9, 1.1))),  # noqa: NPY002
)
def test_what_differs_in_training_mode_is_found(ours, theirs):
    result = middles(ours, theirs)
    assert blamed(result) == {"middle"}, result


@cases(
    ("ours", "theirs"),
    functional=(nn.Dropout(0.3), layer(lambda m, x: F.dropout(x, 0.3, m.training))),
    by_hand=(nn.Dropout(0.3), dropping(0.3)),
    channels_by_hand=(nn.Dropout1d(0.3), dropping(0.3, [2])),
    layer_drop=(
        skipping(0.2),
        layer(lambda m, x: x + x.sin() * (torch.rand(()) < 0.8 if m.training else 1)),
    ),
    no_rate=(nn.Dropout(0.0), nn.Identity()),
    mirrored_noise=tuple(in_training(lambda x, s=s: x + s * torch.randn_like(x)) for s in (1, -1)),
)
def test_other_draws_from_the_same_distribution_match(ours, theirs):
    assert_match(middles(ours, theirs))


@cases(
    "after",
    forward=in_training(lambda x: 1.01 * x),
    backward=in_training(lambda x: 0.5 * x + 0.5 * x.detach()),
)
def test_other_draws_hide_no_fault_after_them(after):
    ours = named(drop=nn.Dropout(0.3), after=nn.Identity())
    assert blamed(middles(ours, named(drop=dropping(0.3), after=after))) == {"middle.after"}


def remembering():
    def forward(m, x):
        m.first = x.detach().mean() if m.first is None else m.first
        return x - m.first

    return layer(forward, first=None)


PROBED = {
    "squeezed_batch": (lambda x: x.flip(1), lambda x: x.squeeze(0).flip(1).reshape(x.shape)),
    "odd_batch": (torch.sin, lambda x: torch.cat([h.sin() for h in x.split(len(x) // 2)[:2]])),
    "long_sequence": (
        lambda x: x.cumsum(1),
        lambda x: torch.cat([c.cumsum(1) for c in x.split(16, 1)], 1),
    ),
    "length_as_a_number": (lambda x: x / x.shape[1], lambda x: x / 5),
    "one_token": (lambda x: x.cumsum(1), lambda x: x.cumsum(1) if x.shape[1] > 1 else 0 * x),
    "large_values": (torch.asinh, lambda x: x.clamp(-30, 30).asinh()),
    "second_call": (lambda x: x - x.detach().mean(), remembering()),
}


@cases(("ours", "theirs"), **PROBED)
def test_a_probe_reaches_what_the_given_input_does_not(ours, theirs):
    result = middles(ours, theirs)
    assert blamed(result) == {"middle"}, result


def test_a_single_sample_still_shows_that_a_batch_is_mixed():
    sides = lambda x: x - x.mean((1, 2), True), lambda x: x - x.mean()
    assert blamed(middles(*sides, noise(1, 5, 6))) == {"middle"}


def test_probes_can_be_turned_off_and_the_result_says_so():
    result = middles(*PROBED["large_values"], probes="none")
    assert_match(result)
    assert "probes" in untested(result)


def test_an_input_of_zeros_shows_a_missing_epsilon():
    ours = named(unit=op(lambda x: F.normalize(x, dim=-1)), head=nn.Linear(6, 2))
    theirs = named(unit=op(lambda x: x / x.norm(dim=-1, keepdim=True)), head=nn.Linear(6, 2))
    assert blamed(compare(ours, theirs)) == {"unit"}


@pytest.mark.parametrize("batch_size", [None, 2])
def test_a_rare_token_in_a_late_row_is_reached(batch_size):
    ids = torch.arange(160).reshape(40, 4) % 9
    ids[37, 2] = 11
    ours, theirs = (
        named(clip=op(lambda x, top=top: x.clamp(max=top)), table=nn.Embedding(12, 4))
        for top in (11, 10)
    )
    assert blamed(compare(ours, theirs, ids, batch_size=batch_size)) == {"clip"}
    assert_match(compare(ours, theirs, ids[:36], batch_size=batch_size))


def test_a_size_that_the_reference_refuses_is_skipped():
    assert_match(middles(lambda x: x.view(4, 5, 6).sin(), torch.sin))
    assert blamed(middles(torch.sin, lambda x: x.view(4, 5, 6).sin())) == {"middle"}


def test_a_declared_shape_leaves_the_others_untested():
    exported = torch.export.export(around(nn.Tanh()), (noise(4, 5, 6),)).module()
    result = compare(around(nn.Tanh()), exported)
    assert_match(result)
    assert "fixed" in untested(result)


def capped(limit):
    return layer(lambda m, x: x.clamp(max=m.limit), limit=limit)


def test_a_setting_is_untested_until_an_input_exercises_it():
    assert "limit" not in untested(middles(capped(1e6), capped(1e6)))
    assert_match(result := middles(capped(1e6), capped(1e7)))
    assert "limit" in untested(result) and "middle" in untested(result)
    assert blamed(result := middles(capped(0.5), capped(0.6))) == {"middle"}
    assert result.parity.faults[0].settings == {"limit": (0.5, 0.6)}


def test_a_small_epsilon_is_a_fault_though_it_hardly_shows():
    assert blamed(middles(nn.RMSNorm(6, 1e-6), nn.RMSNorm(6, 1e-8))) == {"middle"}


@cases(
    ("build", "right", "wrong"),
    frozen=(lambda f: around(f).requires_grad_(False), torch.sin, torch.tanh),
    no_parameters=(lambda f: named(middle=op(f)), torch.sin, torch.tanh),
    integers=(lambda f: around(f).append(op(lambda x: x.argsort(-1))), torch.sin, torch.cos),
    booleans=(lambda f: around(f).append(op(lambda x: x > x.mean())), torch.sin, torch.cos),
    detached=(lambda f: around(f).append(op(torch.detach)), torch.sin, torch.tanh),
)
def test_what_cannot_train_is_compared_in_inference(build, right, wrong):
    assert_match(result := compare(build(right), build(right)))
    assert result.mode == "infer" and "training" in untested(result)
    assert blamed(compare(build(right), build(wrong))) == {"middle"}


def test_a_candidate_that_cannot_train_does_not_replace_one_that_can():
    frozen, detached = around(torch.sin), around(torch.sin).append(op(torch.detach))
    frozen.last.bias.requires_grad_(False)
    assert blamed(compare(around(torch.sin), frozen)) == {"last"}
    assert compare(around(torch.sin), detached).parity.verdict == "mismatch"


def returning(wrap):
    return layer(lambda m, x: wrap(m.body(x)), body=around(nn.Tanh()))


@dataclass
class Boxes:
    corners: torch.Tensor
    scores: list


@dataclass(slots=True)
class Slotted:
    values: torch.Tensor


@cases(
    "wrap",
    nested=lambda y, k: {"a": y, "b": [{"c": (y.sin() * k,)}, None]},
    dataclass=lambda y, k: Boxes(y, [y.sigmoid() * k]),
    slots=lambda y, k: (y, Slotted(y * k)),
    namespace=lambda y, k: SimpleNamespace(y=y, z=y * k),
    laplace=lambda y, k: distributions.Laplace(y, y.exp() * k),
    independent=lambda y, k: distributions.Independent(distributions.Normal(y, k), 1),
    imaginary=lambda y, k: torch.complex(y, y.sin() * k),
    huge_mask=lambda y, k: (y * k).masked_fill(STEPS[:3] == 1, torch.finfo(torch.float32).min),
    moderate_mask=lambda y, k: (y * k).masked_fill(STEPS[:3] > 0, -1e4),
    infinite_mask=lambda y, k: (y * k).masked_fill(STEPS[:3] == 1, -torch.inf),
    small_beside_large=lambda y, k: (1e2 * y, 1e-2 * k * y),
    number=lambda y, k: (y, k * y.sum().item()),
    array=lambda y, k: (y, k * y.detach().numpy()),
)
def test_every_number_in_an_output_is_compared(wrap):
    ours, same, other = (returning(lambda y, k=k: wrap(y, k)) for k in (1.0, 1.0, 1.01))
    assert_match(compare(ours, same))
    assert blamed(compare(ours, other)) <= {"", None}


@cases(
    ("wrap", "verdict"),
    as_tuple=(lambda y: (y, y.exp()), "match"),
    swapped_tuple=(lambda y: (y.exp(), y), "mismatch"),
    reordered=(lambda y: {"scale": y.exp(), "mean": y}, "match"),
    swapped_keys=(lambda y: {"scale": y, "mean": y.exp()}, "mismatch"),
    other_shape=(lambda y: {"mean": y[None], "scale": y.exp()}, "mismatch"),
)
def test_a_dict_pairs_by_key_or_with_a_tuple_in_its_order(wrap, verdict):
    result = compare(returning(lambda y: {"mean": y, "scale": y.exp()}), returning(wrap))
    assert result.parity.verdict == verdict, result


@pytest.mark.parametrize("role", ["reference", "candidate"])
def test_an_output_of_one_side_is_named_as_untested(role):
    sides = [returning(lambda y: {"aux": y.sum(), "y": y}), returning(lambda y: {"y": y})]
    assert_match(result := compare(*sides[:: 1 if role == "reference" else -1]))
    assert f"only the {role} returns: aux" in untested(result)


def counting():
    def forward(m, x):
        m.calls += 1
        return x * m.calls

    return layer(forward, calls=0)


def caching(past, listed):
    def forward(m, x):
        listed(m.past).append(x.detach().mean())
        return x + sum(listed(m.past))

    return layer(forward, past=past)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@cases(
    "build",
    counter=lambda: around(counting()),
    cache=lambda: around(caching([], lambda past: past)),
    nested_cache=lambda: around(caching({"keys": []}, lambda past: past["keys"])),
    cache_object=lambda: around(caching(SimpleNamespace(keys=[]), lambda past: past.keys)),
    lazy=lambda: around(nn.Sequential(nn.LazyLinear(6), nn.LazyBatchNorm1d())),
    sparse_buffer=lambda: around(
        layer(lambda m, x: (m.graph @ x.flatten(0, 1).T).T.view_as(x), {"graph": GRID.to_sparse()})
    ),
    sparse_gradient=lambda: nn.Sequential(
        op(lambda x: x.argmax(-1)), nn.EmbeddingBag(6, 3, sparse=True)
    ),
    random_always=lambda: around(lambda x: F.gumbel_softmax(x)),
    python_random=lambda: around(lambda x: x * random.uniform(1, 2)),
    own_generator=lambda: around(
        layer(lambda m, x: x + torch.rand(6, generator=m.source), source=torch.Generator())
    ),
    rrelu=lambda: around(nn.RReLU()),
    scripted=lambda: torch.jit.script(around(nn.Sequential(nn.Dropout(0.2), nn.GELU()))),
    traced=lambda: torch.jit.trace(around(nn.GELU()), noise(4, 5, 6)),
    weight_norm=lambda: around(nn.utils.weight_norm(nn.Linear(6, 6))),
    parametrised=lambda: around(nn.utils.parametrizations.weight_norm(nn.Linear(6, 6))),
    orthogonal=lambda: around(nn.utils.parametrizations.orthogonal(nn.Linear(6, 6))),
    in_place=lambda: nn.Sequential(nn.ELU(inplace=True), nn.Linear(6, 2)),
    recurrent=lambda: nn.GRU(6, 4, 2, dropout=0.2, bidirectional=True),
    double=lambda: around(nn.Tanh()).double(),
)
def test_a_model_matches_itself(build):
    assert_match(compare(model := build(), build()))
    assert all(parameter.grad is None for parameter in model.parameters())


def test_a_hook_on_a_gradient_is_part_of_the_model():
    hooked = around(nn.Tanh())
    hooked.last.weight.register_hook(lambda gradient: 2 * gradient)
    assert_match(compare(hooked, hooked))
    assert blamed(compare(around(nn.Tanh()), hooked)) == {"last"}


def test_a_stage_that_fails_is_named():
    model = around(nn.Dropout(0.1))
    other = copy.deepcopy(model)
    other.middle.p = 0.4
    assert "training" in failed(compare(model, other))
    assert not failed(compare(model, other, mode="infer"))
