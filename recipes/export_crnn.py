"""`samerun export-crnn`."""

from functools import partial
from typing import Any

import click

from recipes.options import crnn
from recipes.options.common import Recipe, run_options, setting
from recipes.options.types import TEXT
from toolkit.runs.context import RunContext


@click.command("export-crnn", cls=Recipe)
@crnn.stored_model_options
@setting("--output FILE.onnx", TEXT, "crnn.onnx", "It is written only if it matches.")
@run_options
def export_crnn(context: RunContext, **options: Any) -> None:
    """Write a text recogniser as ONNX, for lines of any width, and check the file.

    The exit code is 1 unless ONNX Runtime gives what the network gives.
    """
    from toolkit.api import compare
    from toolkit.features.crnn import export, request
    from toolkit.runs.harness import Plan, execute

    config = request.export_config(context, options)
    title = f"{config.model} as ONNX"
    plan = Plan(
        default_name=title,
        config=config,
        job=export.Exporting(config, context, compare),
        record=export.export_record,
        summary=partial(export.export_summary, title, config),
        complaint=lambda _: None,
        failure=export.export_failure,
    )
    execute(context, plan)
