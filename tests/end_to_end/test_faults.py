"""Each recipe under each fault of its machine. `make test` takes one recipe for each fault."""

import os
import signal
import subprocess
import tempfile
from contextlib import closing, suppress
from sqlite3 import connect
from types import SimpleNamespace
from unittest import mock

import psutil
import pytest
from in_process import samerun
from manual import SMALL, write_files
from support import (
    BIN,
    Stored,
    finish,
    start,
    strict_json,
    survivors,
    with_store,
)

from toolkit.provenance.owner import Owner
from toolkit.tracking.abandoned import close_abandoned
from toolkit.tracking.runs import OWNER_TAG
from toolkit.tracking.store import Store

RECIPES = [
    "compare",
    "bisect",
    "flops",
    "profile-ops",
    "speed",
    "train-crnn",
    "eval-crnn",
    "export-crnn",
    "pointcloud",
    "reproduce",
]
_OWN = {
    "compare": "--model=net.py:build",
    "bisect": "--model=net.py:build --good=HEAD~2",
    "flops": "--model=net.py:build",
    "profile-ops": "--ops=relu",
    "eval-crnn": "--data=labels.txt",
    "export-crnn": "--model=builtin",
    "pointcloud": "--config-file=config.py --model=segmenter.py:build --save-labels=labels.ply",
}


def for_each_recipe(quick):
    marked = [pytest.param(r, marks=[] if r == quick else pytest.mark.thorough) for r in RECIPES]
    return pytest.mark.parametrize("recipe", marked)


def words_of(recipe):
    items = SMALL.get(recipe, "").split()
    return [recipe, *_OWN.get(recipe, "").split(), *(f"--{item}" for item in items), "--threads=1"]


@pytest.fixture
def place(tmp_path, recipe):
    """A folder with a store, the command, and a scratch folder of its own."""
    folder, scratch = tmp_path / "work", tmp_path / "tmp"
    folder.mkdir(), scratch.mkdir()
    write_files(with_store(folder))
    words = words_of(recipe)
    if before := {"eval-crnn": "train-crnn", "reproduce": "flops"}.get(recipe):
        run_id = strict_json(samerun(folder, *words_of(before), "--json").stdout)["run_id"]
        words += [run_id, "--yes"] * (recipe == "reproduce")
    earlier = {run.info.run_id for run in Stored(folder).runs()}
    return SimpleNamespace(
        folder=folder,
        scratch=scratch,
        words=words,
        start=lambda: start(folder, "samerun", *words, TMPDIR=str(scratch)),
        runs=lambda: [run for run in Stored(folder).runs() if run.info.run_id not in earlier],
    )


def at_work(place, process):
    """Wait until a run is open and has a worker, and return all of the command's processes."""
    while process.poll() is None:
        family = psutil.Process(process.pid).children(recursive=True)
        if list(place.scratch.glob("samerun-*/logs")) and family and place.runs():
            return family
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.05)
    raise AssertionError(finish(process).stderr)


def assert_sound(place):
    """The database is whole, every result is too, and only a whole run is FINISHED."""
    with closing(connect(place.folder / "mlflow.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    store = Stored(place.folder)
    for run in (run for run in store.runs() if "samerun.recipe" in run.data.tags):
        if run.info.status == "FINISHED" or store.artifact(run, "result.json").exists():
            assert store.result(run)["status"] == run.info.status
            assert store.artifact(run, "report.html").read_text().endswith("</html>")


def isolated(*options):
    command = ["unshare", *options]
    if subprocess.run([*command, "true"], capture_output=True).returncode:
        pytest.skip("this machine allows no user namespace")
    return command


@for_each_recipe(quick="pointcloud")
def test_sigterm_kills_the_run_and_leaves_nothing(place):
    family = at_work(place, process := place.start())
    process.terminate()
    done = finish(process)
    assert (done.returncode, "Traceback" in done.stderr) == (128 + signal.SIGTERM, False)
    assert not survivors(family) and not list(place.scratch.glob("samerun-*"))
    assert {run.info.status for run in place.runs()} == {"KILLED"}
    assert_sound(place)


@for_each_recipe(quick="profile-ops")
def test_after_sigkill_doctor_closes_the_run_and_clears_its_scratch(place):
    family = at_work(place, process := place.start())
    process.kill()
    finish(process)
    assert not survivors(family)
    run = place.runs()[0].info
    assert run.status == "RUNNING"
    with mock.patch.object(tempfile, "tempdir", str(place.scratch)):
        doctor = samerun(place.folder, "doctor")
    assert f"closed as KILLED, because their process is gone: {run.run_id}" in doctor.stdout
    assert {run.info.status for run in place.runs()} == {"KILLED"}
    assert not list(place.scratch.glob("samerun-*"))
    assert_sound(place)


def test_doctor_leaves_living_runs_and_those_of_other_machines_and_programs(tmp_path):
    client, me = Stored(with_store(tmp_path)).client, Owner.this()
    owners = {
        "alive": me,
        "elsewhere": Owner("other", me.pid, 0),
        "closed": Owner(me.place, me.pid, me.started_s + 100),  # its pid has been used again
    }
    ids = {
        state: [
            client.create_run("0", tags={OWNER_TAG: str(owner), "samerun.recipe": "x"}).info.run_id
        ]
        for state, owner in owners.items()
    }
    foreign = client.create_run("0").info.run_id
    assert vars(close_abandoned(Store.locate(tmp_path))) == {**ids, "kept": []}
    assert client.get_run(foreign).info.status == "RUNNING"


@pytest.mark.parametrize(
    "full",
    [
        "mlruns",
        pytest.param(".", marks=pytest.mark.thorough),
        pytest.param("../tmp", marks=pytest.mark.thorough),
    ],
)
@for_each_recipe(quick="flops")
def test_a_full_disk_fails_the_run_and_damages_nothing(place, full):
    """The folder moves to a disk with 100 KB to spare, and back once the command has ended."""
    script = """
        mkdir -p "$0" ../disk; mount -t tmpfs -o size=$(($(du -sk "$0" | cut -f1) + 100))k x ../disk
        cp -a "$0"/. ../disk; mount --bind ../disk "$0"; cd "$PWD"; "$@"; code=$?
        cd ..; umount -l "work/$0"; cp -a disk/. "work/$0"; exit $code
    """
    command = [*isolated("--map-root-user", "--mount"), "sh", "-c", script, full, BIN / "samerun"]
    environment = {**os.environ, "TMPDIR": str(place.scratch)}
    done = subprocess.run(
        [*command, *place.words], cwd=place.folder, env=environment, capture_output=True, text=True
    )
    assert (done.returncode, "Traceback" in done.stderr) == (3, False), done.stderr
    assert "No space left" in done.stderr or "disk is full" in done.stderr, done.stderr
    assert "FINISHED" not in {run.info.status for run in place.runs()}
    assert_sound(place)
    if full == "mlruns" and place.words[0] not in ("train-crnn", "reproduce"):
        assert samerun(place.folder, "upload").returncode == 0
        assert {run.info.status for run in place.runs()} == {"FINISHED"}


@pytest.mark.parametrize("locked", ["mlruns", pytest.param(".", marks=pytest.mark.thorough)])
@for_each_recipe(quick="speed")
def test_a_read_only_folder_is_named_before_the_work(place, locked):
    (place.folder / "mlruns").mkdir(exist_ok=True)
    # In a namespace of its own, even root is held to a folder's mode.
    command = [*isolated("--user"), BIN / "samerun", *place.words]
    subprocess.run(["chmod", "-R", "a-w", place.folder / locked], check=True)
    done = subprocess.run(command, cwd=place.folder, capture_output=True, text=True)
    subprocess.run(["chmod", "-R", "u+w", place.folder], check=True)
    is_bad_usage = locked == "." and place.words[0] in ("export-crnn", "pointcloud")  # their output
    assert (done.returncode, " s] " in done.stderr) == (2 if is_bad_usage else 3, False), (
        done.stderr
    )
    assert str(place.folder) in done.stderr and "Traceback" not in done.stderr
    assert {run.info.status for run in place.runs()} <= {"FAILED"}
    assert not list(place.folder.glob("samerun-pending"))
    assert_sound(place)


@for_each_recipe(quick=None)  # test_manual.py starts four
def test_two_runs_at_once_both_finish(place):
    ended = list(map(finish, [place.start(), place.start()]))
    assert [done.returncode for done in ended] == [0, 0], ended
    assert {run.info.status for run in place.runs()} == {"FINISHED"}
    assert not list(place.scratch.glob("samerun-*"))
    assert_sound(place)
