"""`samerun ocr`."""

import json
from dataclasses import asdict
from functools import partial
from typing import Any

import click
from click.core import ParameterSource

from recipes.options import crnn
from recipes.options.common import ContextCommand
from recipes.options.types import DEVICE
from toolkit.core.errors import InputError
from toolkit.runs.context import RunContext

_note = partial(click.echo, err=True)


@click.command(cls=ContextCommand)
@click.argument("images", metavar="IMAGE|FOLDER...", nargs=-1, required=True)
@crnn.stored_model_options
@crnn.decoding_options
@click.option("--line", "is_line", is_flag=True, help="Take each image as one line.")
@click.option("--device", type=DEVICE, default="auto")
@click.option("--json", "as_json", is_flag=True, help="Print boxes and confidences too.")
def ocr(
    context: RunContext, images: tuple[str, ...], is_line: bool, as_json: bool, **options: Any
) -> None:
    """Print the text of lines, pages of one column, and folders of them. It makes no run.

    Without --model it takes the champion of `crnn`, or else the built-in model.
    An image that cannot be read gets an empty line, and the exit code is then 2.
    """
    from toolkit.features.crnn import reading, registration
    from toolkit.features.crnn.alphabet import described
    from toolkit.features.crnn.samerun_crnn.documents import Document
    from toolkit.tracking.lookup import with_whole_id

    names, rows, faults = list(reading.images_named(images)), [], []
    model = with_whole_id(context.store, options["model"])
    is_default = (
        click.get_current_context().get_parameter_source("model") is ParameterSource.DEFAULT
    )
    if is_default and not registration.has_champion(context.store):
        model = registration.BUILTIN
        _note("No model is registered, so this uses the built-in one, for printed Latin text.")
    with reading.loaded(context, registration.fetch_weights(context, model), options) as recogniser:
        if is_default and " " not in (alphabet := recogniser.design.alphabet):
            _note(f"{model} reads only {described(alphabet)}. For prose, add --model builtin.")
        for image in names:
            if isinstance(found := reading.read_image(recogniser, image, is_line), Document):
                row = {"text": found.text, "confidence": found.confidence, **asdict(found)}
            else:
                faults.append(f"{image} cannot be read: {found}.")
                row = {"text": None, "confidence": None, **asdict(found := Document())}
            rows.append({"image": image, **row})
            if not as_json:
                click.echo(found.text)
            for note in found.notes:
                _note(f"{image}: {note}.")
    if as_json:
        click.echo(json.dumps(rows, indent=1))
    if faults:
        raise InputError("\n".join(faults))
