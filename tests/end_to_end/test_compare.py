"""The real command, with real frameworks and a real store."""

import re
import shutil
from types import SimpleNamespace

import pytest
from in_process import samerun
from safetensors import safe_open
from support import (
    ROOT,
    TINY,
    Stored,
    finish,
    flags,
    key_paths,
    parameters,
    released_keys,
    start,
    strict_json,
    tiny_options,
    with_store,
)

OPTIONS = tiny_options("sleeps_20_ms", time_budget=0.5, model="my <b>模型.py:clean")


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = with_store(tmp_path_factory.mktemp("clean"))
    shutil.copy(TINY, folder / "my <b>模型.py")
    done = samerun(folder, "compare", *flags(OPTIONS), "--check", "--json")
    assert done.returncode == 0, done.stderr
    store = Stored(folder)
    (run,) = store.parents()
    return SimpleNamespace(folder=folder, done=done, store=store, run=run, result=store.result(run))


def test_the_run_carries_the_verdicts(clean):
    tags, metrics, speed = clean.run.data.tags, clean.run.data.metrics, clean.result["speed"]
    assert clean.run.info.status == "FINISHED"
    assert (tags["parity.verdict"], tags["speed.verdict"]) == ("match", "slower")
    assert [metrics["speed/ratio_low"], metrics["speed/ratio_high"]] == speed["interval"]
    assert speed["interval"][0] < speed["ratio"] < speed["interval"][1]
    assert "Parity match" in tags["mlflow.note.content"]


def test_json_prints_the_artifact_and_nothing_else(clean):
    assert strict_json(clean.done.stdout) == clean.result
    head = [clean.result[key] for key in ("schema_version", "recipe", "run_id", "status")]
    assert head == [1, "compare", clean.run.info.run_id, "FINISHED"]
    assert "samerun ui" in clean.done.stderr


def test_a_sleep_of_20_ms_shows_in_the_candidates_forward_pass(clean):
    side = clean.result["speed"]["sides"]["candidate"]
    assert side["phases_ms"]["forward"] >= 20
    assert side["samples_per_s"] == pytest.approx(2 * 1000 / side["step_ms"])
    samples = clean.result["speed"]["samples"]
    assert {sample["allocator"] for sample in samples} == {"system", "steady"}
    assert all(sample["candidate"]["phases_s"]["forward"] >= 0.02 for sample in samples)


def test_each_step_is_logged_in_both_precisions(clean):
    names = ["reference_loss", "candidate_loss", "loss_difference"]
    names += ["output_largest", "output_mean", "output_relative"]
    for dtype, part in (("float64", "parity"), ("float32", "precision")):
        for name in names:
            history = clean.store.client.get_metric_history(
                clean.run.info.run_id, f"{dtype}/{name}"
            )
            expected = {index: clean.result[part]["steps"][index][name] for index in (0, 1)}
            assert {metric.step: metric.value for metric in history} == expected


def test_the_children_have_the_same_metric_keys(clean):
    torch, oneflow = clean.store.children(clean.run)
    assert (torch.data.params["backend"], oneflow.data.params["version"]) == ("torch", "0.9.0")
    assert torch.data.metrics.keys() == oneflow.data.metrics.keys()
    assert {"loss/float32", "time/backward_ms", "memory/peak_resident_mb"} < set(torch.data.metrics)
    assert torch.data.metrics["model/params_millions"] == pytest.approx(445e-6)
    assert torch.info.status == oneflow.info.status == "FINISHED"


def test_counts_are_per_sample(clean):
    counts = clean.result["counts"]
    assert [count["counter"] for count in counts] == ["thop", "flowflops_eager", "flowflops_graph"]
    for count in counts:  # each adds something of its own for BatchNorm, ReLU and pooling
        assert 7232 <= count["macs"] < 1.3 * 7232


def test_the_checkpoint_holds_the_starting_weights(clean):
    with safe_open(clean.store.artifact(clean.run, clean.result["checkpoint"]), "np") as file:
        assert file.metadata()["samerun_checkpoint_version"] == "1"
        assert file.get_tensor("head.weight").shape == (5, 64)
        assert file.get_tensor("norm.weight").std() > 0


def test_the_report_is_self_contained_and_a_files_name_stays_text(clean):
    page = clean.store.artifact(clean.run, "report.html").read_text()
    assert page.index(">match<") < page.index(">slower<") < page.index("<img")
    assert re.findall(r'(?:src|href)="(.{10})', page) == ["data:image"] * 5
    assert "my &lt;b&gt;模型.py" in page
    assert "<b>" not in page + clean.run.data.tags["mlflow.note.content"]


def test_mlflow_run_from_another_folder_lines_up_and_a_failed_check_still_finishes(tmp_path):
    (tmp_path / "few.yaml").write_text("seed: 7")
    shutil.copy(TINY, tmp_path / "my 模型.py")
    options = tiny_options("blind", model="my 模型.py:blind", config="few.yaml")
    assert samerun(with_store(tmp_path), "compare", *flags(options)).returncode == 0
    command = ["run", ROOT, "-e", "compare", "--env-manager", "local", "--run-name", "my-run-1"]
    done = finish(start(tmp_path, "mlflow", *command, *parameters(options), "-Pcheck=true"))
    assert (done.returncode, "--check failed" in done.stderr) == (1, True), done.stderr
    store = Stored(tmp_path)
    direct, launched = store.parents()
    assert (launched.info.status, launched.info.run_name) == ("FINISHED", "my-run-1")
    passed_on = {"check": "true", "config": "few.yaml", "seed": "0", "resolved.seed": "7"}
    assert launched.data.params == direct.data.params | passed_on
    assert store.result(launched)["parity"] == store.result(direct)["parity"]
    assert len(store.children(launched)) == 2


def test_a_wrong_eps_is_a_finished_mismatch_that_fails_the_check(tmp_path):
    options = tiny_options("wrong_eps", time_budget=0.2)
    done = samerun(with_store(tmp_path), "compare", *flags(options), "--check")
    assert done.returncode == 1, done.stderr
    assert re.search("^Parity +mismatch", done.stdout, re.MULTILINE)
    store = Stored(tmp_path)
    (run,) = store.parents()
    assert (run.info.status, run.data.tags["parity.verdict"]) == ("FINISHED", "mismatch")
    result = store.result(run)
    (fault,) = result["parity"]["faults"]
    assert (fault["layer"], fault["cause"]) == ("norm", "eps: 1e-05 against 0.001")
    assert (run.data.tags["parity.faulty_layers"], result["speed"]["verdict"]) == ("norm", "void")
    assert "speed/ratio" not in run.data.metrics
    # This run fills every part of the result. A released key may never go.
    assert released_keys("compare") <= key_paths(result)


def test_without_check_a_mismatch_exits_0_and_nan_is_still_strict_json(tmp_path):
    done = samerun(with_store(tmp_path), "compare", *flags(tiny_options("not_a_number")), "--json")
    parity = strict_json(done.stdout)["parity"]
    assert (done.returncode, parity["verdict"]) == (0, "mismatch")
    assert parity["steps"][0]["candidate_loss"] is None
    assert "NaN" in parity["faults"][0]["cause"]
