"""Logs and registers models that need no samerun, and fetches what a store holds."""

import errno
import os
import re
import subprocess
import sys
import warnings
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import mlflow
import mlflow.pyfunc
from mlflow.entities import LoggedModelOutput
from mlflow.exceptions import MlflowException
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, Schema

from ..core.errors import InputError, SamerunError, one_line
from ..core.files import scratch
from ..provenance.secrets import masked
from .runs import Run
from .store import Store

_TRIAL = """
import sys
sys.modules.update(dict.fromkeys(["recipes", "samerun", "toolkit"]))  # as if not installed
import mlflow.pyfunc, pandas
model = mlflow.pyfunc.load_model(sys.argv[1])
found = model.predict(pandas.DataFrame({sys.argv[2]: [sys.stdin.buffer.read()]}))
print("read", ascii(found.iloc[0, 0]))
"""


@dataclass(frozen=True)
class Servable:
    """A package whose `serving.load(weights)` returns a function from a table to a table."""

    package: Path
    requirements: tuple[str, ...]
    input: str  # a column of bytes
    outputs: dict[str, str]  # each column's type in MLflow

    def log(self, run: Run, weights: Path, trial: tuple[bytes, str], timeout_s: float) -> str:
        """Return its URI. It is READY only if a fresh process gives the trial's first output."""
        client = run.store.connect()
        with run.store.reporting_failure(), scratch() as folder:
            logged = client.create_logged_model(run.experiment_id, "model", run.id)
            uri, status = f"models:/{logged.model_id}", "FAILED"
            try:
                self._save(
                    weights, folder / "model", Model(run_id=run.id, model_id=logged.model_id)
                )
                client.log_model_artifacts(logged.model_id, str(folder / "model"))
                self._try_out(uri, run.store, *trial, timeout_s)
                client.log_outputs(run.id, [LoggedModelOutput(logged.model_id, 0)])
                status = "READY"
            finally:
                client.finalize_logged_model(logged.model_id, status)  # type: ignore[arg-type]
        return uri

    def _save(self, weights: Path, folder: Path, model: Model) -> None:
        outputs = Schema([ColSpec(kind, name) for name, kind in self.outputs.items()])
        pins = [f"{n}=={version(n).partition('+')[0]}" for n in ("mlflow", *self.requirements)]
        with warnings.catch_warnings(record=True):  # advice on type hints, which no filter stops
            mlflow.pyfunc.save_model(
                folder,
                python_model=str(Path(__file__).with_name("pyfunc.py")),
                model_config={"package": self.package.name},
                artifacts={"weights": str(weights)},
                code_paths=[str(self.package)],
                signature=ModelSignature(Schema([ColSpec("binary", self.input)]), outputs),
                pip_requirements=pins,
                mlflow_model=model,
            )

    def _try_out(self, uri: str, store: Store, data: bytes, text: str, timeout_s: float) -> None:
        done = subprocess.run(
            [sys.executable, "-B", "-P", "-c", _TRIAL, uri, self.input],
            input=data,
            capture_output=True,
            env={**os.environ, "MLFLOW_TRACKING_URI": store.uri},
            timeout=timeout_s,
        )
        last = (done.stderr if done.returncode else done.stdout).decode(errors="replace").strip()
        if (last := last.rpartition("\n")[2]) != f"read {text!a}":
            raise SamerunError(
                f"The model was not registered: a fresh process should read {text!a}, and gave "
                f"{last[:300]}. The run's checkpoints are kept."
            )


def name_obstacle(name: str) -> str | None:
    """Say why the registry could not hold a model of this name with an alias, without asking it."""
    registry, tracking = (
        os.environ.get(f"MLFLOW_{part}_URI", "").partition(":")[0]
        for part in ("REGISTRY", "TRACKING")
    )
    if registry == "databricks":
        return (
            "Databricks' workspace registry has no aliases. Set MLFLOW_REGISTRY_URI=databricks-uc"
        )
    is_unity = (registry or tracking) in ("databricks", "databricks-uc", "uc")
    if is_unity and not re.fullmatch(r"[^. ]+\.[^. ]+\.[^. ]+", name):
        return "Unity Catalog takes only names such as CATALOG.SCHEMA.MODEL"
    return None


def check_registry(run: Run, name: str | None) -> None:
    """Find out before a training that its model could not be logged, or registered as `name`."""
    if name and (obstacle := name_obstacle(name)):
        raise InputError(f"--register {name}: {obstacle}. `--register none` does without.")
    client = run.store.connect()
    with run.store.reporting_failure():
        try:
            client.search_logged_models([run.experiment_id], max_results=1)
        except MlflowException as error:
            if error.error_code != "ENDPOINT_NOT_FOUND":
                raise
            raise SamerunError(
                f"The server {run.store} cannot keep the trained model, because it has no logged "
                "models. Upgrade it to MLflow 3, or set MLFLOW_TRACKING_URI to another store."
            ) from None
    try:
        if name:
            client.get_registered_model(name)
    except Exception as error:
        if getattr(error, "error_code", None) != "RESOURCE_DOES_NOT_EXIST":
            raise SamerunError(
                f"--register {name}: the registry cannot be used ({masked(one_line(error))}). "
                "Check the name and MLFLOW_REGISTRY_URI. `--register none` does without."
            ) from error


def register(run: Run, name: str, uri: str, description: str) -> str:
    """Return the new version."""
    client, model_id = run.store.connect(), uri.removeprefix("models:/")
    with run.store.reporting_failure():
        with suppress(MlflowException):  # it exists, or the next request fails too
            client.create_registered_model(name)
        made = client.create_model_version(
            name, uri, run.id, description=description, model_id=model_id
        )
    return str(made.version)


def version_with_alias(store: Store, name: str, alias: str) -> str | None:
    with store.reporting_failure():
        try:
            found = store.connect().get_registered_model(name).aliases.get(alias)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None
    return str(found) if found else None


def set_alias(store: Store, name: str, alias: str, to_version: str) -> None:
    with store.reporting_failure():
        store.connect().set_registered_model_alias(name, alias, to_version)


def download(uri: str, store: Store, folder: Path, remedy: str = "") -> Path:
    if store.is_new:
        raise InputError(f"There is no store at {store} that could hold {uri}. {remedy}")
    with store.reporting_failure():
        mlflow.set_tracking_uri(store.uri)  # a model's URI is resolved through the global one
        try:
            return Path(mlflow.artifacts.download_artifacts(uri, dst_path=str(folder)))
        except MlflowException as error:
            if "API request to" in error.message:  # the server is away
                raise
            if (words := os.strerror(errno.ENOSPC)) in error.message:  # MLflow keeps only those
                raise OSError(errno.ENOSPC, words, str(folder)) from error
            raise InputError(
                f"The store {store} has no {uri} ({error.message[:200]}). {remedy}"
            ) from None
