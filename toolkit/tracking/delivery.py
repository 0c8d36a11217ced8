"""Writes a finished job into its run, or keeps it on disk until the store is back."""

import json
import os
import shutil
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ..core.errors import InputError, SamerunError
from ..core.job import Status
from ..core.records import Record
from .runs import Run
from .store import Store

PENDING_FOLDER = "samerun-pending"
_PENDING_FILE = "pending.json"
_ARTIFACTS = "artifacts"
_VERSION = 1


class NotDelivered(SamerunError):
    """The store failed at the end of a run, whose results are on disk."""


@dataclass(frozen=True)
class PendingRun:
    """All that a run is still to be told, besides its artifacts."""

    run_id: str
    store: str  # without credentials
    status: Status
    record: Record
    ended_ms: int = field(default_factory=lambda: int(1000 * time.time()))
    pending_version: int = _VERSION


def deliver(run: Run, pending: PendingRun, artifacts: Path, caller: Path) -> None:
    """Send the pending. If that fails, move it under the caller's folder and say how to send it."""
    try:
        _send(run, pending, artifacts)
    except SamerunError as failure:
        with suppress(SamerunError):
            run.end("FAILED")
        raise NotDelivered(f"{failure}\n{_keep(pending, artifacts, caller)}") from failure


def upload(folder: Path, store: Store | None = None) -> Run:
    """Send a kept pending to its store, or to `store` if that has moved, then delete the folder."""
    pending = _read(folder / _PENDING_FILE)
    store = store or Store.named(pending.store)
    if store.is_new:
        raise SamerunError(f"The store {store} of run {pending.run_id} does not exist.")
    with store.reporting_failure():
        run = Run(store, store.connect(), pending.run_id)
    _send(run, pending, folder / _ARTIFACTS)
    shutil.rmtree(folder / _ARTIFACTS)
    (folder / _PENDING_FILE).unlink()
    with suppress(OSError):  # each stays if it holds anything else
        folder.rmdir()
        if folder.parent.name == PENDING_FOLDER:
            folder.parent.rmdir()
    return run


def pending_in(folder: Path) -> list[Path]:
    """Return the kept runs: this folder itself, or those in it or in its samerun-pending."""
    patterns = _PENDING_FILE, f"*/{_PENDING_FILE}", f"{PENDING_FOLDER}/*/{_PENDING_FILE}"
    return sorted({file.parent for pattern in patterns for file in folder.glob(pattern)})


def _send(run: Run, pending: PendingRun, artifacts: Path) -> None:
    """Each part may be sent twice: the time stamps repeat, so the store keeps one."""
    run.log_folder(artifacts)
    run.log(pending.record, pending.ended_ms)
    run.log_children(pending.record.children, pending.status, pending.ended_ms)
    run.end(pending.status, pending.ended_ms)


def _keep(pending: PendingRun, artifacts: Path, caller: Path) -> str:
    for parent in (caller, artifacts.parent):
        folder = parent / PENDING_FOLDER / pending.run_id
        try:
            folder.mkdir(parents=True)
            (folder / _PENDING_FILE).write_text(json.dumps(asdict(pending)))
            try:
                artifacts.rename(folder / _ARTIFACTS)
            except OSError:  # another disk. The original goes only once the copy is whole.
                shutil.copytree(artifacts, folder / _ARTIFACTS)
                shutil.rmtree(artifacts, ignore_errors=True)
        except OSError:
            shutil.rmtree(folder, ignore_errors=True)
            continue
        where = "" if parent == caller else f" {os.fspath(folder)}"
        return f"The results are kept in {folder}. `samerun upload{where}` stores them later."
    return f"What was measured is kept in {artifacts}."


def _read(path: Path) -> PendingRun:
    def record(content: dict[str, Any]) -> Record:
        children = {name: record(child) for name, child in content["children"].items()}
        return Record(**{**content, "children": children})

    try:
        content = json.loads(path.read_bytes())
        if content["pending_version"] > _VERSION:
            raise InputError(f"{path} was written by a newer samerun. Upload it with that.")
        return PendingRun(**{**content, "record": record(content["record"])})
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error!r}). Its artifacts are beside it.") from error
