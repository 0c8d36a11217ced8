"""Where a training starts: --resume, --init-epoch or --weights."""

from pathlib import Path
from typing import Any, cast

from ...backends.config import Options
from ...core.errors import InputError
from ...core.files import Locate
from ...runs.context import RunContext
from ...tracking.models import download
from .config import BEST, LAST, Start, epoch_file
from .registration import fetch_weights
from .samerun_crnn.stored import BadWeights, read_header

# They say where that run began, or what started its ranks.
_NOT_INHERITED = ("resume", "weights", "init_epoch", "dist_url", "dist_backend", "alphabet")


def resumed(context: RunContext, run_id: str) -> tuple[Start, dict[str, str]]:
    """Fetch a run's checkpoints. Return them, and the settings that its sequel inherits."""
    store, folder = context.store, context.scratch_folder()
    try:
        last, best = (
            download(f"runs:/{run_id}/checkpoints/{n}", store, folder) for n in (LAST, BEST)
        )
    except InputError:
        raise InputError(
            f"The store {store} has no checkpoint of a run {run_id!r}. Give the whole id of a "
            "train-crnn run that finished at least one epoch."
        ) from None
    training = _training_of(last)
    inherited = {k: v for k, v in training["settings"].items() if k not in _NOT_INHERITED}
    return Start(last, training["epoch"], best, run_id), inherited


def find_start(context: RunContext, options: Options) -> Start | None:
    """The option `resume` holds what `resumed` has found."""
    start, epoch, weights = (options[name] for name in ("resume", "init_epoch", "weights"))
    if start and (epoch or weights):
        raise InputError("--resume brings its own weights and epoch. Leave the other option out.")
    if epoch:  # the same command as before, so --weights has done its part
        start = _from_folder(context.locate, options["output_dir"], options["direction"], epoch)
    elif not start:
        return Start(fetch_weights(context, weights)) if weights else None
    if (start.epoch or 0) + (start.best is None) > options["epochs"]:
        raise InputError(f"The checkpoint is of epoch {start.epoch}. Raise --epochs.")
    return cast(Start, start)


def _from_folder(locate: Locate, folder: str | None, direction: str | None, epoch: int) -> Start:
    if folder is None:
        raise InputError("--init-epoch needs the --output-dir that holds the checkpoints.")
    directions = [direction] if direction else ["horizontal", "vertical"]
    names = [
        (d, epoch_file(Path(folder), d, epoch, s))
        for d in directions
        for s in (".safetensors", ".pth")
    ]
    for way, name in names:
        if not (path := locate(str(name)).absolute()).is_file():
            continue
        if path.suffix == ".pth":
            return Start(path, epoch)
        best = epoch_file(Path(folder), way, _training_of(path)["best_epoch"])
        if not (found := locate(str(best)).absolute()).is_file():
            raise InputError(f"--init-epoch also needs {best}, the best until then.")
        return Start(path, epoch, found)
    raise InputError(f"--init-epoch {epoch} needs {names[0][1]}, or a .pth of that name.")


def _training_of(path: Path) -> dict[str, Any]:
    try:
        training = read_header(path)[1]
    except BadWeights as error:
        raise InputError(f"The checkpoint {path.name} {error}.") from error
    if not training:
        raise InputError(f"{path.name} holds weights alone. Give it as --weights.")
    return training
