"""`samerun ocr`."""

import json

import click

from recipes import crnn_inputs
from recipes.options import crnn as crnn_options
from recipes.options.common import locate_input
from recipes.places import scratch_folder
from toolkit.core import defaults
from toolkit.core.errors import InputError


@click.command()
@click.argument("images", metavar="IMAGE...", nargs=-1, required=True)
@click.option("--model", metavar="URI|FILE", default=crnn_options.CHAMPION_URI, show_default=True)
@crnn_options.stored_alphabet_option
@crnn_options.direction_option
@click.option("--device", type=click.Choice(["auto", "cpu", "cuda"]), default="auto")
@click.option("--json", "as_json", is_flag=True, help="Print each text with its confidence.")
def ocr(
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
    from toolkit.backends.devices import choose_device
    from toolkit.backends.pool import default_threads, own_torch
    from toolkit.features.crnn.alphabet import read_alphabet
    from toolkit.features.crnn.labels import Labelled
    from toolkit.features.crnn.recogniser import open_recogniser, prepared
    from toolkit.features.crnn.samerun_crnn.lines import BadImage

    weights, rows, faults = crnn_inputs.stored_weights(model), [], []
    spec = own_torch("crnn", default_threads(), defaults.TIMEOUT_S, scratch_folder())
    with open_recogniser(spec, choose_device(device, [spec]).name) as recogniser:
        recogniser.load(weights, alphabet and read_alphabet(alphabet, locate_input), direction)
        for image in images:
            text = confidence = None
            try:
                ((_, line, _),) = prepared(recogniser.design, [Labelled(image, "")])
                ((text, confidence),) = recogniser.read([line])
            except BadImage as error:
                faults.append(f"{image} cannot be read: {error}.")
            rows.append({"image": image, "text": text, "confidence": confidence})
            if not as_json:
                click.echo(text or "")
    if as_json:
        click.echo(json.dumps(rows, indent=1))
    if faults:
        raise InputError("\n".join(faults))
