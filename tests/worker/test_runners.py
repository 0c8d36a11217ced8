"""A runtime is one runner: numpy_side.py is a whole one, and only a line here enters it."""

import os
import re
from dataclasses import replace

import numpy as np
import pytest
from in_process import samerun
from safetensors.numpy import save_file
from support import ROOT, SHAPE, TINY, Stored, finish, spec, start, strict_json, tiny, with_store

from toolkit.backends.pool import Pool
from toolkit.backends.registry import BACKENDS, Backend
from toolkit.core.errors import InputError
from toolkit.parity.batches import Batches
from toolkit.worker.models import import_file
from toolkit.worker.protocols import Layout, ModelSpec
from toolkit.worker.runners.pytorch import TorchRunner

SIDE, MLP = TINY.with_name("numpy_side.py"), TINY.with_name("mlp.py")
WRONG_CALLS = """
from toolkit.backends.proxy import Worker, begin, together
from toolkit.features.crnn.recogniser import Recogniser
from toolkit.features.ops.bench import Benches
from toolkit.features.ops.worker import OpBench

def use(worker: Worker, benches: Benches, crnn: Recogniser) -> None:
    worker.runner.time_block(1).total_s
    worker.runner.time_block("1")  # wrong
    worker.runner.update()  # wrong
    worker.trainable.read("gradients", [])  # wrong
    begin(worker.trainable.update_some, [], remembers=True)  # wrong
    together(side.update for side in [worker.trainable])(1.5)  # wrong
    worker.attach(OpBench).defaults()  # wrong
    benches.ask(0, OpBench.time_block, "1")  # wrong
    crnn.first.train("1")  # wrong
"""


@pytest.fixture(autouse=True)
def _entered(monkeypatch):
    for name, runner in (("numpy", "NumpyConverter"), ("numpy-own", "NumpyRunner")):
        monkeypatch.setitem(BACKENDS, name, Backend(name, f"{SIDE}:{runner}", "numpy"))


def compared(folder, model, *more):
    options = [f"--model={MLP}:{model}", "--input-shape=4", "--time-budget=0", *more]
    done = samerun(with_store(folder), "compare", *options, "--json")
    return done, done.stdout and strict_json(done.stdout)


def test_a_converted_side_matches_is_timed_and_says_what_was_not_tested(tmp_path):
    done, result = compared(tmp_path, "mlp", "--candidate=numpy", "--time-budget=0.2", "--check")
    assert (done.returncode, result["mode"], result["parity"]["rule"]) == (0, "infer", "float32")
    assert result["parity"]["largest_error"] < 1e-6 and len(result["parity"]["checks"]) == 3
    assert "Untested   training, because numpy can only infer" in done.stderr
    assert "Untested   single layers, because numpy cannot be looked into" in done.stderr
    assert list(result["speed"]["phases"]) == ["forward"] and result["speed"]["ratio"] > 0
    assert (result["cost"]["macs"], result["sides"]["candidate"]["params"]) == (32 + 24, 40 + 27)
    store = Stored(tmp_path)
    assert "Both sides infer" in store.artifact(store.parents()[0], "report.html").read_text()


def test_what_its_converter_misses_is_a_mismatch(tmp_path):
    _, result = compared(tmp_path, "with_a_hook", "--candidate=numpy")
    assert (result["parity"]["verdict"], result["speed"]["verdict"]) == ("mismatch", "void")


@pytest.mark.parametrize(
    ("port", "verdict"), [("fixed_arrays", "match"), ("other_arrays", "mismatch")]
)
def test_a_side_that_takes_no_weights_keeps_its_own(tmp_path, port, verdict):
    _, result = compared(
        tmp_path, "fixed", "--candidate=numpy-own", f"--candidate-model={MLP}:{port}"
    )
    assert (result["parity"]["verdict"], result["checkpoint"]) == (verdict, None)
    assert "each side kept its own weights" in result["caveats"][0]


def test_what_a_side_cannot_do_is_refused_by_name(tmp_path):
    save_file({"0.weight": np.ones((3, 4), np.float32)}, tmp_path / "w.safetensors")
    done, _ = compared(tmp_path, "fixed", "--candidate=numpy-own", "--weights=w.safetensors")
    assert (done.returncode, "--weights cannot be given to numpy-own" in done.stderr) == (2, True)
    for command in (["speed", f"--model={MLP}:mlp"], ["profile-ops", "--ops=relu"]):
        done = samerun(tmp_path, *command, "--candidate=numpy")
        assert (done.returncode, "and numpy is not" in done.stderr) == (2, True), done.stderr


def test_a_runner_answers_alike_with_no_proxy_in_this_process_and_in_its_own(tmp_path):
    inputs, side = np.eye(4, dtype=np.float32), spec("numpy-own")
    model = ModelSpec("fixed_arrays", tmp_path / "m.py")
    model.path.write_text("def fixed_arrays():\n    return {'0.weight': [[1, 2, 3, 4]]}")
    bare = import_file(SIDE, "numpy_side").NumpyRunner(1)
    with (
        Pool(tmp_path, in_process=True).running([side]) as (local,),
        Pool(tmp_path).running([side]) as (remote,),
    ):
        assert local.pid == os.getpid() != remote.pid
        for runner in (bare, local.runner, remote.runner):
            assert runner.load(model, 0, "float32") == Layout({"0.weight": [1, 4]}, ["0.weight"])
            assert runner.infer(inputs).tolist() == [[1], [2], [3], [4]]
        with pytest.raises(InputError, match="has no function 'absent'"):
            remote.runner.load(replace(model, function="absent"), 0, "float32")


def test_what_a_runner_has_returned_stays_as_it_was_when_it_trains_on():
    (runner := TorchRunner(1)).load(tiny("clean").spec, 0, "float64")
    runner.start_training(0.5)
    before = runner.read("state", ["head.bias"])["head.bias"]
    runner.differentiate(Batches(0, 2, SHAPE).training(0, 5))
    runner.update()
    after = runner.read("state", ["head.bias"])["head.bias"]
    assert abs(after - before) == pytest.approx([0.5] * 5, rel=1e-3)  # Adam's first step


@pytest.mark.thorough
def test_a_wrong_call_of_a_worker_fails_mypy(tmp_path):
    (tmp_path / "calls.py").write_text(WRONG_CALLS)
    done = finish(start(ROOT, "mypy", tmp_path / "calls.py"))
    wrong = {n for n, line in enumerate(WRONG_CALLS.split("\n"), 1) if "# wrong" in line}
    assert set(map(int, re.findall(r"(\d+): error", done.stdout))) == wrong, done.stdout
