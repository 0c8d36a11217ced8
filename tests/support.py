"""Helpers that several test files use."""

import base64
import json
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import sysconfig
import venv
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path

import psutil
import pytest
import requests

from toolkit.backends.proxy import WorkerSpec
from toolkit.backends.registry import BACKENDS
from toolkit.core.files import scratch
from toolkit.parity.zoo import ModelSource
from toolkit.tracking.store import Store

ROOT = Path(__file__).resolve().parent.parent
TINY = ROOT / "tests" / "models" / "tiny.py"
BIN = Path(sys.executable).parent
SHAPE = (3, 8, 8)
PTV3 = ROOT / "tests" / "golden" / "ptv3"
_LOOPBACK_UP = """
import fcntl, os, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 0x41))  # set flags: up, running
os.execv(sys.argv[1], sys.argv[1:])
"""


def tiny(function):
    return ModelSource(function, TINY)


def own(function):
    return ModelSource(function, TINY.with_name("own.py"))


def spec(backend, role="candidate", timeout_s=120):
    return WorkerSpec(role, BACKENDS[backend], 1, timeout_s)


def released_keys(name):
    """Return the keys of a released format, of which none may ever go."""
    return set((ROOT / "tests" / "released" / "keys" / f"{name}-v1.txt").read_text().split())


def outside_data(name):
    """Return a folder of other people's files, which are not in the repository."""
    if not (folder := os.environ.get("SAMERUN_TEST_DATA")):
        pytest.skip("SAMERUN_TEST_DATA is not set")
    return Path(folder, name)


def ptv3_model(name="tiny", **changes):
    """Return a golden config's `model`, with changes to its backbone."""
    model = json.loads((PTV3 / f"{name}_config.json").read_text())
    return model | {"backbone": model["backbone"] | changes}


def tiny_options(candidate="clean", **others):
    """Options of a quick comparison, by their names in MLproject."""
    models = {"model": f"{TINY}:clean", "candidate_model": f"{TINY}:{candidate}"}
    return {**models, "input_shape": "3,8,8", "steps": 2, "time_budget": 0, "threads": 1, **others}


def flags(options):
    return [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]


def parameters(options):
    return [f"-P{name}={value}" for name, value in options.items()]


@cache
def _empty_store():
    with scratch() as folder:
        Store.locate(folder).create_if_new()
        return (folder / "mlflow.db").read_bytes()


def with_store(folder):
    """Give the folder an empty store, without the seconds that MLflow's migrations take."""
    (folder / "mlflow.db").write_bytes(_empty_store())
    with closing(sqlite3.connect(folder / "mlflow.db")) as database, database:
        database.execute("UPDATE experiments SET artifact_location = ?", [f"{folder}/mlruns/0"])
    return folder


def start(folder, program, *arguments, **variables):
    """Start `samerun` or `mlflow` as a user would, in a process group of its own."""
    environment = {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", **variables}
    return subprocess.Popen(
        [BIN / program, *map(str, arguments)],
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def finish(process):
    try:
        out, err = process.communicate(timeout=600)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def spawned(folder, *arguments, **variables):
    return finish(start(folder, "samerun", *arguments, **variables))


def on_loopback_only(folder, program, *arguments):
    """Run what listens on every interface, as OneFlow's DDP and torchrun do, without a network."""
    isolated = ["unshare", "--map-root-user", "--net", sys.executable, "-c", _LOOPBACK_UP]
    if subprocess.run([*isolated, "/bin/true"], capture_output=True).returncode:
        pytest.skip("this machine allows no network namespace")
    command = [*isolated, BIN / program, *map(str, arguments)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)


def git(folder, *commands):
    for command in commands:
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        subprocess.run(
            ["git", *identity, *command.split()], cwd=folder, check=True, capture_output=True
        )


def patched_python(folder, code):
    """Return an environment that borrows our packages, and runs `code` as its Python starts."""
    venv.create(folder, symlinks=True)
    packages = next(folder.glob("lib/*/site-packages"))
    (packages / "borrowed.pth").write_text(f"{sysconfig.get_path('purelib')}\nimport patches\n")
    (packages / "patches.py").write_text(code)
    return folder


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def served_champion(project, scratch):
    """Serve a project's CRNN where samerun is not installed. Yield a function that posts images."""
    python, port = patched_python(scratch / "env", "") / "bin" / "python", free_port()
    assert subprocess.run([python, "-c", "import toolkit"], cwd=scratch, stderr=-1).returncode
    (python.parent / "uvicorn").write_text(f'#!/bin/sh\nexec "{python}" -m uvicorn "$@"\n')
    (python.parent / "uvicorn").chmod(0o755)

    def post(*contents, key="dataframe_records"):
        texts = [base64.b64encode(content).decode() for content in contents]
        rows = texts if key == "inputs" else [{"image": text} for text in texts]
        return requests.post(f"http://127.0.0.1:{port}/invocations", json={key: rows}, timeout=60)

    command = "-m mlflow models serve -m models:/crnn@champion --env-manager local --host 127.0.0.1"
    variables = {
        "PATH": f"{python.parent}:/usr/bin:/bin",
        "MLFLOW_TRACKING_URI": f"sqlite:///{project}/mlflow.db",
    }
    server = start(scratch, python, *command.split(), "--port", port, **variables)
    try:
        read_until(server.stderr, "Uvicorn running")
        yield post
    finally:
        os.killpg(server.pid, signal.SIGTERM)
        finish(server)


def read_until(stream, text):
    seen = []
    for line in stream:
        seen.append(line)
        if text in line:
            return line
    raise AssertionError(f"{text!r} never came:\n{''.join(seen)}")


def survivors(processes):
    """Return those that have not ended within some seconds. A zombie has ended."""

    def lives(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    for _ in range(300):
        processes = list(filter(lives, processes))
        psutil.wait_procs(processes, timeout=0.1)
    return processes


def strict_json(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)


def key_paths(value, prefix=""):
    """Return the dotted path of every leaf, with [] for the items of a list."""
    if isinstance(value, dict):
        return {path for key, item in value.items() for path in key_paths(item, f"{prefix}.{key}")}
    if isinstance(value, list):
        return {path for item in value for path in key_paths(item, f"{prefix}[]")}
    return {prefix.lstrip(".")}


class Stored:
    """The runs in a folder's store."""

    def __init__(self, folder):
        self.client = Store.locate(folder).connect()

    def runs(self):
        experiments = [experiment.experiment_id for experiment in self.client.search_experiments()]
        return self.client.search_runs(experiments, order_by=["start_time"])

    def parents(self):
        return [run for run in self.runs() if "mlflow.parentRunId" not in run.data.tags]

    def children(self, parent):
        """Return the reference's run, then the candidate's."""
        runs = [
            r for r in self.runs() if r.data.tags.get("mlflow.parentRunId") == parent.info.run_id
        ]
        return sorted(runs, key=lambda run: run.data.params["side"], reverse=True)

    def artifact(self, run, name):
        return Path(run.info.artifact_uri.removeprefix("file://")) / name

    def result(self, run):
        return strict_json(self.artifact(run, "result.json").read_text())
