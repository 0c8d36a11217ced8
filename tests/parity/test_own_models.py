"""Users' models, inputs and weights, in real PyTorch against real OneFlow."""

import os
from dataclasses import replace

import numpy as np
import pytest
import torch
from examining import blamed, examined
from in_process import samerun
from safetensors.numpy import load_file
from safetensors.torch import save_file
from support import SHAPE, TINY, Stored, flags, own, strict_json, tiny, with_store

from toolkit.core.errors import InputError
from toolkit.parity.batches import Batches
from toolkit.parity.input_files import inputs_of
from toolkit.parity.name_map import read_name_map
from toolkit.parity.pair import build_pair
from toolkit.parity.rules import FLOAT32, FLOAT64
from toolkit.parity.weights import start_from
from toolkit.parity.zoo import resolve_model
from toolkit.worker.checkpoints import CheckpointReader

NAMES = TINY.with_name("tagger_names.yaml")
_RNG = np.random.default_rng(0)
# In the opposite order to the models' arguments, and the port calls `ids` something else.
TOKENS = {"mask": _RNG.random((5, 7)) > 0.3, "ids": _RNG.integers(11, size=(5, 7))}


def verdict_and_faults(workers, models, batches, rule=FLOAT64):
    parity = examined(
        workers,
        models,
        batches.sample_shape,
        rule,
        inputs=batches.real,
        probes="auto" if rule is FLOAT64 else "none",
    )
    return parity.verdict, blamed(parity)


@pytest.mark.parametrize(
    ("port", "faults"),
    [
        ("tagger_port", []),
        ("tagger_port_with_a_wrong_eps", [("layers.1.1", "forward")]),
        ("tagger_port_with_a_wrong_pool", [("", "forward")]),
    ],
)
def test_a_renamed_port_with_integer_inputs_and_a_dict_of_outputs(workers, port, faults):
    models = [own("tagger"), replace(own(port), names=read_name_map(NAMES))]
    found = verdict_and_faults(workers, models, Batches(0, 2, (7,), inputs_of(TOKENS)))
    assert found == ("mismatch" if faults else "match", faults)


@pytest.mark.parametrize(
    ("reference", "candidate", "shape", "faults"),
    [
        ("two_heads", "two_heads", SHAPE, []),
        ("two_heads", "wrong_second_head", SHAPE, [("", "forward")]),
        ("recurrent", "recurrent", (3, 8), []),
        ("tied", "tied", (3, 8), []),
    ],
)
def test_models_that_are_not_plain_classifiers(workers, reference, candidate, shape, faults):
    found = verdict_and_faults(workers, [own(reference), own(candidate)], Batches(0, 2, shape))
    assert found == ("mismatch" if faults else "match", faults)


def test_the_loss_without_labels_is_the_squared_error_from_a_fixed_pattern(workers):
    pair = build_pair(workers, [own("tied")] * 2, 0, "float64", 1e-3)
    for answer in (
        side.differentiate(Batches(0, 2, (3, 8)).training(0, None)) for side in pair.sides
    ):
        target = np.arange(1, 49) * (5**0.5 - 1) / 2 % 1 - 0.4
        assert answer.loss == pytest.approx(np.mean((answer.output.ravel() - target) ** 2))


@pytest.mark.parametrize(
    ("models", "size", "faults"),
    [
        ([tiny("clean"), own("float32_only")], 8, []),
        ([tiny("clean"), own("float32_only_with_a_wrong_eps")], 8, [("norm", "forward")]),
        ([tiny("clean"), own("float32_only_with_a_wrong_gradient")], 8, [("", "backward")]),
        # Its whole gradient is 30% off by rounding.
        pytest.param([resolve_model("mobilenet_v2")] * 2, 64, [], marks=pytest.mark.thorough),
    ],
)
def test_the_float32_rule(workers, models, size, faults):
    found = verdict_and_faults(workers, models, Batches(0, 2, (3, size, size)), FLOAT32)
    assert found == ("mismatch" if faults else "match", faults)


def tied_state(dtype=torch.float32):
    shapes = {"first.weight": (8, 8), "first.bias": (8,), "second.bias": (8,)}
    return {n: torch.full(shape, k / 4, dtype=dtype) for k, (n, shape) in enumerate(shapes.items())}


def load(workers, path):
    pair = build_pair(workers, [own("tied")] * 2, 0, "float64", 1e-3)
    return start_from(pair, workers[0].attach(CheckpointReader).state_dict(path), path)


@pytest.mark.parametrize(
    "save",
    [
        lambda path: save_file(tied_state(torch.bfloat16), path),
        lambda path: torch.save(tied_state(torch.float16), path),
        lambda path: torch.save(tied_state(), path, _use_new_zipfile_serialization=False),
        lambda path: torch.save(
            {"epoch": 3, "model": {f"module.{n}": t for n, t in tied_state().items()}}, path
        ),
    ],
)
def test_weights_as_people_save_them_are_used_as_they_are(workers, tmp_path, save):
    save(tmp_path / "w.bin")
    found = {
        name: set(values.ravel()) for name, values in load(workers, tmp_path / "w.bin").items()
    }
    assert found == {
        "first.weight": {0},
        "second.weight": {0},
        "first.bias": {0.25},
        "second.bias": {0.5},
    }


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def cut_short(path):
    torch.save(tied_state(), path)
    path.write_bytes(path.read_bytes()[:300])


@pytest.mark.parametrize(
    ("save", "message"),
    [
        (lambda p: torch.save({"w": MakesAFolder(p.with_name("made"))}, p), "could run code"),
        (lambda p: torch.save(torch.nn.Linear(2, 2), p), "Linear.*state_dict"),
        (lambda p: torch.save(torch.ones(2), p), "no state dict"),
        (lambda p: p.write_text("version https://git-lfs.github.com/spec/v1"), "git lfs pull"),
        (lambda p: p.write_text(""), "neither"),
        (cut_short, "cut short"),
        (
            lambda p: save_file(
                {n.replace("second", "secund"): t for n, t in tied_state().items()}, p
            ),
            "second.bias: only in the model. Did you mean secund.bias",
        ),
    ],
)
def test_bad_weights_are_refused_and_run_nothing(workers, tmp_path, save, message):
    save(tmp_path / "w.pt")
    with pytest.raises(InputError, match=message):
        load(workers, tmp_path / "w.pt")
    assert not (tmp_path / "made").exists()


def test_the_command_with_weights_inputs_a_name_map_and_a_graph(workers, tmp_path):
    shapes = workers[0].runner.load(own("tagger").spec, 0, "float32").shapes
    weights = {name: torch.from_numpy(_RNG.normal(size=s)).float() for name, s in shapes.items()}
    torch.save(weights, tmp_path / "tagger.pt")
    np.savez(tmp_path / "tokens.npz", **TOKENS)
    options = {
        "model": f"{own('tagger').path}:tagger",
        "candidate_model": f"{own('tagger').path}:tagger_port",
        "candidate": "oneflow-graph",
        "weights": "tagger.pt",
        "inputs": "tokens.npz",
        "name_map": NAMES,
        "time_budget": 0.3,
    }
    done = samerun(with_store(tmp_path), "compare", *flags(options), "--check", "--json")
    assert done.returncode == 0, done.stderr
    result, store = strict_json(done.stdout), Stored(tmp_path)
    assert (result["loss"], result["unpaired"]["candidate"]) == ("squared error", ["one"])
    assert result["cost"]["macs"] == 7 * (2 * 6 * 6 + 6 * 3 + 6)  # the last is the masked sum
    assert result["speed"]["ratio"] > 0 and result["sides"]["candidate"]["compile_s"] > 0
    assert "eager Adam" in done.stderr and "only the candidate has" in done.stderr
    start = load_file(store.artifact(store.parents()[0], result["checkpoint"]))
    assert all((start[name] == weights[name].numpy()).all() for name in weights)
