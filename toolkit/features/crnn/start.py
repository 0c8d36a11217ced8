"""Where a training starts: --resume, --init-epoch or --weights."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ....recipes.crnn_inputs import stored_weights
from ....recipes.options.common import locate_input, setting
from ....recipes.options.types import OrAuto
from ....recipes.places import scratch_folder
from ...core.errors import InputError
from ...runs.context import caller_folder

if TYPE_CHECKING:
    from .config import Start

_RESUMED = "samerun.resumed"
# They say where that run began, or what started its ranks.
_NOT_INHERITED = ("resume", "weights", "init_epoch", "dist_url", "dist_backend", "alphabet")


def _inherit(ctx: click.Context, _param: click.Parameter, run_id: str | None) -> str | None:
    """Fetch the run's checkpoints, and make its options the defaults."""
    if run_id is None:
        return None
    from ...tracking.models import download
    from ...tracking.store import Store
    from .config import Start
    from .job import BEST, LAST

    store, folder = Store.locate(caller_folder()), scratch_folder()
    try:
        last, best = (
            download(f"runs:/{run_id.strip()}/checkpoints/{n}", store, folder) for n in (LAST, BEST)
        )
    except InputError:
        raise InputError(
            f"The store {store} has no checkpoint of a run {run_id!r}. Give the whole id of a "
            "train-crnn run that finished at least one epoch."
        ) from None
    training = _training_of(last)
    ctx.meta[_RESUMED] = Start(last, training["epoch"], best)
    inherited = {k: v for k, v in training["settings"].items() if k not in _NOT_INHERITED}
    ctx.default_map = {**inherited, **(ctx.default_map or {})}
    return run_id.strip()


resume_option = setting(
    "--resume",
    type=OrAuto(click.STRING, "none"),
    metavar="RUN_ID|none",
    default="none",
    is_eager=True,
    callback=_inherit,
    help="Go on from that run's last epoch, with its options as the defaults.",
)


def find_start(options: dict[str, Any]) -> "Start | None":
    from .config import Start

    resume, epoch, weights = (options.pop(name) for name in ("resume", "init_epoch", "weights"))
    if resume and (epoch or weights):
        raise InputError("--resume brings its own weights and epoch. Leave the other option out.")
    if epoch:  # the same command as before, so --weights has done its part
        start = _from_folder(options["output_dir"], options["direction"], epoch)
    elif resume:
        start = click.get_current_context().meta[_RESUMED]
    else:
        return Start(stored_weights(weights)) if weights else None
    if (start.epoch or 0) + (start.best is None) > options["epochs"]:
        raise InputError(f"The checkpoint is of epoch {start.epoch}. Raise --epochs.")
    return start


def _from_folder(folder: str | None, direction: str | None, epoch: int) -> "Start":
    from .config import Start, epoch_file

    if folder is None:
        raise InputError("--init-epoch needs the --output-dir that holds the checkpoints.")
    directions = [direction] if direction else ["horizontal", "vertical"]
    names = [
        (d, epoch_file(Path(folder), d, epoch, s))
        for d in directions
        for s in (".safetensors", ".pth")
    ]
    for way, name in names:
        if not (path := locate_input(str(name)).absolute()).is_file():
            continue
        if path.suffix == ".pth":
            return Start(path, epoch)
        best = epoch_file(Path(folder), way, _training_of(path)["best_epoch"])
        if not (found := locate_input(str(best)).absolute()).is_file():
            raise InputError(f"--init-epoch also needs {best}, the best until then.")
        return Start(path, epoch, found)
    raise InputError(f"--init-epoch {epoch} needs {names[0][1]}, or a .pth of that name.")


def _training_of(path: Path) -> dict[str, Any]:
    from .samerun_crnn.stored import BadWeights, read_header

    try:
        training = read_header(path)[1]
    except BadWeights as error:
        raise InputError(f"The checkpoint {path.name} {error}.") from error
    if not training:
        raise InputError(f"{path.name} holds weights alone. Give it as --weights.")
    return training
