"""`samerun ui` and `samerun doctor`, and a run that is logged through a real server."""

import psutil
from support import (
    Stored,
    finish,
    flags,
    free_port,
    read_until,
    samerun,
    start,
    strict_json,
    survivors,
    tiny_options,
)

from toolkit.tracking.store import Store


def test_the_server_binds_loopback_takes_a_run_and_ends_with_the_command(tmp_path, monkeypatch):
    served, client = tmp_path / "served", tmp_path / "client"
    served.mkdir(), client.mkdir()
    monkeypatch.chdir(served)
    Store.locate(served).create_if_new()
    port = free_port()
    ui = start(served, "samerun", "ui", "--port", port)
    try:
        link = read_until(ui.stdout, "Open")
        family = psutil.Process(ui.pid).children(recursive=True)
        listening = {c.laddr for p in family for c in p.net_connections() if c.status == "LISTEN"}
        arguments = ["compare", *flags(tiny_options(steps=1)), "--json", "--experiment", "team"]
        done = samerun(client, *arguments, MLFLOW_TRACKING_URI=f"http://127.0.0.1:{port}")
        busy = samerun(served, "ui", "--port", port)
    finally:
        ui.terminate()
        finish(ui)
    assert link.endswith(f":{port}/#/experiments/0/runs?workflowType=machine_learning\n")
    assert listening == {("127.0.0.1", port)}
    assert not survivors(family)
    assert (busy.returncode, "Give another --port" in busy.stderr) == (2, True)
    assert done.returncode == 0, done.stderr
    (run,) = Stored(served).parents()
    assert (run.info.run_id, run.info.status) == (strict_json(done.stdout)["run_id"], "FINISHED")
    assert not list(client.iterdir())


def test_ui_without_a_store_says_so(tmp_path):
    done = samerun(tmp_path, "ui")
    assert (done.returncode, "There is no store" in done.stderr) == (2, True)


def test_a_stores_password_is_never_shown():
    store = Store("https://ann:secret@example.invalid/mlflow", None)
    assert store.link("7", "a").startswith("https://example.invalid/mlflow/#/experiments/7/runs/a?")


def test_doctor_starts_both_frameworks_and_creates_nothing(tmp_path):
    done = samerun(tmp_path, "doctor", "--build", "--check")
    rows = {line.split()[1]: line for line in done.stdout.splitlines() if line[0] != " "}
    assert done.returncode == 0, done.stdout
    assert rows["oneflow"].split()[:5] == ["ok", "oneflow", "0.9.0", "with", "flowvision"]
    assert (rows["torch"].split()[0], rows["store"].split()[0]) == ("ok", "absent")
    assert not list(tmp_path.iterdir())
