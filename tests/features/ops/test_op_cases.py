"""The catalogue's generated cases, on real PyTorch and OneFlow, and on planted faults."""

import subprocess
import sys
from dataclasses import replace

import pytest
from support import patched_python, spec

from toolkit.backends.pool import Pool
from toolkit.backends.registry import BACKENDS
from toolkit.features.ops.bench import Benches
from toolkit.features.ops.catalogue import CATALOGUE, choose_operators, find_operator
from toolkit.features.ops.checking import check_case, check_operator
from toolkit.features.ops.scripts import script
from toolkit.features.ops.worker import OpBench

FAULTS = """
import os, time, torch
F, plain = torch.nn.functional, dict(vars(torch))
class Steeper(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, g: g * 1.001)
torch.exp = lambda x: plain["exp"](x) * 1.001
torch.sin = lambda x: Steeper.apply(plain["sin"](x))
torch.argmax = lambda *a, **k: plain["argmax"](*a, **k).int()
torch.neg = lambda x: plain["neg"](x)[None]
torch.floor = lambda x: x.detach().floor_() + 0 * x
torch.cos = lambda x: plain["cos"](x.nan_to_num())
torch.sinh = lambda x: os.abort() if x.isnan().any() else plain["sinh"](x)
torch.cosh = lambda x: time.sleep(1000) if x.isnan().any() else plain["cosh"](x)
torch.gather = lambda x, dim, index: plain["gather"](x, dim, index % 3)
torch.Tensor.normal_ = lambda x, mean=0, std=1: x.copy_(torch.randn(x.shape) * 1.2)
torch.Tensor.zero_ = lambda x: x.fill_(0).clone()
torch.optim.Adagrad.__init__.__defaults__ = (0.5, *torch.optim.Adagrad.__init__.__defaults__[1:])
torch.nn.BatchNorm1d.__init__ = lambda self, num_features, **k: (
    torch.nn.modules.batchnorm._BatchNorm.__init__(self, num_features, momentum=0.11))
del torch.erf
"""


def case_of(op, name):
    return next(case for case in CATALOGUE[op].cases(0) if case.name == name)


def opened(folder, backend, python=None, timeout_s=60):
    specs = [spec("torch", "reference"), replace(spec(backend), python=python)]
    return Benches(Pool(folder, in_process=True), specs, "cpu", timeout_s)


@pytest.fixture(scope="module")
def oneflow(tmp_path_factory):
    with opened(tmp_path_factory.mktemp("logs"), "oneflow") as sides:
        yield sides


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    python = patched_python(folder / "env", FAULTS) / "bin" / "python"
    with opened(folder, "torch", python, timeout_s=4) as sides:
        yield sides


@pytest.mark.thorough
def test_torch_matches_itself_in_every_tiny_case_and_takes_every_ordinary_call(tmp_path):
    assert len({operator.path for operator in CATALOGUE.values()}) >= 150
    with opened(tmp_path, "torch") as sides:
        for name, operator in CATALOGUE.items():
            cases = [case for case in operator.cases(0) if case.name != "realistic"]
            results = [result for _, result in check_operator(sides, cases, 0, "cpu")]
            assert len({result.case for result in results}) == len(results), name
            assert [result for result in results if not result.passes] == []
            assert (results[0].case, results[0].note) == ("tiny", None), name


@pytest.mark.parametrize(
    ("op", "name", "aspect", "words"),
    [
        ("exp", "tiny", "values", "against"),
        ("sin", "realistic", "gradient", "input 1: at ["),
        ("argmax", "tiny", "dtype", "int64 against int32"),
        ("neg", "tiny", "shape", "(2, 3) against (1, 2, 3)"),
        ("floor", "tiny", "state", "input 1: only the candidate has it"),
        ("cos", "nan", "values", "nan against 1"),
        ("gather", "index 3 of 3", "refusal", "only the reference refuses"),
        ("normal_", "tiny", "values", "± 1.2"),
        ("zero_", "tiny", "form", "is its input: True against False"),
        ("Adagrad", "default arguments", "defaults", "lr: 0.01 against 0.5"),
        ("BatchNorm1d", "tiny", "state", "running_var"),
    ],
)
def test_each_kind_of_planted_fault_is_found_and_named(planted, op, name, aspect, words):
    result = check_case(planted, case_of(op, name), 0, "cpu")
    assert (result.parity, {f.aspect for f in result.findings}) == ("mismatch", {aspect})
    assert any(words in finding.detail for finding in result.findings)


@pytest.mark.parametrize(("op", "words"), [("sinh", "died: signal 6"), ("cosh", "hung: no answer")])
def test_a_crash_or_a_hang_is_its_cases_result_and_the_rest_go_on(planted, op, words):
    results = [r for _, r in check_operator(planted, list(CATALOGUE[op].cases(0)), 0, "cpu")]
    (crash,) = [result for result in results if not result.passes]
    assert (crash.case, crash.parity, crash.group) == ("nan", "crash", "edge")
    assert f"the candidate {words}" in crash.findings[0].detail
    assert results[-1] is not crash


def test_a_missing_operator_is_one_unsupported_case_and_a_repeated_finding_is_inherited(planted):
    ((_, missing),) = check_operator(planted, list(CATALOGUE["erf"].cases(0)), 0, "cpu")
    assert (missing.parity, missing.note) == ("unsupported", "the candidate has no erf")
    results = check_operator(planted, list(CATALOGUE["argmax"].cases(0)), 0, "cpu")
    assert [r.case for _, r in results if r.findings and not r.inherited] == ["tiny"]


@pytest.mark.parametrize(
    ("op", "name", "words"),
    [
        ("amax", "nan first", "nan, "),
        ("max", "nan first", "nan, "),
        ("clamp", "input 3=nan", "nan, nan, nan, nan, nan, nan against"),
        ("remainder", "negative integers", "2, -2, -1, 0, 2, -2 against -1, 1, -1, 0, -1, 1"),
        ("mish", "large", "against nan"),
        ("pow", "zeros", "0, 0 against nan, nan"),
        ("max", "ties", "1, 0, 0, 2, 0, 0 against 0.5, 0.5, 0, 1, 1, 0"),
        ("BatchNorm1d", "large offset", "against nan"),
        ("AdamW", "default arguments", "weight_decay: 0.01 against 0"),
        ("Embedding", "index 3 of 3", "only the reference refuses: IndexError"),
        ("div", "rounding_mode='floor'", "only the candidate refuses: TypeError"),
        ("getitem", "index 2 of 2", "the candidate died: signal 6"),
    ],
)
def test_the_generated_cases_find_oneflows_known_differences(oneflow, op, name, words):
    result = check_case(oneflow, case_of(op, name), 0, "cpu")
    assert words in result.findings[0].detail
    assert check_case(oneflow, case_of(op, "tiny"), 0, "cpu").parity == "match" or op == "AdamW"


def test_a_findings_script_shows_it_in_the_two_frameworks(oneflow):
    text = check_case(oneflow, case_of("max", "ties"), 0, "cpu").script
    for name, first_row in (("torch", "[1., 0., 0.]"), ("oneflow", "[0.5000, 0.5000, 0.0000]")):
        command = [BACKENDS[name].python(), "-c", text, name]
        assert first_row in subprocess.run(command, capture_output=True, text=True).stdout


def test_every_operators_script_computes_what_its_worker_does(oneflow, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["script", "torch"])
    for operator in (o for o in CATALOGUE.values() if o.compares == "values"):
        call = operator.call(0)
        seen = oneflow.ask(0, OpBench.observe, call.for_worker(), 0)
        gradients = seen.gradients or {}
        variables = {"print": lambda *_: None}
        exec(script(call, ["gradient"] * bool(gradients), "cpu", seen.several), variables)
        out = variables["out"][0] if seen.several and not gradients else variables["out"]
        if hasattr(out, "detach"):
            expected = seen.outputs[0].values
            assert out.detach().numpy() == pytest.approx(expected, abs=1e-5), operator.name
        if (expected := gradients.get("input 1")) is not None:
            assert variables["x1"].grad.numpy() == pytest.approx(expected, abs=1e-5), operator.name


def test_a_graph_is_compared_without_gradients(tmp_path):
    with opened(tmp_path, "oneflow-graph") as sides:
        names = [("Linear", "tiny"), ("max", "ties"), ("mish", "large"), ("SGD", "tiny")]
        parities = [check_case(sides, case_of(*name), 0, "cpu").parity for name in names]
    assert parities == ["match", "match", "mismatch", "unsupported"]


def test_names_ignore_case_unless_it_tells_two_operators_apart():
    names = ["RELU", "adagrad", "embedding", "Embedding", "torch.nn.functional.gelu", "F.mish"]
    expected = ["relu", "Adagrad", "embedding", "Embedding", "gelu", "mish"]
    assert [find_operator(name).name for name in names] == expected
    assert [o.name for o in choose_operators(["abs", "Abs"], [])] == ["abs"]
