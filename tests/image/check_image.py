"""The real Dockerfile, built and run. `make image-test` runs this: it needs a Docker engine."""

import os
import shutil

import docker
import pytest
from support import ROOT, TINY, Stored, flags, spawned, start, strict_json

TAG = "--tag=samerun:test"


def build():
    """Return the image's id and the build's log."""
    given = {"base": os.environ.get("BASE"), "network": os.environ.get("NETWORK")}
    process = start(
        ROOT, "samerun", "image", "build", TAG, *flags({k: v for k, v in given.items() if v})
    )
    out, log = process.communicate()
    assert process.returncode == 0, log
    return out.strip(), log


@pytest.fixture(scope="module")
def image():
    return build()[0]


def test_compare_runs_with_oneflow_and_no_network_and_reproduces(image, tmp_path):
    work, models = tmp_path / "my work", tmp_path / "models"
    work.mkdir(), models.mkdir()
    shutil.copy(TINY, models)
    (models / "net.py").write_text(
        "import socket\nfrom tiny import clean\n"
        "assert [name for _, name in socket.if_nameindex()] == ['lo']\n"
    )
    options = {"model": "../models/net.py:clean", "input_shape": "3,8,8", "time_budget": 1}
    done = spawned(work, "image", "run", TAG, "compare", *flags(options), "-P", "steps=2", "--json")
    assert done.returncode == 0, done.stderr
    result, store = strict_json(done.stdout), Stored(work)
    assert (result["parity"]["verdict"], result["sides"]["candidate"]["version"]) == (
        "match",
        "0.9.0",
    )
    (run,) = store.parents()
    assert (run.data.tags["samerun.image"], len(store.children(run))) == (image, 2)
    for name in ("report.html", "provenance.json", "source.zip", result["checkpoint"]):
        assert store.artifact(run, name).stat().st_size
    assert {path.stat().st_uid for path in work.rglob("*")} == {os.getuid()}

    shutil.rmtree(models)
    again = spawned(work, "reproduce", result["run_id"], "--in-image", "--json")
    assert again.returncode == 0, again.stderr
    found = strict_json(again.stdout)
    assert found["verdict"] == "identical"
    assert {difference["kind"] for difference in found["differences"]} <= {"time"}


def test_a_uid_without_a_name_can_use_both_environments(image):
    command = "sh -c 'cd /tmp && samerun doctor --check'"
    output = docker.from_env().containers.run(
        image, command, user="54321:54321", network_mode="none", remove=True
    )
    assert b"ok      oneflow" in output


def test_a_code_change_rebuilds_no_dependency(image):
    added = ROOT / "toolkit" / "added_by_a_test.py"
    added.touch()
    try:
        changed, log = build()
    finally:
        added.unlink()
    before_the_code = log.partition("COPY . ")[0]
    assert changed != image and "Running in" not in before_the_code
