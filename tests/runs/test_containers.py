"""What the Docker engine is asked for. tests/image/check_image.py needs a real one."""

import os
from unittest import mock

import docker
import pytest
from support import git

from toolkit.core.errors import SamerunError
from toolkit.runs.rerun import containers
from toolkit.tracking.store import Store


@pytest.fixture
def engine(monkeypatch):
    client = mock.MagicMock()
    client.containers.create().wait.return_value = {"StatusCode": 0}
    monkeypatch.setattr(docker, "from_env", lambda timeout: client)
    monkeypatch.setattr(containers, "has_nvidia_driver", lambda: True)
    with mock.patch.dict(os.environ, {"PATH": os.environ["PATH"]}, clear=True):
        yield client


def created(engine, folder, uri="sqlite:///mlflow.db", artifacts=(), readable=()):
    job = containers.Container("image", ["true"], folder, {}, [], list(readable))
    assert containers.run(job, Store.at(uri, folder), artifacts) == 0
    asked = engine.containers.create.call_args.kwargs
    return asked | {"mounts": {mount["Source"]: mount["ReadOnly"] for mount in asked["mounts"]}}


def test_a_local_store_gets_shared_memory_and_no_network_or_credentials(engine, tmp_path):
    for name in ("CUDA_VISIBLE_DEVICES", "AWS_SECRET_ACCESS_KEY", "MLFLOW_RUN_ID", "LD_PRELOAD"):
        os.environ[name] = "1"
    asked = created(engine, tmp_path, artifacts=[f"{tmp_path}/mlruns/0"])
    assert asked["network_mode"] == "none" and asked["shm_size"] > 8 * 64 * 2**20
    assert [name for name, text in asked["environment"].items() if text == "1"] == [
        "CUDA_VISIBLE_DEVICES"
    ]


def test_a_server_is_reached_with_its_settings_certificate_and_registry(
    engine, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ca.pem").touch()
    given = {"MLFLOW_WORKSPACE": "ca.pem", "MLFLOW_S3_ENDPOINT_URL": "x", "AWS_PROFILE": "team"}
    paths = {
        "MLFLOW_TRACKING_SERVER_CERT_PATH": "ca.pem",
        "MLFLOW_REGISTRY_URI": "sqlite:///r/m.db",
    }
    os.environ.update(given | paths)
    asked = created(engine, tmp_path / "work", "https://127.0.0.1:1", ["s3://bucket/0"])
    assert given.items() <= asked["environment"].items() and asked["network_mode"] == "host"
    assert [asked["environment"][name] for name in paths] == [
        f"{tmp_path}/ca.pem",
        f"sqlite:///{tmp_path}/r/m.db",
    ]
    mounts = {"work": False, "r": False, "ca.pem": True}
    assert asked["mounts"] == {f"{tmp_path}/{name}": flag for name, flag in mounts.items()}


def test_a_local_store_with_artifacts_elsewhere_gets_the_network(engine, tmp_path):
    assert created(engine, tmp_path, artifacts=["s3://bucket/0"])["network_mode"] == "host"


@pytest.mark.parametrize("is_working_folder", [True, False])
def test_a_worktree_comes_with_its_repository(engine, tmp_path, is_working_folder):
    git(tmp_path, "init main", "-C main commit --allow-empty -m first", "-C main worktree add ../w")
    folder = tmp_path / ("w" if is_working_folder else "elsewhere")
    asked = created(engine, folder, readable=[containers.home_of(tmp_path / "w" / "net.py")])
    assert asked["mounts"][f"{tmp_path}/main/.git"] is True


@pytest.mark.parametrize(
    ("reason", "is_of_gpus"),
    [
        ("nvidia-container-cli: requirement error: unsatisfied condition: cuda>=13.0", True),
        ('could not select device driver "" with capabilities: [[gpu]]', True),
        ("no space left on device", False),
    ],
)
def test_a_refusal_of_the_gpus_names_the_driver_and_the_flag(engine, tmp_path, reason, is_of_gpus):
    engine.containers.create().start.side_effect = docker.errors.APIError("", explanation=reason)
    with pytest.raises(SamerunError) as raised:
        created(engine, tmp_path)
    assert all(word in str(raised.value) for word in ("580", "--no-gpus")) == is_of_gpus
