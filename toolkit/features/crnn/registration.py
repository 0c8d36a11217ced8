"""Logs a trained model, lets it challenge the champion, and fetches a stored one's weights."""

import os
from collections.abc import Callable
from pathlib import Path

from ...core.defaults import CHAMPION_URI
from ...core.errors import InputError
from ...runs.context import RunContext
from ...tracking import models
from ...tracking.store import Store
from .result import Registration, TrainResult
from .samerun_crnn.images import BadImage

CHAMPION, BUILTIN = "champion", "builtin"
SERVABLE = models.Servable(
    Path(__file__).with_name("samerun_crnn"),
    ("numpy", "pandas", "pillow", "safetensors", "scipy", "torch"),
    "image",
    {"text": "string", "confidence": "double"},
)
_WEIGHTS = Path("artifacts", "weights.safetensors")  # within a model


def register(
    context: RunContext, name: str, result: TrainResult, cer_of: Callable[[Path], float | None]
) -> Registration:
    """`cer_of` scores other weights on the lines that gave the result's."""
    cer = result.cer
    assert result.model_uri and cer is not None
    description = f"CER {cer:.2%} on its validation lines. It reads {result.reads}."
    version = models.register(context.run, name, result.model_uri, description)
    holder, holder_cer = models.version_with_alias(context.store, name, CHAMPION), None
    try:
        holder_cer = cer_of(fetch_weights(context, f"models:/{name}/{holder}")) if holder else None
    except BadImage:  # far too long for its direction, so it reads none of them
        holder_cer = 1.0
    if wins := holder_cer is None or cer < holder_cer:
        models.set_alias(context.store, name, CHAMPION, version)
    return Registration(name, version, wins, holder, holder_cer)


def has_champion(store: Store) -> bool:
    name = CHAMPION_URI.removeprefix("models:/").partition("@")[0]
    if store.is_new or models.name_obstacle(name):
        return False
    return bool(models.version_with_alias(store, name, CHAMPION))


def fetch_weights(context: RunContext, name: str) -> Path:
    """Take a model's URI, its folder or a checkpoint. None of a model's code is run."""
    if (name := name.strip()).startswith(("models:/", "runs:/")):
        remedy = "Give builtin, train one with `samerun train-crnn`, or set MLFLOW_TRACKING_URI."
        path = models.download(name, context.store, context.scratch_folder(), remedy)
    elif name == BUILTIN and not os.path.isfile(context.find(name)):
        path = context.located[name] = Path(__file__).with_name("builtin.safetensors")
    elif not os.path.exists(path := context.locate(name)):
        raise InputError(f"{path} does not exist. Give a file, builtin, or such as {CHAMPION_URI}.")
    if path.is_dir() and not (path := path / _WEIGHTS).is_file():
        raise InputError(f"{name} is no model of `samerun train-crnn`.")
    return path.absolute()
