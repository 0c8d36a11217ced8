"""Logs a CRNN as a model that needs no samerun, and fetches the weights of a stored one."""

import errno
import importlib.metadata
import os
import subprocess
import sys
import warnings
from collections.abc import Callable
from pathlib import Path

import mlflow
import mlflow.pyfunc
from mlflow.entities import LoggedModelOutput
from mlflow.exceptions import MlflowException
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, Schema

from ..core.errors import InputError, SamerunError
from ..core.files import scratch
from ..features.crnn import samerun_crnn
from .runs import Run
from .store import Store

_NEEDED = ("mlflow", "numpy", "pandas", "pillow", "safetensors", "torch")
_WEIGHTS = Path("artifacts", "weights.safetensors")  # within a model
_TRIAL = """
import sys
sys.modules.update(dict.fromkeys(["recipes", "samerun", "toolkit"]))  # as if not installed
import mlflow.pyfunc, pandas
model = mlflow.pyfunc.load_model(sys.argv[1])
found = model.predict(pandas.DataFrame({"image": [sys.stdin.buffer.read()]}))
print("read", ascii(found["text"][0]))
"""


def log_model(run: Run, weights: Path, image: bytes, text: str, timeout_s: float) -> str:
    """Return its URI. It is marked READY only if a fresh process reads `text` from `image`."""
    client = run.store.connect()
    with run.store.reporting_failure(), scratch() as folder:
        logged = client.create_logged_model(run.experiment_id, "model", run.id)
        uri, status = f"models:/{logged.model_id}", "FAILED"
        try:
            _save(weights, folder / "model", Model(run_id=run.id, model_id=logged.model_id))
            client.log_model_artifacts(logged.model_id, str(folder / "model"))
            _try_out(uri, run.store, image, text, timeout_s)
            client.log_outputs(run.id, [LoggedModelOutput(logged.model_id, 0)])
            status = "READY"
        finally:
            client.finalize_logged_model(logged.model_id, status)  # type: ignore[arg-type]
    return uri


def _save(weights: Path, folder: Path, model: Model) -> None:
    outputs = Schema([ColSpec("string", "text"), ColSpec("double", "confidence")])
    versions = {name: importlib.metadata.version(name).partition("+")[0] for name in _NEEDED}
    with warnings.catch_warnings(
        record=True
    ):  # MLflow's advice on type hints, which no filter stops
        mlflow.pyfunc.save_model(
            folder,
            python_model=str(Path(__file__).with_name("crnn_pyfunc.py")),
            artifacts={"weights": str(weights)},
            code_paths=[str(Path(samerun_crnn.__file__).parent)],
            signature=ModelSignature(Schema([ColSpec("binary", "image")]), outputs),
            pip_requirements=[f"{name}=={version}" for name, version in versions.items()],
            mlflow_model=model,
        )


def _try_out(uri: str, store: Store, image: bytes, text: str, timeout_s: float) -> None:
    done = subprocess.run(
        [sys.executable, "-B", "-P", "-c", _TRIAL, uri],
        input=image,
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


def fetch_weights(name: str, store: Store, locate: Callable[[str], Path], folder: Path) -> Path:
    """Take a model's URI, its folder or a checkpoint. None of a model's code is run."""
    if name.startswith(("models:/", "runs:/")):
        path = download(name, store, folder)
    elif not os.path.exists(path := locate(name)):
        raise InputError(f"{path} does not exist. Give a file, or such as models:/crnn@champion.")
    if path.is_dir() and not (path := path / _WEIGHTS).is_file():
        raise InputError(f"{name} is no model of `samerun train-crnn`.")
    return path.absolute()


def download(uri: str, store: Store, folder: Path) -> Path:
    remedy = "Train one with `samerun train-crnn`, or set MLFLOW_TRACKING_URI."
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
