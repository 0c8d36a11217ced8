"""Finds the MLflow store, and creates a new SQLite one safely."""

import logging
import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import chdir, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self
from urllib.parse import unquote, urlparse

import filelock

from ..core.errors import InputError, SamerunError, is_disk_full, one_line, os_error_text

if TYPE_CHECKING:
    from mlflow import MlflowClient

log = logging.getLogger(__name__)

UI_PORT = 5000
_SQLITE = "sqlite:///"
# What MLflow imports for some stores and does not bring, where the package has another name.
_PACKAGES = {
    "azure": "azure-storage-blob azure-identity",
    "botocore": "boto3",
    "google": "google-cloud-storage",
    "MySQLdb": "mysqlclient",
    "psycopg2": "psycopg2-binary",
}


def _without_credentials(text: str) -> str:
    return re.sub(r"://[^/\s]*@", "://", text)


def _telling_cause(error: BaseException) -> BaseException:
    """Return the error of the disk, SQLite or an import behind MLflow's, which may not quote it."""
    cause: BaseException | None = error
    while cause is not None:
        is_of_a_file = isinstance(cause, OSError) and cause.filename
        if is_of_a_file or isinstance(cause, (sqlite3.Error, ModuleNotFoundError)):
            return cause
        cause = cause.__cause__ or cause.__context__
    return error


def local_folder(artifact_uri: str) -> Path | None:
    """Return where artifacts lie, if that is on this machine's disk."""
    if artifact_uri.startswith("file:"):
        return Path(unquote(urlparse(artifact_uri).path))
    return Path(artifact_uri) if artifact_uri.startswith("/") else None


def _sqlite_uri(path: Path) -> str:
    return _SQLITE + str(path).replace("%", "%25").replace("?", "%3F")


@dataclass(frozen=True)
class Store:
    uri: str
    file: Path | None  # of a SQLite store

    @classmethod
    def locate(cls, folder: Path) -> Self:
        """Return the store of MLFLOW_TRACKING_URI, or else `mlflow.db` in `folder`."""
        return cls.at(os.environ.get("MLFLOW_TRACKING_URI") or f"{_SQLITE}mlflow.db", folder)

    @classmethod
    def at(cls, uri: str, folder: Path) -> Self:
        """A SQLite file's relative path starts at `folder`."""
        if not uri.startswith(_SQLITE):
            return cls(uri, None)
        path, mark, query = uri.removeprefix(_SQLITE).partition("?")
        file = (folder / unquote(path)).absolute()
        return cls(_sqlite_uri(file) + mark + query, file)

    @classmethod
    def named(cls, text: str) -> Self:
        """Return the store whose `str` this is."""
        return cls(_sqlite_uri(Path(text)), Path(text)) if text.startswith("/") else cls(text, None)

    def __str__(self) -> str:
        return str(self.file or _without_credentials(self.uri))

    @property
    def is_server(self) -> bool:
        return self.uri.startswith(("http://", "https://"))

    @property
    def is_new(self) -> bool:
        return self.file is not None and not (self.file.exists() and self.file.stat().st_size)

    def require_existing(self) -> None:
        """For a command that only reads: connecting would create a local store."""
        folder = local_folder(self.uri) if ":" in self.uri else Path(self.uri)
        is_missing = folder and not folder.exists() and self.uri != "databricks"
        if self.is_new or is_missing:
            raise InputError(
                f"There is no store at {self}. Change to the folder where the runs were made, or "
                "set MLFLOW_TRACKING_URI."
            )

    def link(self, experiment_id: str, run_id: str | None = None, port: int = UI_PORT) -> str:
        """Return the UI's page of a run, or of an experiment's runs."""
        base = str(self).rstrip("/") if self.is_server else f"http://127.0.0.1:{port}"
        page = f"runs/{run_id}" if run_id else "runs"
        # Without the query, the UI opens in its GenAI layout.
        return f"{base}/#/experiments/{experiment_id}/{page}?workflowType=machine_learning"

    @contextmanager
    def reporting_failure(self, artifact_uri: str = "") -> Iterator[None]:
        """Turn whatever MLflow, a database driver or the disk raises into one message.

        It blames `artifact_uri`, if that is a service of its own, such as S3.
        """
        try:
            yield
        except SamerunError:
            raise
        except Exception as error:
            cause = _telling_cause(error)
            if isinstance(cause, OSError) and is_disk_full(cause):  # it need not be the store's
                raise SamerunError(os_error_text(cause)) from error
            raise SamerunError(self._explained(cause, artifact_uri)) from error

    def _explained(self, cause: BaseException, artifact_uri: str) -> str:
        what = f"The MLflow store {self}"
        remedy = (
            "Check that it can be reached and written, or set MLFLOW_TRACKING_URI to another, "
            "such as sqlite:///mlflow.db."
        )
        is_proxied = artifact_uri.startswith("mlflow-artifacts:")
        if artifact_uri and not (is_proxied or local_folder(artifact_uri)):
            what = f"The artifact store {artifact_uri}"
            remedy = "Check that it exists and that your credentials may write there."
        if isinstance(cause, ModuleNotFoundError) and cause.name:
            module = cause.name.partition(".")[0]
            remedy = f"Run `pip install {_PACKAGES.get(module, module)}`."
        return _without_credentials(f"{what} cannot be used ({one_line(cause)}). {remedy}")

    def connect(self) -> "MlflowClient":
        self.create_if_new()
        with self.reporting_failure():
            return _client(self.uri, self.file)

    def create_if_new(self) -> None:
        """Build the tables aside and under a lock: MLflow's migration crashes if two run it."""
        with self.reporting_failure():
            if self.file is None or not self.is_new:
                return
            self.file.parent.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(f"{self.file}.lock"):
                if self.is_new:
                    _create(self.file)


def _client(uri: str, file: Path | None) -> "MlflowClient":
    """Have a SQLite store's new experiments keep their artifacts in `mlruns` beside its file.

    MLflow takes that of the folder in which the process first connects, and has no option for it.
    """
    from mlflow import MlflowClient

    with chdir(file.parent) if file else nullcontext():
        return MlflowClient(uri)


def _create(file: Path) -> None:
    log.info("Creating the MLflow store %s", file)
    partial = file.with_name(f"{file.name}.partial")
    partial.unlink(missing_ok=True)
    try:
        _client(_sqlite_uri(partial), partial).search_experiments(max_results=1)
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)
