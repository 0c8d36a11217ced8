"""Compiled and graph sides, other interpreters, several models at once, and the Python API."""

import re
import subprocess
import sys
from functools import partial

import pytest
import torch
from in_process import samerun as command
from support import (
    ROOT,
    SHAPE,
    TINY,
    Stored,
    flags,
    key_paths,
    own,
    patched_python,
    released_keys,
    spec,
    strict_json,
    tiny,
    with_store,
)

import samerun
from toolkit import api
from toolkit.backends.pool import Pool
from toolkit.parity.batches import Batches
from toolkit.parity.pair import build_pair
from toolkit.parity.procedure import ParityTest
from toolkit.parity.rules import FLOAT64
from toolkit.parity.weights import make_start


def named(source):
    return f"{source.path}:{source.function}"


def test_a_graph_matches_when_clean_and_shows_a_planted_fault(workers, tmp_path):
    def phases(reference, candidate, shape=SHAPE):
        batches = Batches(0, 2, shape)
        pair = build_pair([workers[0], graph], [reference, candidate], 0, "float64", 1e-3)
        classes = pair.task(batches).classes
        pair.load(make_start(pair, batches))
        parity = list(ParityTest(pair, batches, classes, FLOAT64).run(2))[-1]
        return parity.verdict, [fault.phase for fault in parity.faults]

    with Pool(tmp_path).running([spec("oneflow-graph")]) as (graph,):
        assert phases(own("tied"), own("tied"), (3, 8)) == ("match", [])
        assert phases(tiny("clean"), tiny("wrong_gradient")) == ("mismatch", ["backward"])
        assert phases(tiny("clean"), tiny("wrong_momentum")) == ("mismatch", ["buffers"])
        assert phases(tiny("clean"), tiny("clean")) == ("match", [])
        # The graph that is timed must really train, even after a step has left gradients.
        (side := graph.trainable).load(tiny("clean").spec, 0, "float32")
        side.start_training(0.5)
        side.differentiate(batch := Batches(0, 2, SHAPE).training(0, 5))
        before = side.read("state", ["head.bias"])["head.bias"]
        side.stage_training(batch)
        side.time_block(1)
        after = side.read("state", ["head.bias"])["head.bias"]
    assert abs(after - before) == pytest.approx(
        [0.5] * 5, rel=1e-3
    )  # Adam's first step is its rate


def test_a_fault_that_only_the_compiler_makes_is_put_down_to_it(monkeypatch):
    """Dynamo traces it. The manual's example, below, also has kernels generated."""
    monkeypatch.setattr(api, "Pool", partial(Pool, in_process=True))
    models = named(tiny("clean")), named(own("wrong_when_compiled"))
    with torch.compiler.set_stance(force_backend="aot_eager"):
        result = api.compare(*models, candidate="torch-compile", input_shape=SHAPE, steps=1)
    assert (result.parity.verdict, result.parity.faults[0].layer) == ("mismatch", None)
    assert "points to the compiler" in result.caveats[-1]
    assert result.sides["reference"].compile_s is None and result.sides["candidate"].compile_s > 0
    with pytest.raises(AssertionError, match="parity is mismatch:\n  forward: the output"):
        samerun.assert_match(result)


@pytest.mark.thorough
def test_the_manuals_example_passes_in_a_users_own_pytest_and_makes_no_run(tmp_path):
    example = re.search("```python(.*?)```", (ROOT / "docs" / "python.md").read_text(), re.S)[1]
    last = "def test_no_mlflow():\n    import sys\n    assert 'mlflow' not in sys.modules\n"
    (tmp_path / "test_mine.py").write_text(example + last)
    arguments = [sys.executable, "-B", "-m", "pytest", "-p", "no:cacheprovider"]
    done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
    assert "4 passed" in done.stdout, done.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["test_mine.py"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": lambda: None}, "at the top level of a .py file"),
        ({"model": "resnet18", "candidate": "theano"}, "must be one of"),
        ({"model": "resnet18", "steps": 0}, "steps must be at least 1"),
        ({"model": "resnet18", "inputs": [[1.0]], "input_shape": [3]}, "Leave --input-shape out"),
    ],
)
def test_a_mistake_from_python(arguments, message):
    with pytest.raises(samerun.InputError, match=message):
        samerun.compare(**arguments)


def test_the_public_names_are_those_that_the_manual_lists():
    manual = (ROOT / "docs" / "python.md").read_text()
    assert [name for name in samerun.__all__ if f"`{name}" not in manual] == []


def test_another_interpreter_is_really_the_side(tmp_path):
    """Its environment borrows our packages, and has a PyTorch whose BatchNorm has another eps."""
    patched_python(
        tmp_path / "other env",
        """
import sys, torch
torch.__version__ = "99.0"
plain = torch.nn.BatchNorm2d.__init__
torch.nn.BatchNorm2d.__init__ = lambda self, width: plain(self, width, eps=1e-3)
""",
    )
    options = {"model": f"{TINY}:clean", "input_shape": "3,8,8", "steps": 1, "time_budget": 0}
    other = ["--candidate=torch", "--candidate-python=other env"]
    done = command(with_store(tmp_path), "compare", *flags(options), *other)
    assert done.returncode == 0, done.stderr
    assert "mismatch: norm, forward: eps: 1e-05 against 0.001" in done.stdout
    assert "against torch 99.0 (Python 3." in done.stdout


@pytest.mark.thorough
def test_several_models_give_one_table_and_a_failure_stops_no_other(tmp_path):
    ports = [tiny("not_a_model"), own("float32_only"), own("with_features")]
    options = {
        "model": ",".join([named(tiny("clean"))] * 3),
        "candidate_model": ",".join(map(named, ports)),
        "input_shape": "3,8,8",
        "steps": 1,
        "time_budget": 0,
    }
    done = command(with_store(tmp_path), "compare", *flags(options), "--json")
    assert (done.returncode, "Traceback" in done.stderr) == (2, False), done.stderr
    result, store = strict_json(done.stdout), Stored(tmp_path)
    rows = [(row["status"], row["parity"]["verdict"]) for row in result["models"]]
    assert rows == [("FAILED", "inconclusive"), ("FINISHED", "match"), ("FINISHED", "match")]
    assert "returned a builtins.int" in result["models"][0]["error"]
    assert (result["status"], result["parity"]["reason"]) == ("FAILED", "2 of 3 models match")
    assert released_keys("sweep") <= key_paths(result)

    _, narrow, wide = (store.client.get_run(row["run_id"]) for row in result["models"])
    assert narrow.data.tags["mlflow.parentRunId"] == result["run_id"]
    assert narrow.data.params["candidate_model"] == named(ports[1])
    assert (narrow.data.tags["parity.rule"], wide.data.tags["parity.rule"]) == (
        "float32",
        "float64",
    )
    assert "float64/reference_loss" not in narrow.data.metrics
    assert "parity was judged in float32" in store.artifact(narrow, "report.html").read_text()
    assert "what only the candidate returns: 1" in store.result(wide)["parity"]["untested"]
