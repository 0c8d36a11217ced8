"""However a run ends, its status is true, its measurements are kept, and no process is left."""

import os
import signal

import psutil
import pytest
from in_process import samerun
from support import (
    ROOT,
    Stored,
    finish,
    flags,
    parameters,
    read_until,
    start,
    survivors,
    tiny_options,
    with_store,
)

from toolkit.core.interrupts import Interrupted, interruptible, shielded

LONG = tiny_options(time_budget=3000, reference="oneflow")  # which starts sooner than PyTorch


@pytest.mark.parametrize(
    ("program", "stop", "signum"),
    [
        ("samerun", os.killpg, signal.SIGINT),  # a terminal sends Ctrl-C to the whole group
        pytest.param("samerun", os.kill, signal.SIGTERM, marks=pytest.mark.thorough),
        pytest.param("mlflow", os.killpg, signal.SIGINT, marks=pytest.mark.thorough),
        pytest.param("mlflow", os.kill, signal.SIGTERM, marks=pytest.mark.thorough),
    ],
)
def test_a_stopped_run_is_killed_and_keeps_what_it_measured(tmp_path, program, stop, signum):
    arguments = ["compare", *flags(LONG)]
    if program == "mlflow":
        arguments = ["run", ROOT, "-e", "compare", "--env-manager", "local", *parameters(LONG)]
    process = start(with_store(tmp_path), program, *arguments)
    read_until(process.stderr, "Timing round 1")
    family = psutil.Process(process.pid).children(recursive=True)
    stop(process.pid, signum)
    done = finish(process)
    assert len(family) >= 2
    assert not survivors(family)
    assert program == "mlflow" or done.returncode == 128 + signum
    assert "Traceback" not in done.stderr
    store = Stored(tmp_path)
    assert [run.info.status for run in store.runs()] == ["KILLED"] * 3
    result = store.result(store.parents()[0])
    assert (result["status"], result["parity"]["verdict"]) == ("KILLED", "match")
    assert result["speed"]["samples"]


def test_a_worker_that_aborts_fails_the_run_and_leaves_its_log(tmp_path):
    done = samerun(with_store(tmp_path), "compare", *flags(tiny_options("aborts_in_float32")))
    assert done.returncode == 3
    assert "The candidate worker (oneflow) died" in done.stderr
    assert "Traceback" not in done.stderr
    store = Stored(tmp_path)
    (run,) = store.parents()
    assert run.info.status == "FAILED"
    assert "last words" in store.artifact(run, "logs/candidate.log").read_text()
    assert "float64/reference_loss" in run.data.metrics
    assert "did not finish" in store.artifact(run, "report.html").read_text()


def test_a_damaged_store_is_named_and_left_as_it_is(tmp_path):
    (tmp_path / "mlflow.db").write_text("my notes")
    done = samerun(tmp_path, "compare")
    assert done.returncode == 3
    assert done.stderr.startswith(f"Error: The MLflow store {tmp_path / 'mlflow.db'} cannot be")
    assert (tmp_path / "mlflow.db").read_text() == "my notes"


def test_a_signal_waits_for_a_shielded_block_and_a_second_is_ignored():
    reached = []
    with interruptible():
        with pytest.raises(Interrupted, match="SIGINT"), shielded():  # noqa: PT012
            signal.raise_signal(signal.SIGINT)
            reached.append("end of block")
        signal.raise_signal(signal.SIGTERM)
    assert reached == ["end of block"]
