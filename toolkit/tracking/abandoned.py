"""Closes the runs that are still RUNNING although their process is gone, as after SIGKILL."""

import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil
from mlflow import MlflowClient

from ..core.files import scratch_prefix
from ..core.records import RECIPE_TAG, Record
from ..core.result_file import RESULT_FILE
from ..provenance.owner import Owner
from .listing import pages
from .runs import OWNER_TAG, Run
from .store import Store

_NOTE = "KILLED: its process ended without closing it, so `samerun doctor` did."
_WORTH_KEEPING = (RESULT_FILE, "checkpoints/last.safetensors")  # which the store never got


@dataclass
class Running:
    """The ids of samerun's runs that were RUNNING."""

    closed: list[str] = field(default_factory=list)
    alive: list[str] = field(default_factory=list)
    elsewhere: list[str] = field(default_factory=list)  # their process cannot be seen from here
    kept: list[Path] = field(default_factory=list)


def close_abandoned(store: Store) -> Running:
    client, found = store.connect(), Running()
    with store.reporting_failure():
        for run in list(_running(client)):
            owner, run_id = Owner.parse(run.data.tags.get(OWNER_TAG, "")), run.info.run_id
            if owner is None or (is_gone := owner.is_gone()) is None:
                found.elsewhere += [run_id] if RECIPE_TAG in run.data.tags else []
            elif not is_gone:
                found.alive.append(run_id)
            elif client.get_run(run_id).info.status == "RUNNING":  # it may just have ended
                closing = Run(store, client, run_id)
                closing.log(Record(description=[_NOTE]))
                closing.end("KILLED")
                found.closed.append(run_id)
                found.kept += _clear_scratch(owner.pid)
    return found


def _running(client: MlflowClient) -> Iterator[Any]:
    for experiment in pages(client.search_experiments):
        ids, query = [experiment.experiment_id], "attributes.status = 'RUNNING'"
        yield from pages(client.search_runs, experiment_ids=ids, filter_string=query)


def _clear_scratch(pid: int) -> Iterator[Path]:
    """Delete the process's scratch folders, and yield those that hold results instead."""
    if psutil.pid_exists(pid) and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
        return  # the pid is another process's by now, and so may be the folders
    for folder in Path(tempfile.gettempdir()).glob(f"{scratch_prefix(pid)}*"):
        if any((folder / name).exists() for name in _WORTH_KEEPING):
            yield folder
        else:
            shutil.rmtree(folder, ignore_errors=True)
