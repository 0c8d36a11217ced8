"""Pairing without a name map, converters, and the two methods beneath: links and draws."""

import textwrap

import numpy as np
import pytest
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st
from live_models import assert_match, blamed, compare, layer, named, noise
from torch import nn
from torch.nn import functional as F

from toolkit.core.errors import InputError
from toolkit.parity.draws import distribution_fault
from toolkit.parity.links import Link, Translation

X = noise(3, 5, 12)


def plain():
    return named(a=nn.Linear(12, 12), act=nn.SiLU(), norm=nn.LayerNorm(12), b=nn.Linear(12, 12))


def renamed(act=nn.SiLU, eps=1e-5):
    return named(fc1=nn.Linear(12, 12), f=act(), ln=nn.LayerNorm(12, eps), fc2=nn.Linear(12, 12))


def backwards():
    """Registered against the order of execution."""
    layers = dict(reversed(list(renamed().named_children())))
    return layer(lambda m, x: m.fc2(m.ln(m.f(m.fc1(x)))), **layers)


def dense(inputs, outputs, name="kernel"):
    weights = {name: nn.Parameter(noise(inputs, outputs)), "bias": nn.Parameter(noise(outputs))}
    return layer(lambda m, x: x @ getattr(m, name) + m.bias, **weights)


def attend(q, k, v, scale=None):
    """Heads have 4 channels. Keys and values may have fewer heads."""
    q, k, v = (t.unflatten(-1, (-1, 4)).transpose(1, 2) for t in (q, k, v))
    k, v = (t.repeat_interleave(q.shape[1] // t.shape[1], 1) for t in (k, v))
    return F.scaled_dot_product_attention(q, k, v, scale=scale).transpose(1, 2).flatten(2)


def split(width=12, q=12, names=("query", "key", "value")):
    layers = {name: nn.Linear(12, n) for name, n in zip(names, (q, width, width), strict=True)}
    return layer(
        lambda m, x: m.out(attend(*(getattr(m, name)(x) for name in names))),
        **layers,
        out=nn.Linear(q, 12),
    )


def fused(cut=lambda y: y.chunk(3, -1), width=36, q=12, scale=None, linear=nn.Linear):
    return layer(
        lambda m, x: m.proj(attend(*cut(m.packed(x)), scale)),
        packed=linear(12, width),
        proj=linear(q, 12),
    )


def by_head(*sizes):
    return lambda y: (t.flatten(2) for t in y.unflatten(-1, (-1, sum(sizes))).split(sizes, -1))


def builtin(heads=3):
    attention = nn.MultiheadAttention(12, heads, batch_first=True)
    return layer(lambda m, x: m.mha(x, x, x)[0], mha=attention)


def gated():
    layers = {"up": nn.Linear(12, 7), "gate": nn.Linear(12, 7), "down": nn.Linear(7, 12)}
    return layer(lambda m, x: m.down(m.up(x) * F.silu(m.gate(x))), **layers)


def glu(step=1, act=F.silu):
    def forward(m, x):
        gate, up = m.wide(x).chunk(2, -1)[::step]
        return m.narrow(act(gate) * up)

    return layer(forward, wide=nn.Linear(12, 14), narrow=nn.Linear(7, 12))


def convolutions(*names):
    layers = nn.Conv1d(5, 4, 3), nn.BatchNorm1d(4), nn.ReLU(), nn.Conv1d(4, 4, 1)
    return named(**dict(zip(names, layers, strict=True)))


REWRITES = {
    "renamed": (plain, renamed),
    "registered_backwards": (plain, backwards),
    "wrapped": (plain, lambda: named(model=named(module=plain()))),
    "shifted": (lambda: nn.Sequential(*plain()), lambda: nn.Sequential(nn.Identity(), *plain())),
    "statistics": (lambda: convolutions(*"abcd"), lambda: convolutions(*"wxyz")),
    "fused": (split, fused),
    "split": (fused, split),
    "fused_as_kvq": (split, lambda: fused(lambda y: y.roll(12, -1).chunk(3, -1))),
    "fused_by_head": (split, lambda: fused(by_head(4, 4, 4))),
    "split_from_heads": (lambda: fused(by_head(4, 4, 4)), split),
    "grouped": (lambda: split(4), lambda: fused(lambda y: y.split([12, 4, 4], -1), 20)),
    "grouped_by_head": (lambda: split(8, 16), lambda: fused(by_head(8, 4, 4), 32, 16)),
    "fused_and_transposed": (split, lambda: fused(linear=dense)),
    "unusual_names": (split, lambda: split(names=("c", "b", "a"))),
    "written_out": (builtin, split),
    "builtin": (fused, builtin),
    "gate_first": (gated, glu),
    "gate_last": (gated, lambda: glu(-1)),
    "transposed": (lambda: named(a=nn.Linear(12, 5)), lambda: named(a=dense(12, 5, "weight"))),
    "square_kernel": (lambda: named(a=nn.Linear(12, 12)), lambda: named(a=dense(12, 12))),
    "blocks": (
        lambda: nn.Sequential(*(named(mix=split(), mlp=gated()) for _ in range(2))),
        lambda: named(h=nn.Sequential(*(named(attn=fused(), ff=glu(-1)) for _ in range(2)))),
    ),
}


def built(*builders):
    torch.manual_seed(0)
    return [build() for build in builders]


def printed_map(result):
    lines = repr(result).partition("name map:\n")[2].splitlines()
    return textwrap.dedent("\n".join(line for line in lines if line.startswith(" ")))


@pytest.mark.parametrize("name", REWRITES)
def test_a_rewrite_pairs_by_itself_and_by_the_map_that_it_prints(name, tmp_path):
    models = built(*REWRITES[name])
    assert_match(first := compare(*models, X, probes="none", steps=1))
    (path := tmp_path / "names.yaml").write_text(printed_map(first))
    assert yaml.safe_load(path.read_text()) == first.inferred_names
    again = compare(*models, X, probes="none", steps=1, name_map=path)
    assert (again.parity, again.inferred_names) == (first.parity, None)


FAULTS = {
    "activation": (plain, lambda: renamed(nn.GELU), "act"),
    "epsilon": (plain, lambda: renamed(eps=1e-3), "norm"),
    "scale": (split, lambda: fused(scale=1), ""),
    "scale_by_head": (split, lambda: fused(by_head(4, 4, 4), scale=0.45), ""),
    "heads": (split, lambda: builtin(2), ""),
    "gate": (gated, lambda: glu(-1, F.gelu), ""),
    "square_under_its_name": (
        lambda: named(a=nn.Linear(12, 12)),
        lambda: named(a=dense(12, 12, "weight")),
        "a",
    ),
    "square_beside_renamed_layers": (
        lambda: named(a=nn.Linear(12, 12), b=nn.Linear(12, 3)),
        lambda: named(a=dense(12, 12, "weight"), c=nn.Linear(12, 3)),
        "a",
    ),
    "square_in_a_wrapper": (
        lambda: named(a=nn.Linear(12, 12)),
        lambda: named(model=named(a=dense(12, 12, "weight"))),
        "a",
    ),
    "queries_used_as_keys": (split, lambda: split(names=("k", "q", "v")), ""),
    "gate_used_as_up": (
        gated,
        lambda: layer(
            lambda m, x: m.down_proj(m.gate_proj(x) * F.silu(m.up_proj(x))),
            **{f"{name}_proj": linear for name, linear in gated().named_children()},
        ),
        "",
    ),
    "wrong_order_beside_renamed_layers": (
        lambda: named(a=nn.Linear(12, 12), b=nn.Linear(12, 12), c=nn.Linear(12, 3)),
        lambda: named(b=nn.Linear(12, 12), a=nn.Linear(12, 12), d=nn.Linear(12, 3)),
        "",
    ),
    "layers_run_in_the_wrong_order": (
        lambda: named(a=nn.Linear(12, 12), b=nn.Linear(12, 12)),
        lambda: named(b=nn.Linear(12, 12), a=nn.Linear(12, 12)),
        "",
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_guessing_explains_no_fault_away(name):
    *builders, culprit = FAULTS[name]
    result = compare(*built(*builders), X)
    assert blamed(result) == {culprit}, result


def test_one_faulty_block_among_renamed_ones_is_blamed():
    ours = nn.Sequential(*(named(mix=split(), mlp=gated()) for _ in range(3)))
    theirs = nn.Sequential(*(named(attn=fused(scale=s), ff=glu()) for s in (None, 1, None)))
    assert blamed(compare(ours, named(h=theirs), X, probes="none")) == {"1.mix"}


def test_a_map_may_declare_a_square_transposed():
    models = built(*FAULTS["square_under_its_name"][:2])
    assert_match(compare(*models, X, name_map={"transposed": ["a.weight"]}))


def test_a_weight_without_a_twin_is_named():
    with pytest.raises(InputError, match=r"extra\.weight"):
        compare(plain(), named(body=renamed(), extra=nn.PReLU()), X)


def offset_norm():
    weight = nn.Parameter(torch.zeros(12))
    return layer(lambda m, x: F.rms_norm(x, [12], 1 + m.offset, 1e-6), offset=weight)


def test_a_converter_does_what_no_map_can():
    def converted(function):
        return compare(nn.RMSNorm(12, 1e-6), offset_norm(), X, convert=function)

    assert_match(converted(lambda state: {"offset": state["weight"] - 1}))
    assert converted(lambda state: {"offset": state["weight"]}).parity.verdict == "mismatch"
    with pytest.raises(InputError, match="offset"):
        converted(lambda state: state)


def test_own_weights_test_the_conversion_too():
    ours, theirs = built(plain, renamed)
    for source, target in zip(ours.parameters(), theirs.parameters(), strict=True):
        target.data.copy_(source)
    assert_match(result := compare(ours, theirs, X, weights="own"))
    assert not result.caveats
    theirs.fc2.weight.data = theirs.fc2.weight.data.T.contiguous()
    assert blamed(compare(ours, theirs, X, weights="own")) == {"b"}


@pytest.mark.parametrize("change", [torch.neg, torch.t])
def test_replacing_a_candidates_other_weights_is_said(change):
    ours, theirs = built(plain) + built(renamed)
    assert not compare(ours, theirs, X, probes="none").caveats
    theirs.fc2.weight.data = change(theirs.fc2.weight.data).contiguous()
    assert_match(result := compare(ours, theirs, X, probes="none"))
    assert 'weights="own"' in repr(result)


def test_own_weights_need_no_pairing():
    ours, theirs = built(
        lambda: nn.Sequential(nn.Linear(12, 4), nn.Linear(4, 2)), lambda: nn.Linear(12, 2)
    )
    theirs.weight.data = (ours[1].weight @ ours[0].weight).detach()
    theirs.bias.data = ours[1](ours[0].bias).detach()
    assert_match(compare(ours, theirs, X, weights="own"))
    theirs.bias.data = ours[1].bias.data
    assert compare(ours, theirs, X, weights="own").parity.verdict == "mismatch"


@given(
    sizes=st.lists(st.integers(1, 3), min_size=1, max_size=4),
    heads=st.integers(1, 3),
    width=st.integers(1, 5),
    axis=st.integers(0, 1),
    transposed=st.booleans(),
    joins=st.booleans(),
)
def test_a_link_lays_pieces_head_by_head_and_goes_back(
    sizes, heads, width, axis, transposed, joins
):
    shares = [
        [noise(n, width, seed=9 * i + h).numpy() for h in range(heads)] for i, n in enumerate(sizes)
    ]
    pieces = {f"piece{i}": np.concatenate(share) for i, share in enumerate(shares)}
    whole = {"whole": np.concatenate([share[h] for h in range(heads) for share in shares])}
    ours, theirs = (
        {name: values.T if axis ^ flips else values for name, values in side.items()}
        for side, flips in zip(
            (pieces, whole) if joins else (whole, pieces), (0, transposed), strict=True
        )
    )
    shapes = ({name: values.shape for name, values in side.items()} for side in (ours, theirs))
    translation = Translation([Link(tuple(ours), tuple(theirs), transposed, heads)], *shapes)
    np.testing.assert_equal(translation.inward(ours), theirs)
    np.testing.assert_equal(translation.outward(theirs, ours), ours)


SHAPE = 128, 4, 6  # draws, and the output's own axes


def dropped(rng, rate=0.3, shape=SHAPE):
    return (rng.random(shape) >= rate) / (1 - rate) * np.linspace(-2, 3, 24).reshape(4, 6)


SAMPLERS = {
    "dropout": dropped,
    "rare": lambda rng: dropped(rng, 0.01),
    "shared": lambda rng: dropped(rng, shape=(128, 1, 1)),
    "normal": lambda rng: rng.normal(size=SHAPE),
    "heavy_tails": lambda rng: rng.standard_cauchy(SHAPE),
    "skewed": lambda rng: rng.lognormal(0, 2, SHAPE),
}


@pytest.mark.parametrize("name", SAMPLERS)
def test_equal_distributions_raise_fewer_alarms_than_the_rate_allows(name):
    rng, draw = np.random.default_rng(0), SAMPLERS[name]
    assert sum(bool(distribution_fault(draw(rng), draw(rng), 0.05)) for _ in range(60)) <= 3


@pytest.mark.parametrize(
    ("name", "other"),
    [
        ("dropout", lambda rng: dropped(rng, 0.45)),
        ("dropout", lambda rng: 0.7 * dropped(rng)),
        ("dropout", lambda rng: dropped(rng, shape=(128, 4, 1))),
        ("dropout", lambda rng: dropped(rng, shape=(128, 1, 6))),
        ("rare", lambda rng: dropped(rng, 0.1)),
        ("normal", lambda rng: rng.normal(0.3, size=SHAPE)),
        ("normal", lambda rng: rng.normal(0, 1.3, SHAPE)),
        ("normal", lambda rng: rng.choice([-1.0, 1.0], SHAPE)),
        ("normal", lambda rng: np.zeros((1, 4, 6))),
    ],
)
def test_another_distribution_is_told_apart(name, other):
    rng = np.random.default_rng(0)
    assert all(distribution_fault(SAMPLERS[name](rng), other(rng), 1e-3) for _ in range(10))
