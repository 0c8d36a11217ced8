"""`reproduce`, `diff` and `upload`, with real frameworks, a real store and a real server."""

import json
import os
import shutil
import signal
import zipfile
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import numpy as np
import psutil
import pytest
from in_process import entry_point, samerun
from support import (
    ROOT,
    TINY,
    Stored,
    finish,
    flags,
    free_port,
    git,
    key_paths,
    read_until,
    released_keys,
    start,
    strict_json,
    survivors,
    tiny_options,
    with_store,
)

from toolkit.runs.rerun import containers
from toolkit.tracking.store import Store

SECRETS = b"planted-in-env", b"planted-in-remote"
MODEL = "from tiny import Net\n\n\ndef build():\n    return Net(eps=1e-5)\n"
OPTIONS = {
    "model": "my net.py:build",
    "inputs": "x.npy",
    "steps": 2,
    "time_budget": 0,
    "threads": 1,
}


def project(folder):
    """A repository whose model file is not committed, with two planted secrets."""
    folder.mkdir(exist_ok=True)
    shutil.copy(TINY, folder)
    remote = f"remote add origin https://me:{SECRETS[1].decode()}@example.org/a.git"
    git(folder, "init", "add .", "commit -m first", remote)
    (folder / ".env").write_bytes(b"TOKEN=" + SECRETS[0])
    (folder / "my net.py").write_text(MODEL)
    np.save(folder / "x.npy", np.random.default_rng(0).normal(size=(4, 3, 8, 8)))


def named(result, kind):
    return [
        difference["name"] for difference in result["differences"] if difference["kind"] == kind
    ]


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    project(folder := tmp_path_factory.mktemp("project"))
    done = samerun(folder, "compare", *flags(OPTIONS), "--json", TOKEN=SECRETS[0].decode())
    assert done.returncode == 0, done.stderr
    store, run_id = Stored(folder), strict_json(done.stdout)["run_id"]
    return SimpleNamespace(folder=folder, store=store, id=run_id, run=store.client.get_run(run_id))


def test_provenance_has_the_released_keys_and_each_workers_packages(first):
    provenance = strict_json(first.store.artifact(first.run, "provenance.json").read_text())
    released = released_keys("provenance")
    assert released <= key_paths(provenance)
    assert provenance["workers"]["candidate"]["packages"]["numpy"].startswith("1.")
    assert provenance["packages"]["numpy"] == np.__version__
    assert provenance["source"]["git"]["project"]["remote"] == "https://REDACTED@example.org/a.git"


def test_a_deleted_model_file_reproduces_identically_through_the_entry_point(first):
    (first.folder / "my net.py").unlink()
    before = sorted(first.folder.iterdir())
    done = entry_point(first.folder, "reproduce", {"run_id": first.id, "check": "true"})
    assert done.returncode == 0, done.stderr
    assert sorted(first.folder.iterdir()) == before
    result = first.store.result(first.store.parents()[-1])
    assert (result["recipe"], result["verdict"], result["differences"]) == (
        "reproduce",
        "identical",
        [],
    )
    rerun = first.store.client.get_run(result["after_run_id"])
    assert (rerun.info.status, rerun.data.tags["samerun.reproduces"]) == ("FINISHED", first.id)
    assert rerun.data.params == first.run.data.params | {"device": "cpu"}

    missing = samerun(first.folder, "reproduce", first.id, "--current-code")
    assert (missing.returncode, "needs my net.py" in missing.stderr) == (2, True)


def test_current_code_diverges_and_the_line_input_threads_and_package_are_named(
    first, tmp_path, monkeypatch
):
    (first.folder / "my net.py").write_text(MODEL.replace("1e-5", "1e-2"))
    np.save(first.folder / "x.npy", np.load(first.folder / "x.npy")[::-1])
    (tmp_path / "six-9.9.dist-info").mkdir()  # an upgrade, as far as any installer can tell
    arguments = [first.id, "--current-code", "--threads=2", "--json"]
    monkeypatch.syspath_prepend(tmp_path)
    done = samerun(first.folder, "reproduce", *arguments)
    assert done.returncode == 1, done.stderr
    result = strict_json(done.stdout)
    earliest = result["differences"][0]
    assert (result["verdict"], earliest["name"], earliest["step"]) == (
        "diverged",
        "parity.steps[0].reference_loss",
        0,
    )
    assert [named(result, kind) for kind in ("code", "config", "data", "packages", "hardware")] == [
        ["project/my net.py"],
        ["threads"],
        ["x.npy"],
        ["six"],
        [],
    ]
    assert released_keys("reproduce") <= key_paths(result)
    run = first.store.client.get_run(result["run_id"])
    assert (run.info.status, run.data.tags["reproduce.verdict"]) == ("FINISHED", "diverged")
    assert "+    return Net(eps=1e-2)" in first.store.artifact(run, "report.html").read_text()

    shown = samerun(first.folder, "diff", first.id, result["after_run_id"])
    assert shown.returncode == 0, shown.stderr
    assert "\n-    return Net(eps=1e-5)\n+    return Net(eps=1e-2)\n" in shown.stdout
    assert "Config     threads: 1, then 2" in shown.stdout


def test_no_secret_is_anywhere_in_the_store(first):
    files = [first.folder / "mlflow.db", *first.folder.glob("mlruns/**/*.*")]
    contents = [file.read_bytes() for file in files]
    for archive in (zipfile.ZipFile(file) for file in files if file.suffix == ".zip"):
        contents += map(archive.read, archive.namelist())
    assert MODEL.encode() in contents
    assert not [secret for secret in SECRETS for content in contents if secret in content]


def test_another_users_run_needs_a_yes(first):
    runs = len(first.store.runs())
    done = samerun(first.folder, "reproduce", first.id, LOGNAME="somebody-else")
    assert (done.returncode, "add --yes" in done.stderr) == (2, True)
    assert len(first.store.runs()) == runs


def test_a_run_stored_without_provenance_can_be_diffed_and_says_what_is_unknown(first):
    result = first.store.result(first.run)
    del result["start_sha256"], result["cost"], result["config"]["inputs"]
    result["config"]["seed"] = 5
    old = first.store.client.create_run("0").info.run_id
    first.store.client.log_text(old, json.dumps(result), "result.json")
    found = strict_json(samerun(first.folder, "diff", old, first.id, "--json").stdout)
    assert (found["verdict"], named(found, "config")) == ("identical", ["seed"])
    assert "no provenance" in found["notes"][0]


COUNTING = "flops", f"--model={TINY}:clean", "--input-shape=3,8,8"
SWEEP = "compare", *flags(tiny_options(steps=1, probes="none")), "--candidate=torch,torch"


@pytest.mark.parametrize("words", [COUNTING, pytest.param(SWEEP, marks=pytest.mark.thorough)])
def test_a_run_that_chose_the_cpu_stays_there_on_a_machine_with_a_gpu(tmp_path, monkeypatch, words):
    done = samerun(with_store(tmp_path), *words, "--json")
    monkeypatch.setattr("toolkit.backends.devices.cuda_obstacle", lambda *_: None)
    again = samerun(tmp_path, "reproduce", strict_json(done.stdout)["run_id"], "--json")
    assert again.returncode == 0, again.stderr
    found = strict_json(again.stdout)
    assert (found["verdict"], named(found, "config")) == ("identical", [])


@pytest.mark.parametrize("gpus", [True, False])
def test_a_rerun_in_the_image_can_do_without_the_gpus(tmp_path, gpus):
    done = samerun(with_store(tmp_path), *COUNTING, "--json", SAMERUN_IMAGE_ID="an image")
    words = strict_json(done.stdout)["run_id"], "--in-image", *([] if gpus else ["--no-gpus"])
    with mock.patch.multiple(containers, find_image=mock.DEFAULT, run=mock.DEFAULT) as engine:
        samerun(tmp_path, "reproduce", *words)
    assert engine["run"].call_args.args[0].gpus is gpus


@pytest.mark.parametrize("command", [["image", "build"], ["image", "run", "flops"]])
def test_without_an_engine_the_image_commands_say_so(tmp_path, command):
    done = samerun(tmp_path, *command, DOCKER_HOST=f"unix://{tmp_path}/none")
    assert (done.returncode, done.stderr.count("\n"), list(tmp_path.iterdir())) == (3, 1, [])
    assert "No Docker engine answers" in done.stderr


@contextmanager
def server(folder, port):
    """Yield a function that kills it, as a power cut would."""
    ui = start(folder, "samerun", "ui", "--port", port)
    try:
        read_until(ui.stdout, "Open")
        family = psutil.Process(ui.pid).children(recursive=True)

        def kill():
            for process in family:
                process.kill()
            assert not survivors(family)

        yield kill
    finally:
        ui.terminate()
        finish(ui)


@pytest.mark.thorough
def test_a_run_outlives_its_server_and_is_reproduced_from_another_clone(tmp_path):
    served, ours, theirs, code = (tmp_path / name for name in ("served", "a", "b", "code"))
    served.mkdir()
    with_store(served)
    project(ours)
    git(tmp_path, "clone a b")
    shutil.copy(ours / "x.npy", theirs)
    # The first user's samerun has an edit of its own, which only its snapshot can bring along.
    for package in ("recipes", "samerun", "toolkit"):
        shutil.copytree(ROOT / package, code / package)
    config = code / "toolkit/parity/pair.py"
    config.write_text(config.read_text().replace("LEARNING_RATE = 1e-3", "LEARNING_RATE = 1e-2"))
    port = free_port()
    remote = {
        "MLFLOW_TRACKING_URI": f"http://127.0.0.1:{port}",
        "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    }

    with server(served, port) as kill:
        options = flags({**OPTIONS, "reference": "oneflow", "experiment": "team"})
        process = start(
            ours, "samerun", "compare", *options, "--json", PYTHONPATH=str(code), **remote
        )
        read_until(process.stderr, "Starting oneflow")
        os.kill(process.pid, signal.SIGSTOP)
        try:
            kill()
        finally:
            os.kill(process.pid, signal.SIGCONT)
        done = finish(process)
    assert (done.returncode, "`samerun upload`" in done.stderr) == (3, True), done.stderr
    result = strict_json(done.stdout)
    shutil.copytree(ours / "samerun-pending", tmp_path / "again")

    with server(served, port):
        uploads = [samerun(ours, "upload"), samerun(tmp_path, "upload", "again")]
        assert [upload.returncode for upload in uploads] == [0, 0], uploads
        assert not (ours / "samerun-pending").exists()
        shutil.rmtree(ours), shutil.rmtree(code)
        again = samerun(theirs, "reproduce", result["run_id"], "--json", spawn=["rerun"], **remote)
        assert again.returncode == 0, again.stderr
        assert strict_json(again.stdout)["verdict"] == "identical"

        store = Stored(served)
        store.client = Store.named(remote["MLFLOW_TRACKING_URI"]).connect()
        run = store.client.get_run(result["run_id"])
        assert run.info.artifact_uri.startswith("mlflow-artifacts:")
        kept = store.client.download_artifacts(run.info.run_id, "", str(tmp_path / "served"))
        assert strict_json((served / kept / "result.json").read_text()) == result
        assert (served / kept / result["checkpoint"]).exists()
        assert (run.info.status, len(store.children(run))) == ("FINISHED", 2)
        assert len(store.client.get_metric_history(run.info.run_id, "float64/reference_loss")) == 2
