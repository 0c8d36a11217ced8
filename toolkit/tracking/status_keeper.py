"""Keeps a run's status true under `mlflow run`.

After any exit code but 0, MLflow 3.18 marks the run FAILED even if it has already ended:
`_maybe_set_run_terminated` looks for the status's name in a set of numbers. So a small process
outlives the command by a moment, and puts KILLED or FINISHED back.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

from ..core.job import Status
from ..provenance.sources import own_folder
from .store import Store

_PATIENCE_S = 30
_POLL_S = 0.02


def keep_status(store: Store, run_id: str, status: Status, launcher_pid: int) -> None:
    """Start the keeper, and return once it is watching."""
    keeper = subprocess.Popen(
        [sys.executable, "-m", __name__, run_id, status, str(launcher_pid)],
        env={**os.environ, "MLFLOW_TRACKING_URI": store.uri},
        cwd=own_folder(),  # so that -m finds no other package of that name
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        start_new_session=True,
    )
    assert keeper.stdout is not None
    keeper.stdout.readline()


def _watch(run_id: str, status: str, launcher_pid: int) -> None:
    client = Store.locate(Path.cwd()).connect()
    ended_ms = client.get_run(run_id).info.end_time
    print("watching", flush=True)
    deadline, may_change = time.monotonic() + _PATIENCE_S, True
    while may_change:
        time.sleep(_POLL_S)
        may_change = psutil.pid_exists(launcher_pid) and time.monotonic() < deadline
        if client.get_run(run_id).info.status != status:
            client.set_terminated(run_id, status, ended_ms)
            return


if __name__ == "__main__":
    _watch(sys.argv[1], sys.argv[2], int(sys.argv[3]))
