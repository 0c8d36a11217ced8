"""What each release promised and stored, against today's code. pin.py makes a release's folder."""

import json
import re
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pin
import pytest
from in_process import samerun
from safetensors import safe_open
from support import Stored, key_paths, served_champion, strict_json

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/facts.json"))


@pytest.fixture(scope="module", params=RELEASES, ids=lambda path: path.name)
def release(request, tmp_path_factory):
    """The release's project, as if its user had moved it and told MLflow so."""
    folder = tmp_path_factory.mktemp("released")
    facts = json.loads((request.param / "facts.json").read_text())
    with tarfile.open(request.param / "stored.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    with closing(sqlite3.connect(folder / "mlflow.db")) as database, database:
        for table, column in {
            "experiments": "artifact_location",
            "runs": "artifact_uri",
            "logged_models": "artifact_location",
            "model_versions": "storage_location",
        }.items():
            change = f"UPDATE {table} SET {column} = replace({column}, ?, ?)"
            database.execute(change, [facts["folder"], str(folder)])
    store = Stored(folder)
    runs = {name: store.client.get_run(run_id) for name, run_id in facts["runs"].items()}
    return SimpleNamespace(pins=request.param, folder=folder, facts=facts, store=store, runs=runs)


def answer(release, *arguments, **more):
    done = samerun(release.folder, *arguments, "--json", **more)
    assert done.returncode in (0, 1) and done.stdout, done.stderr
    return strict_json(done.stdout)


def rerun(release, name, *flags, **more):
    found = answer(release, "reproduce", release.runs[name].info.run_id, "--yes", *flags, **more)
    assert found["verdict"], found["error"]
    return found, release.store.client.get_run(found["after_run_id"])


def stored_names(store, run):
    """Return every key and file that the run has stored, and the keys of the runs under it."""
    folder = store.artifact(run, "")
    provenance = strict_json((folder / "provenance.json").read_text())
    of_this_machine = re.compile(r"(.*\.)?packages\.|variables|source\.(git|left_out|masked)")
    below = [r for r in store.runs() if r.data.tags.get("mlflow.parentRunId") == run.info.run_id]
    keys = (key for r in (run, *below) for key in (*r.data.params, *r.data.tags, *r.data.metrics))
    return {
        *(f"result.json: {key}" for key in key_paths(store.result(run))),
        *(f"provenance.json: {k}" for k in key_paths(provenance) if not of_this_machine.match(k)),
        *(f"MLflow: {key}" for key in keys if not key.startswith(("mlflow.source", "git."))),
        *(str(path.relative_to(folder)) for path in folder.rglob("*") if "logs" not in path.parts),
    }


def lost_names(store, before, after):
    return sorted(stored_names(store, before) - stored_names(store, after))


def test_every_flag_entry_point_and_public_name_is_still_there(release):
    promised = (release.pins / "interface.txt").read_text().splitlines()
    assert len(promised) > 500 and not set(promised) - set(pin.interface())


@pytest.mark.parametrize("name", pin.RUNS)
def test_todays_code_repeats_a_stored_run_under_all_of_its_keys(release, name):
    (found, after), before = rerun(release, name, "--current-code"), release.runs[name]
    if name != "train-crnn":
        assert lost_names(release.store, before, after) == []
        # Another processor may round otherwise. The thorough test below is exact.
        assert found["verdict"] in ("identical", "close"), found["differences"][:3]
    else:  # a training magnifies that. A rerun registers nothing, so the resume checks the keys.
        ours, theirs = map(release.store.result, (before, after))
        assert ours["start_sha256"] == theirs["start_sha256"]
        assert ours["epochs"][0]["loss"] == pytest.approx(theirs["epochs"][0]["loss"], rel=0.05)


@pytest.mark.thorough
@pytest.mark.parametrize("name", pin.RUNS)
def test_on_one_machine_todays_code_gives_the_releases_digests(release, name):
    ids = [
        rerun(release, name, *flags, spawn=["rerun"])[1].info.run_id
        for flags in ([], ["--current-code"])
    ]
    assert answer(release, "diff", *ids)["verdict"] == "identical"


def test_a_stored_snapshot_runs_with_its_own_code(release):
    found, _ = rerun(release, "flops", spawn=["rerun"])
    assert found["verdict"] == "identical"
    assert not [item for item in found["differences"] if item["kind"] == "code"]


def test_a_stored_reproduction_can_be_diffed(release):
    run_id = release.runs["reproduce"].info.run_id
    assert answer(release, "diff", run_id, run_id)["verdict"] == "identical"


def test_a_pending_run_is_uploaded_whole(release):
    run_id = release.runs["pending"].info.run_id
    waiting = release.folder / "samerun-pending" / run_id
    pending = json.loads((waiting / "pending.json").read_text())
    metrics = pending["record"]["metrics"]
    uri = f"sqlite:///{release.folder}/mlflow.db"
    assert samerun(release.folder, "upload", MLFLOW_TRACKING_URI=uri).returncode == 0
    run = release.store.client.get_run(run_id)
    assert (run.info.status, set(run.data.metrics)) == ("FINISHED", {key for key, *_ in metrics})
    assert run.info.end_time == pending["ended_ms"]  # not the time of the upload
    assert release.store.result(run)["parity"]["verdict"] == "match"
    assert len(release.store.children(run)) == 2 and not waiting.exists()


def test_a_comparisons_checkpoint_serves_as_weights(release):
    before = release.store.result(run := release.runs["compare-torch"])
    path = release.store.artifact(run, before["checkpoint"])
    found = answer(release, *pin.RUNS["compare-torch"].split(), f"--weights={path}")
    assert (found["start_sha256"], found["parity"]["verdict"]) == (before["start_sha256"], "match")
    again = release.store.artifact(
        release.store.client.get_run(found["run_id"]), found["checkpoint"]
    )
    assert header_keys(path) <= header_keys(again)


def test_a_speed_run_serves_as_a_baseline(release):
    baseline = f"--baseline={release.runs['speed'].info.run_id}"
    assert answer(release, *pin.RUNS["speed"].split(), baseline)["rows"][0]["against_baseline"]


def test_the_registered_crnn_reads_and_is_served(release, tmp_path):
    (expected,) = release.facts["ocr"]
    expected = pytest.approx([expected["text"], expected["confidence"]], abs=1e-4)
    (found,) = answer(release, "ocr", "line.png")
    assert [found["text"], found["confidence"]] == expected
    with served_champion(release.folder, tmp_path) as post:
        (found,) = post((release.folder / "line.png").read_bytes()).json()["predictions"]
    assert [found["text"], found["confidence"]] == expected


def test_a_training_resumes_and_its_sequel_is_stored_alike(release):
    before = release.runs["train-crnn"]
    found = answer(release, "train-crnn", f"--resume={before.info.run_id}", "--epochs=3")
    losses = [epoch["loss"] for epoch in found["epochs"]]
    assert losses == pytest.approx(release.facts["resumed"]["losses"], rel=0.01)
    assert found["registration"]["holder_version"] == "1"
    after = release.store.client.get_run(found["run_id"])
    assert lost_names(release.store, before, after) == []
    old, new = (release.store.artifact(r, "checkpoints/last.safetensors") for r in (before, after))
    assert header_keys(old) <= header_keys(new)
    old, new = (
        next(
            release.folder.glob(
                f"mlruns/*/models/{run.outputs.model_outputs[0].model_id}/artifacts"
            )
        )
        for run in (before, after)
    )
    for name in ("artifacts/weights.safetensors", "code/samerun_crnn/reader.py"):
        assert (old / name).exists() and (new / name).exists()


def header_keys(path):
    """Return a checkpoint's tensors, its metadata, and the keys of the JSON in that."""
    with safe_open(path, "np") as file:
        header = {k: json.loads(v) if v.startswith("{") else v for k, v in file.metadata().items()}
        return {*file.keys(), *key_paths(header)}
