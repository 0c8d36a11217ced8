"""`samerun compare` on what people ship, as a command."""

import numpy as np
import onnxruntime
import pytest
import torch
from in_process import entry_point, samerun
from models import shipped
from support import TINY, Stored, spawned, strict_json, with_store

from toolkit.backends import registry
from toolkit.backends.devices import has_nvidia_driver

pytestmark = pytest.mark.filterwarnings("ignore")

SHIPPED = TINY.with_name("shipped.py")
MLP = f"--model={SHIPPED}:mlp", "--input-shape=64", "--threads=1"


def compared(folder, *options, run=samerun):
    done = run(with_store(folder), "compare", *options, "--json")
    return done, done.stdout and strict_json(done.stdout)


def test_an_export_is_logged_checked_and_timed_in_processes(tmp_path):
    options = "--candidate=onnxruntime", "--time-budget=0.5", "--check"
    done, result = compared(tmp_path, *MLP, *options, run=spawned)
    assert (done.returncode, result["mode"]) == (0, "infer"), done.stderr
    store = Stored(tmp_path)
    file = store.artifact(store.parents()[0], "converted/model.onnx")
    (scores,) = onnxruntime.InferenceSession(file).run(None, {"input": np.ones((7, 64), "f")})
    side, timed = result["sides"]["candidate"], result["speed"]["sides"]["candidate"]
    assert scores.shape == (7, 10) and side["params"] == 2 * 65 * 64 + 65 * 10
    assert side["file_bytes"] == file.stat().st_size and side["load_s"] > 0 < timed["p95_ms"]
    ours, theirs = (peak["peak_resident_bytes"] for peak in result["memory"].values())
    assert theirs < ours  # its timed process has no PyTorch


def test_several_candidates_give_one_table_and_one_plot(tmp_path):
    files = [tmp_path / name for name in ("good.onnx", "bad.onnx")]
    for file, model in zip(files, (shipped.mlp(), shipped.with_an_outlier()), strict=True):
        torch.onnx.export(model, (torch.zeros(2, 64),), file, dynamo=False)
    listed = "--candidate-model=good.onnx,good.onnx,bad.onnx,same"
    dtypes = "--candidate-dtype=auto,int8,auto,bfloat16"
    done, result = compared(tmp_path, *MLP, listed, dtypes, "--mode=infer", "--time-budget=0.1")
    rows = {row["candidate"]: row for row in result["models"]}
    assert {name: row["parity"]["verdict"] for name, row in rows.items()} == {
        "good.onnx (onnxruntime)": "match",
        "good.onnx (onnxruntime int8)": "match",
        "bad.onnx (onnxruntime)": "mismatch",
        "torch bfloat16": "match",
    }
    plain, small, *_ = rows.values()
    assert small["file_bytes"] < plain["file_bytes"] / 2
    assert "3 of 4 models match" in done.stderr
    store = Stored(tmp_path)
    page = store.artifact(store.client.get_run(result["run_id"]), "report.html").read_text()
    assert page.count('alt="Error against latency"') == 1


@pytest.mark.thorough
def test_aot_inductor_compiles_and_then_takes_its_own_package(tmp_path):
    options = *MLP, "--weights=own", "--time-budget=0"
    done, result = compared(tmp_path, *options, "--candidate=aot-inductor")
    assert [s["verdict"] for s in result["parity"]["stages"]] == ["match"] * 3, done.stderr
    store = Stored(tmp_path)
    package = store.artifact(store.parents()[0], "converted/compiled.pt2")
    for model, verdict in (("mlp", "match"), ("with_an_outlier", "mismatch")):
        given = f"--candidate-model={package}", f"--model={SHIPPED}:{model}"
        done, result = compared(tmp_path, *options, *given)
        assert result["parity"]["verdict"] == verdict, done.stderr
        assert result["sides"]["candidate"]["backend"] == "aot-inductor"
        assert "Untested   single layers" in done.stderr


def test_two_files_are_compared_through_mlflow_run(tmp_path):
    torch.onnx.export(shipped.mlp(), (torch.zeros(2, 64),), tmp_path / "m.onnx", dynamo=False)
    given = {"model": "m.onnx", "candidate_dtype": "int8", "input_shape": 64, "time_budget": 0}
    done = entry_point(with_store(tmp_path), "compare", given)
    assert "m.onnx: onnxruntime vs onnxruntime int8" in done.stdout, done.stderr
    assert "Parity     match" in done.stdout and "Agreement  cosine 0.99" in done.stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--candidate-model=m.onnx", "--candidate=torch"], "Give --candidate onnxruntime"),
        (["--candidate-model=m.onnx"], "is no whole ONNX model"),
        (["--candidate-model=absent.pt2"], "absent.pt2"),
        (["--candidate=onnxruntime", "--mode=train"], "onnxruntime can only infer"),
        (["--candidate=onnxruntime", "--keep-float=0"], "need --candidate-dtype int8"),
        (["--candidate=torch,torch", "--candidate-dtype=auto,int8,float16"], "lists of one length"),
    ],
)
def test_a_mistake_gets_one_message(tmp_path, options, message):
    (tmp_path / "m.onnx").write_text("my notes")
    done, _ = compared(tmp_path, *MLP, *options)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr


def test_a_missing_runtime_gets_the_command_that_installs_it(tmp_path, monkeypatch):
    find = registry.importlib.util.find_spec
    absent = lambda name, *more: None if name == "onnxscript" else find(name, *more)  # noqa: E731
    monkeypatch.setattr(registry.importlib.util, "find_spec", absent)
    done, _ = compared(tmp_path, *MLP, "--candidate=onnxruntime")
    assert "needs onnxscript. Run `pip install 'samerun[onnx]'`." in done.stderr


def test_each_side_has_its_device_and_none_falls_back(tmp_path):
    options = *MLP, "--reference-device=cpu", "--mode=infer", "--time-budget=0"
    done, result = compared(tmp_path, *options, "--candidate-device=cuda")
    if has_nvidia_driver():
        assert [side["device"] for side in result["sides"].values()] == ["cpu", "cuda"]
    else:
        assert (done.returncode, "--candidate-device cuda cannot be used" in done.stderr) == (
            3,
            True,
        )
    _, result = compared(tmp_path, *options, "--candidate-device=cpu", "--device=cuda")
    assert (result["parity"]["verdict"], result["device"]["name"]) == ("match", "cpu")
