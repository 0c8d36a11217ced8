"""The life cycle of a run, whether `mlflow run` made it or we do."""

import math
import os
import re
import shlex
import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Experiment, Metric, Param, RunTag
from mlflow.exceptions import MlflowException
from mlflow.utils import name_utils

from .. import __version__
from ..core.errors import InputError, SamerunError
from ..core.files import can_write_in, replacing
from ..core.job import Status
from ..core.records import RECIPE_TAG, Record
from ..core.result_file import RESULT_FILE
from ..provenance.machine import user_name
from ..provenance.owner import Owner
from .store import Store, local_folder
from .ui_layout import lay_out

OWNER_TAG = "samerun.process"


class Run:
    """An open run. Every write is synchronous, so that a failed one is noticed."""

    def __init__(self, store: Store, client: MlflowClient, run_id: str) -> None:
        self.store = store
        self.id = run_id
        self._client = client
        run = client.get_run(run_id)
        self.name: str = run.info.run_name
        self.experiment_id: str = run.info.experiment_id
        self.artifact_uri: str = run.info.artifact_uri
        self._started_ms: int = run.info.start_time
        self._params: dict[str, str] = dict(run.data.params)

    def experiment_name(self) -> str:
        with self.store.reporting_failure():
            return str(self._client.get_experiment(self.experiment_id).name)

    def has_artifact(self, name: str) -> bool:
        with self.store.reporting_failure(self.artifact_uri):
            return any(artifact.path == name for artifact in self._client.list_artifacts(self.id))

    def log_options(self, options: Mapping[str, str]) -> None:
        """Log options as `mlflow run` does, shell-quoted, so that both kinds of run line up.

        A parameter cannot change. Where `mlflow run` has logged a default that --config then
        replaced, the value that counts goes under `resolved.`.
        """
        params = {}
        for name, text in options.items():
            quoted = shlex.quote(text)
            params[name if self._params.get(name, quoted) == quoted else f"resolved.{name}"] = (
                quoted
            )
        self.log(Record(params=params))

    def log(self, record: Record, at_ms: int | None = None) -> None:
        """Write a record, less its children, in as few requests as the store allows."""
        now_ms = at_ms or int(1000 * time.time())
        # The store would turn an infinity into 1.8e308.
        metrics = [
            Metric(k, v if math.isfinite(v) else math.nan, now_ms, s) for k, v, s in record.metrics
        ]
        params = {key: value for key, value in record.params.items() if key not in self._params}
        tags = dict(record.tags)
        if record.description:
            tags["mlflow.note.content"] = _as_markdown(record.description)
        with self.store.reporting_failure():
            self._client.log_batch(
                self.id,
                metrics,
                [Param(key, value) for key, value in params.items()],
                [RunTag(key, value) for key, value in tags.items()],
                synchronous=True,
            )
        self._params |= params

    def log_children(self, children: Mapping[str, Record], status: Status, at_ms: int) -> None:
        """Write each child, into the run that an attempt before may have started for it."""
        if not children:
            return
        with self.store.reporting_failure():
            query = f"tags.`mlflow.parentRunId` = '{self.id}'"
            found = self._client.search_runs([self.experiment_id], query)
            begun = {
                run.info.run_name: Run(self.store, self._client, run.info.run_id) for run in found
            }
        for name, record in children.items():
            child = begun.get(name) or self._child(name, self._started_ms, {})
            child.log(record, at_ms)
            child.end(status, at_ms)

    def open_child(self, recipe: str, name: str) -> "Run":
        """Start a run of a recipe under this one."""
        return self._child(name, None, _recipe_tags(recipe))

    def _child(self, name: str, started_ms: int | None, tags: Mapping[str, str]) -> "Run":
        tags = {**tags, **_user_tag(), **_owner_tag(), "mlflow.parentRunId": self.id}
        with self.store.reporting_failure():
            created = self._client.create_run(self.experiment_id, started_ms, tags, name)
            return Run(self.store, self._client, created.info.run_id)

    def log_folder(self, folder: Path) -> None:
        """Each file is stored whole or not at all, and result.json last."""
        with self.store.reporting_failure(self.artifact_uri):
            if not (root := local_folder(self.artifact_uri)):
                self._client.log_artifacts(self.id, str(folder))
                return
            files = (path for path in folder.rglob("*") if path.is_file())
            for path in sorted(files, key=lambda path: path.name == RESULT_FILE):
                _copy_whole(path, root / path.relative_to(folder))

    def check_artifacts(self, name: str, placeholder: str) -> None:
        """Find out before the work, and not after it, that its results could not be kept.

        Only an upload proves that of a service. `name` is an artifact that the results replace.
        """
        try:
            if not (root := local_folder(self.artifact_uri)):
                with self.store.reporting_failure(self.artifact_uri):
                    self._client.log_text(self.id, placeholder, name)
            elif not can_write_in(root):
                raise SamerunError(
                    f"The run's artifacts belong in {root}, which cannot be written. Make it "
                    "writable, or set MLFLOW_TRACKING_URI to a store in a folder that is."
                )
        except SamerunError:
            self.fail_if_running()
            raise

    def replace_file(self, path: Path, folder: str) -> None:
        """Store a file over its last version, which stays whole if this process dies meanwhile."""
        with self.store.reporting_failure(self.artifact_uri):
            if root := local_folder(self.artifact_uri):
                _copy_whole(path, root / folder / path.name)
            else:  # servers and object stores take an upload whole or not at all
                self._client.log_artifact(self.id, str(path), folder)

    def end(self, status: Status, at_ms: int | None = None) -> None:
        with self.store.reporting_failure():
            self._client.set_terminated(self.id, status, at_ms)

    def fail_if_running(self) -> None:
        """End a run that another process was to end, if the store can be reached."""
        with suppress(SamerunError), self.store.reporting_failure():
            if self._client.get_run(self.id).info.status == "RUNNING":
                self.end("FAILED")


def _copy_whole(source: Path, target: Path) -> None:
    with replacing(target) as partial:
        shutil.copyfile(source, partial)


def open_run(
    store: Store,
    recipe: str,
    experiment: str | None,
    name: str | None,
    default_name: str,
    default_experiment: str | None = None,
) -> Run:
    """Take over the run that MLFLOW_RUN_ID names, or start one."""
    client = store.connect()
    tags = _recipe_tags(recipe) | _owner_tag()
    with store.reporting_failure():
        if run_id := os.environ.get("MLFLOW_RUN_ID"):
            run = Run(store, client, run_id)
            home = client.get_experiment(run.experiment_id)
            if experiment not in (None, home.name):
                raise InputError(
                    f"`mlflow run` has already put this run in the experiment {home.name!r}. "
                    f"Use `mlflow run --experiment-name {shlex.quote(str(experiment))}`."
                )
            if name or _is_generated(run.name):
                tags["mlflow.runName"] = name or default_name
        else:
            home = find_experiment(client, experiment or default_experiment)
            origin = {**tags, **_user_tag(), "mlflow.source.name": f"samerun {recipe}"}
            created = client.create_run(home.experiment_id, None, origin, name or default_name)
            run = Run(store, client, created.info.run_id)
        lay_out(client, home)
    run.log(Record(tags=tags))
    return run


def find_experiment(client: MlflowClient, name: str | None) -> Experiment:
    """Return the experiment of that name, made if it is new, or else the default one."""
    name = name or os.environ.get("MLFLOW_EXPERIMENT_NAME")
    if not name:
        found = _default_experiment(client)
    elif (named := client.get_experiment_by_name(name)) is not None:
        found = named
    else:
        try:
            found = client.get_experiment(client.create_experiment(name))
        except MlflowException:
            if (named := client.get_experiment_by_name(name)) is None:  # else another run won
                raise
            found = named
    if found.lifecycle_stage != "active":
        raise InputError(
            f"The experiment {found.name!r} has been deleted. Give another with --experiment, or "
            f"run `mlflow experiments restore --experiment-id {found.experiment_id}`."
        )
    return found


def _default_experiment(client: MlflowClient) -> Experiment:
    """Databricks has none, and nor has a workspace of an MLflow server but its first."""
    given = os.environ.get("MLFLOW_EXPERIMENT_ID")
    try:
        return client.get_experiment(given or "0")
    except MlflowException as error:
        if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
            raise
        lacks = f"experiment {given}, which MLFLOW_EXPERIMENT_ID names" if given else "default one"
        raise InputError(
            f"Give an --experiment: the store has no {lacks}. On Databricks its name is a path, "
            "such as /Users/YOU/samerun."
        ) from None


def _recipe_tags(recipe: str) -> dict[str, str]:
    return {RECIPE_TAG: recipe, "samerun.version": __version__}


def _owner_tag() -> dict[str, str]:
    return {OWNER_TAG: str(Owner.this())}


def _user_tag() -> dict[str, str]:
    return {"mlflow.user": name} if (name := user_name()) else {}


def _is_generated(name: str) -> bool:
    """Tell a name such as "wise-owl-12" from a user's. MLflow has no public way to ask."""
    words = name.split("-")
    return (
        len(words) == 3
        and words[0] in getattr(name_utils, "_GENERATOR_PREDICATES", ())
        and words[1] in getattr(name_utils, "_GENERATOR_NOUNS", ())
    )


def _as_markdown(lines: list[str]) -> str:
    """Return Markdown that shows these lines as they are."""
    escaped = (re.sub(r"([\\`*_\[\]#|~!])", r"\\\1", " ".join(line.split())) for line in lines)
    return "  \n".join(line.replace("&", "&amp;").replace("<", "&lt;") for line in escaped)
