"""Finishes what samerun began, if it is killed: puts the user's files back, and stores the steps.

A shell in a session of its own waits on a pipe, and starts this only if that breaks.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ... import __version__
from ...core.files import scratch_prefix
from ...core.job import Outcome
from ...core.records import FINDING_TAG
from ...core.result_file import RESULT_FILE, as_json_text, result_json
from ...provenance.sources import own_folder
from ...tracking.runs import Run
from ...tracking.store import Store
from . import shelter
from .config import RECIPE, ScriptConfig
from .curves import Curves
from .lab import MIRROR, RUN_PREFIX
from .record import script_record, script_result
from .recording import FOLDER, Facts
from .watch import Watch

FIRST = "first"  # the folder of the recorded run's `Watch`
_RUN_FILE = "run.json"
_SETTLE_S = 1.0  # for the script's other processes to end
_NOTE = "samerun itself was killed, and with it the script."


@contextmanager
def keeper(folder: Path, store: Store) -> Iterator[None]:
    command = [sys.executable, "-m", __name__, str(folder), str(os.getpid())]
    with subprocess.Popen(
        ["/bin/sh", "-c", 'read _ || exec "$@"', "sh", *command],
        env={**os.environ, "MLFLOW_TRACKING_URI": store.uri},
        cwd=own_folder(),  # so that -m finds no other package of that name
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as process:
        try:
            yield
        finally:
            process.communicate(b"\n")


def entrust(folder: Path, run_id: str, config: ScriptConfig, facts: Facts) -> None:
    """Leave the keeper all that it needs to close the run."""
    (folder / _RUN_FILE).write_text(as_json_text({"id": run_id, "config": config, "facts": facts}))


def _close_run(folder: Path) -> None:
    told, store = json.loads((folder / _RUN_FILE).read_bytes()), Store.locate(Path.cwd())
    run, watch, artifacts = (
        Run(store, store.connect(), told["id"]),
        Watch(folder / FIRST),
        folder / "artifacts",
    )
    if run.has_artifact(RESULT_FILE):
        return
    facts = Facts(**told["facts"])
    if facts.returncode is None:
        facts = replace(facts, returncode=-signal.SIGKILL, seconds=time.time() - facts.started)
    recording = watch.recording(facts)
    result = script_result(recording)
    recording.store(artifacts / FOLDER)
    outcome = Outcome(RECIPE, run.id, "KILLED", _NOTE, __version__)
    (artifacts / RESULT_FILE).write_text(result_json(outcome, {"config": told["config"]}, result))
    Curves(run, watch.steps).send()
    record = script_record(result)
    record.description = [f"KILLED: {_NOTE}"]
    record.tags[FINDING_TAG] = record.description[0]
    run.log_folder(artifacts)
    run.log(record)
    run.end("KILLED")


def _rescue(folder: Path, pid: int) -> None:
    time.sleep(_SETTLE_S)
    for extra in sorted(folder.glob(f"{RUN_PREFIX}*")):
        shelter.undo(Watch(extra), str(folder / MIRROR))
    shelter.bring_back(folder)
    if (folder / _RUN_FILE).exists():
        _close_run(folder)
    for scratch in Path(tempfile.gettempdir()).glob(f"{scratch_prefix(pid)}*"):
        shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    _rescue(Path(sys.argv[1]), int(sys.argv[2]))
