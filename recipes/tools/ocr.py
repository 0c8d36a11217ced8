"""`samerun ocr`."""

import json

import click

from recipes.options import crnn
from recipes.options.common import ContextCommand
from recipes.options.types import DEVICE
from toolkit.core import defaults
from toolkit.core.errors import InputError
from toolkit.runs.context import RunContext


@click.command(cls=ContextCommand)
@click.argument("images", metavar="IMAGE...", nargs=-1, required=True)
@crnn.stored_model_options
@click.option("--device", type=DEVICE, default="auto")
@click.option("--json", "as_json", is_flag=True, help="Print each text with its confidence.")
def ocr(
    context: RunContext,
    images: tuple[str, ...],
    model: str,
    alphabet: str | None,
    direction: str | None,
    device: str,
    as_json: bool,
) -> None:
    """Print the text of each image of one line, a line for each. It makes no run.

    An image that cannot be read gets an empty line, and the exit code is then 2.
    """
    from toolkit.backends.config import WorkerConfig
    from toolkit.backends.devices import choose_device
    from toolkit.features.crnn.alphabet import read_alphabet
    from toolkit.features.crnn.labels import Labelled
    from toolkit.features.crnn.recogniser import Recogniser, prepared
    from toolkit.features.crnn.registration import fetch_weights
    from toolkit.features.crnn.samerun_crnn.lines import BadImage
    from toolkit.tracking.lookup import with_whole_id

    weights, rows, faults = fetch_weights(context, with_whole_id(context.store, model)), [], []
    config = WorkerConfig.of({}, device=device, threads=None, seed=0, timeout_s=defaults.TIMEOUT_S)
    pool, specs = context.pool, [config.lone_worker("crnn")]
    with pool.running(specs, choose_device(pool, device, specs).name) as workers:
        recogniser = Recogniser(workers)
        recogniser.load(weights, alphabet and read_alphabet(alphabet, context.locate), direction)
        for image in images:
            text = confidence = None
            try:
                ((_, line, _),) = prepared(recogniser.design, [Labelled(image, "")])
                ((text, confidence),) = recogniser.first.read([line])
            except BadImage as error:
                faults.append(f"{image} cannot be read: {error}.")
            rows.append({"image": image, "text": text, "confidence": confidence})
            if not as_json:
                click.echo(text or "")
    if as_json:
        click.echo(json.dumps(rows, indent=1))
    if faults:
        raise InputError("\n".join(faults))
