"""Reads what a run has stored."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..core.errors import InputError, SamerunError
from ..core.files import scratch
from ..core.result_file import RESULT_FILE, SCHEMA_VERSION
from ..provenance.capture import PROVENANCE_FILE, PROVENANCE_VERSION, SOURCE_FILE
from ..provenance.snapshot import read_zip
from .lookup import find_run
from .store import Store, local_folder


@dataclass(frozen=True)
class StoredRun:
    """`provenance` and `source` are empty for a run of a release that recorded none."""

    id: str
    name: str
    experiment: str
    result: dict[str, Any] = field(repr=False)
    provenance: dict[str, Any] = field(repr=False)
    source: dict[str, bytes] = field(repr=False)


def read_run(store: Store, named: str) -> StoredRun:
    """`named` is its id, a start of that, or its name."""
    run_id, client = find_run(store, named), store.connect()
    with store.reporting_failure(), scratch() as folder:
        run = client.get_run(run_id)
        present = {artifact.path for artifact in client.list_artifacts(run_id)}
        if RESULT_FILE not in present:
            parent = run.data.tags.get("mlflow.parentRunId")
            hint = f"Try its parent, {parent}." if parent else f"Its status is {run.info.status}."
            raise InputError(f"Run {run_id} has no {RESULT_FILE}. {hint}")
        names = present & {RESULT_FILE, PROVENANCE_FILE, SOURCE_FILE}
        if not (root := local_folder(run.info.artifact_uri)):
            root = folder
            for name in names:
                client.download_artifacts(run_id, name, str(root))
        files = {name: root / name for name in names}
        return StoredRun(
            run_id,
            run.info.run_name,
            client.get_experiment(run.info.experiment_id).name,
            read_document(files[RESULT_FILE], "schema_version", SCHEMA_VERSION),
            read_document(files.get(PROVENANCE_FILE), "provenance_version", PROVENANCE_VERSION),
            read_zip(files[SOURCE_FILE]) if SOURCE_FILE in files else {},
        )


def unfinished_run(store: Store, tag: str, digest: str) -> str | None:
    """Return the newest run whose tag is this digest, unless it has finished."""
    client = store.connect()
    with store.reporting_failure():
        experiments = [experiment.experiment_id for experiment in client.search_experiments()]
        found = client.search_runs(experiments, f"tags.`{tag}` = '{digest}'", max_results=1)
    return next((run.info.run_id for run in found if run.info.status != "FINISHED"), None)


def fetch_folder(store: Store, run_id: str, name: str, scratch_folder: Path) -> Path:
    """Return where a folder of the run's artifacts can be read. It may not exist."""
    client = store.connect()
    with store.reporting_failure():
        if root := local_folder(client.get_run(run_id).info.artifact_uri):
            return root / name
        if client.list_artifacts(run_id, name):
            client.download_artifacts(run_id, name, str(scratch_folder))
    return scratch_folder / name


def read_document(path: Path | None, version_key: str, newest: int) -> dict[str, Any]:
    if path is None:
        return {}
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        is_newer = content[version_key] > newest
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise SamerunError(f"The run's {path.name} is damaged, or not samerun's.") from error
    if is_newer:
        raise SamerunError(
            f"The run's {path.name} was written by a newer samerun. Upgrade to read it."
        )
    return content
