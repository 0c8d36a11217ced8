"""A store that could not keep a run's results is found before the work."""

import sys
import threading
from contextlib import chdir
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace
from unittest import mock

import pytest
from in_process import samerun
from mlflow import MlflowClient
from mlflow.exceptions import RestException
from support import Stored, with_store

from toolkit.core.errors import InputError, SamerunError
from toolkit.features.crnn.registration import has_champion
from toolkit.tracking import models
from toolkit.tracking.runs import find_experiment
from toolkit.tracking.store import Store, local_folder

TRAINING = "train-crnn", "--alphabet=01", "--samples=8", "--epochs=1"


@pytest.fixture
def no_work():
    with mock.patch("toolkit.backends.pool.Pool.running", side_effect=AssertionError("it began")):
        yield


@pytest.mark.usefixtures("no_work")
@pytest.mark.parametrize("has_boto3", [False, True])
def test_an_artifact_store_that_takes_nothing_is_named(tmp_path, monkeypatch, has_boto3):
    store = Stored(with_store(tmp_path))
    store.client.create_experiment("remote", "s3://bucket/runs")
    monkeypatch.setitem(sys.modules, "boto3", None)
    if has_boto3:
        refusal = mock.Mock(side_effect=RuntimeError("AccessDenied"))
        monkeypatch.setattr("mlflow.store.artifact.s3_artifact_repo._get_s3_client", refusal)
    done = samerun(tmp_path, *TRAINING, "--experiment=remote")
    assert (done.returncode, "mlflow.db" in done.stderr) == (3, False), done.stderr
    assert "The artifact store s3://bucket/runs" in done.stderr
    assert ("credentials" if has_boto3 else "`pip install boto3`") in done.stderr
    assert [run.info.status for run in store.runs()] == ["FAILED"]


@pytest.mark.usefixtures("no_work")
@pytest.mark.parametrize(
    ("registry", "code", "words"),
    [
        ("databricks-uc", 2, "CATALOG.SCHEMA.MODEL"),
        ("databricks", 2, "no aliases"),
        ("unknown://registry", 3, "the registry cannot be used"),
    ],
)
def test_a_registry_that_would_refuse_the_model_stops_the_training(tmp_path, registry, code, words):
    done = samerun(with_store(tmp_path), *TRAINING, MLFLOW_REGISTRY_URI=registry)
    assert done.returncode == code and words in done.stderr and "--register none" in done.stderr


def test_databricks_implies_unity_catalog_which_has_no_default_champion(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "databricks://team")
    assert models.name_obstacle("crnn") and not models.name_obstacle("main.ocr.crnn")
    assert not has_champion(mock.NonCallableMock(["is_new"], is_new=False))


class _WithoutLoggedModels(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_error(404)  # a page of HTML, as from MLflow 2

    def do_GET(self):
        self.send_error(404)


def test_a_server_of_mlflow_2_is_refused_for_a_training():
    with HTTPServer(("127.0.0.1", 0), _WithoutLoggedModels) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        store = Store.named(f"http://127.0.0.1:{server.server_port}")
        try:
            with pytest.raises(SamerunError, match="Upgrade it to MLflow 3"):
                models.check_registry(SimpleNamespace(store=store, experiment_id="0"), None)
        finally:
            server.shutdown()


@pytest.mark.parametrize("code", ["RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"])
def test_a_store_without_a_default_experiment_asks_for_one(code):
    client = mock.create_autospec(MlflowClient, instance=True)
    client.get_experiment.side_effect = RestException({"error_code": code, "message": "0"})
    with pytest.raises(InputError, match=r"Give an --experiment.*/Users/"):
        find_experiment(client, None)


def test_artifacts_lie_beside_a_sqlite_file_wherever_it_is_used_from(tmp_path):
    (work := tmp_path / "work").mkdir()
    with chdir(work):
        client = Store.named(f"{tmp_path}/team/runs.db").connect()
        places = [find_experiment(client, name).artifact_location for name in (None, "new")]
    assert list(map(local_folder, places)) == [tmp_path / "team" / "mlruns" / n for n in "01"]
    assert not list(work.iterdir())
