"""Live modules in a caller's process, and the command's flags for a PyTorch candidate."""

import copy
import os
import random
import subprocess
import tempfile
import threading
from contextlib import nullcontext

import numpy as np
import pytest
import torch
import yaml
from in_process import samerun
from live_models import around, assert_match, blamed, compare, layer, named, noise
from support import Stored, flags, strict_json, with_store
from torch import nn

from toolkit import api
from toolkit.core.errors import InputError, SamerunError
from toolkit.parity import survey


def used(rate):
    """Return a model in the middle of its training."""

    def forward(m, x):
        m.seen.append(len(x))
        return x * random.uniform(1, 2) * np.random.uniform(1, 2)  # noqa: NPY002

    model = around(nn.Sequential(nn.BatchNorm1d(5), nn.Dropout(rate), layer(forward, seen=[])))
    model.first.register_forward_hook(lambda _layer, _inputs, output: 2 * output)
    model(noise(4, 5, 6)).sum().backward()
    model.last.eval().bias.requires_grad_(False)
    return model


def state_of(model):
    tensors = [*model.parameters(), *model.buffers(), *(p.grad for p in model.parameters())]
    return [(id(t), t.dtype, t.requires_grad, t.tolist()) for t in tensors], [
        {
            name: copy.copy(v) if isinstance(v, list) else v
            for name, v in vars(m).items()
            if name[0] != "_"
        }
        | {name: list(held) for name, held in vars(m).items() if isinstance(held, dict)}
        for m in model.modules()
    ]


def process_state():
    backends, numpy = torch.backends, np.random.get_state()  # noqa: NPY002
    # Those of an earlier test's downloads end whenever the collector finds their pool.
    threads = [one for one in threading.enumerate() if not one.name.startswith("Mlflow")]
    return (
        (torch.get_rng_state().tolist(), numpy[1].tolist(), numpy[2:], random.getstate()),
        (torch.get_num_threads(), torch.get_default_dtype(), torch.is_grad_enabled()),
        (backends.cuda.matmul.allow_tf32, backends.cudnn.allow_tf32, backends.cudnn.benchmark),
        (torch.get_float32_matmul_precision(), torch.are_deterministic_algorithms_enabled()),
        (backends.mha.get_fastpath_enabled(), backends.mkldnn.enabled, np.geterr()),
        (dict(os.environ), threads, torch.Tensor.float, torch.Tensor.to),
    )


@pytest.mark.parametrize(("rate", "verdict"), [(0.1, "match"), (0.5, "mismatch")])
def test_the_modules_the_inputs_and_the_process_stay_as_they_were(rate, verdict, monkeypatch):
    models, x = (used(0.1), used(rate)), noise(4, 5, 6).requires_grad_()
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    torch.set_num_threads(2)
    try:
        before = [*map(state_of, models), process_state()]
        assert compare(*models, x, threads=1).parity.verdict == verdict
        assert [*map(state_of, models), process_state()] == before
    finally:
        torch.set_num_threads(1)
    assert x.grad is None and torch.equal(x, noise(4, 5, 6))


@pytest.mark.parametrize("precision", ["high", "medium"])
def test_the_callers_matmul_precision_is_put_back(precision):
    torch.set_float32_matmul_precision(precision)
    try:
        compare(around(nn.Tanh()), None)
        assert torch.get_float32_matmul_precision() == precision
    finally:
        torch.set_float32_matmul_precision("highest")


def test_no_file_and_no_process_is_made(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(subprocess.Popen, "__init__", lambda *a, **_: pytest.fail(f"ran {a[1:]}"))
    assert blamed(compare(around(nn.Tanh()), around(nn.Softsign()))) == {"middle"}
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "context", [nullcontext, torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
)
def test_the_callers_context_changes_nothing(context):
    models = around(torch.sin), around(lambda x: x + (x.sin() - x).detach())
    expected = compare(*models).parity
    with context():
        result = compare(*models)
    assert blamed(result) == {"middle"} and result.parity == expected


def test_a_patched_forward_runs_on_the_copy():
    ours, theirs = around(nn.Linear(6, 6)), around(nn.Linear(6, 6))
    inner = theirs.middle
    inner.forward = lambda x: x @ inner.weight.T + inner.bias
    assert_match(compare(ours, theirs))
    assert inner.weight.grad is None


@pytest.mark.parametrize(
    "inputs",
    [
        (noise(4, 6), torch.arange(4), 0.5),
        [noise(4, 6).numpy(), np.arange(4), 0.5],
        {"gain": 0.5, "ids": torch.arange(4), "x": noise(4, 6)},
    ],
)
def test_inputs_may_be_positional_or_keywords_and_hold_plain_values(inputs):
    def build(power):
        return layer(
            lambda m, x, ids, gain=1: x * gain**power + m.table(ids), table=nn.Embedding(4, 6)
        )

    assert_match(compare(build(1), build(1), inputs))
    assert blamed(compare(build(1), build(2), inputs)) == {""}


def test_a_result_prints_its_verdict_its_faults_with_their_lines_and_its_stages():
    def wrong(_, x):
        return x.relu()

    result = compare(around(nn.ELU()), around(layer(wrong)))
    text, line = repr(result), wrong.__code__.co_firstlineno
    assert text == str(result) and text.startswith("Parity     mismatch") and "middle" in text
    assert any(f"test_live.py:{at}" in text for at in (line, line + 1))
    assert "Stages" in text and len(text.splitlines()) < 10
    with pytest.raises(AssertionError, match="middle"):
        api.assert_match(result)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": None}, "inputs="),
        ({"inputs": noise(4, 7)}, "cannot be multiplied"),
        ({"inputs": ()}, "inputs"),
        ({"inputs": noise(0, 6)}, "inputs"),
        ({"candidate_model": "resnet18"}, "both models as modules"),
        ({"candidate_model": layer(lambda _, x: x, lock=threading.Lock())}, "cannot be copied"),
        ({"candidate": "oneflow"}, "functions that build them"),
        ({"time_budget": 1}, "functions that build them"),
        ({"mode": "eval"}, "auto, train or infer"),
        ({"probes": False}, "auto or none"),
        ({"candidate_dtype": "int4"}, "bfloat16"),
        ({"weights": "own", "convert": dict}, "leave --convert out"),
        ({"convert": lambda state: None}, "dict"),
        ({"convert": lambda state: state["absent"]}, "absent"),
        ({"model": nn.Tanh(), "mode": "train"}, "train is not possible"),
    ],
)
def test_misuse_is_told_in_words(options, message):
    with pytest.raises(InputError, match=message):
        api.compare(**{"model": named(fc=nn.Linear(6, 2)), "inputs": noise(4, 6), **options})


MODELS = """
from collections import OrderedDict

import torch
from torch import nn


def reference():
    return nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 3))


def port():
    return nn.Sequential(OrderedDict(zip(["up", "act", "down"], reference())))


def pretrained():
    model = reference()
    for weight in model.parameters():
        weight.data = torch.arange(weight.numel()).cos().view_as(weight)
    return model


def convert(state):
    return {{"0": "up", "2": "down"}[name[0]] + name[1:]: state[name] for name in state}
"""
OPTIONS = {
    "model": "nets.py:reference",
    "input_shape": 6,
    "steps": 1,
    "time_budget": 0,
    "threads": 1,
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = with_store(tmp_path_factory.mktemp("project"))
    (folder / "nets.py").write_text(MODELS)
    return folder


def command(folder, candidate, **options):
    options = OPTIONS | {"candidate_model": f"nets.py:{candidate}"} | options
    return samerun(folder, "compare", *flags(options), "--json")


def run(folder, candidate, **options):
    """Return the result, and the run's folder of artifacts."""
    done = command(folder, candidate, **options)
    assert done.returncode == 0, done.stderr
    result, store = strict_json(done.stdout), Stored(folder)
    return result, store.artifact(store.client.get_run(result["run_id"]), "")


def test_a_pytorch_file_gives_a_pytorch_side_and_a_map_and_reproduces(project):
    result, artifacts = run(project, "port")
    assert (result["parity"]["verdict"], result["sides"]["candidate"]["backend"]) == (
        "match",
        "torch",
    )
    assert (artifacts / result["checkpoint"]).exists()
    names = artifacts / "name-map.yaml"
    assert yaml.safe_load(names.read_text()) == {"0": "up", "1": "act", "2": "down"}
    done = samerun(project, "reproduce", result["run_id"], "--check", "--json")
    assert (done.returncode, strict_json(done.stdout)["verdict"]) == (0, "identical"), done.stderr

    again, artifacts = run(project, "port", name_map=names, save_checkpoint="no")
    assert (again["parity"], again["inferred_names"]) == (result["parity"], None)
    assert again["checkpoint"] is None and not list(artifacts.rglob("*.safetensors"))


def test_inference_alone_is_judged_and_timed(project):
    result, _ = run(project, "port", mode="infer", time_budget=0.2)
    assert (result["mode"], result["parity"]["verdict"]) == ("infer", "match")
    assert result["speed"]["samples"] and "backward" not in result["speed"]["phases"]


def test_a_declared_dtype_is_judged_and_timed(project):
    result, _ = run(project, "port", candidate_dtype="bfloat16", time_budget=0.2)
    assert (result["parity"]["verdict"], result["parity"]["rule"]) == ("match", "bfloat16")
    assert result["sides"]["candidate"]["dtype"] == "bfloat16" and result["speed"]["samples"]


def test_loaded_weights_are_replaced_with_a_caveat_unless_they_are_kept(project):
    replaced, _ = run(project, "pretrained")
    assert replaced["parity"]["verdict"] == "match"
    assert any("--weights own" in caveat for caveat in replaced["caveats"])
    assert run(project, "pretrained", weights="own")[0]["parity"]["verdict"] == "mismatch"


def test_a_converter_is_read_from_a_file(project):
    assert run(project, "port", convert="nets.py:convert")[0]["parity"]["verdict"] == "match"
    done = command(project, "reference", convert="nets.py:convert")
    assert done.returncode == 2 and "0.weight" in done.stderr


def test_a_run_that_cannot_fit_is_refused_with_the_flag_that_helps(project, monkeypatch):
    monkeypatch.setattr(survey, "free_bytes", lambda: 2500)  # 30 bytes for each parameter
    done = command(project, "port")
    assert done.returncode == 3 and "--mode infer" in done.stderr
    assert_match(compare(around(nn.Tanh()), None, mode="infer"))
    monkeypatch.setattr(survey, "free_bytes", lambda: 0)
    with pytest.raises(SamerunError, match="fewer layers"):
        compare(around(nn.Tanh()), None)
