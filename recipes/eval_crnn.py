"""`samerun eval-crnn`."""

from functools import partial
from typing import Any

import click

from recipes.options import crnn
from recipes.options.common import Recipe, optional, run_options
from recipes.options.types import TEXT
from toolkit.runs.context import RunContext


@click.command("eval-crnn", cls=Recipe)
@crnn.stored_model_options
@optional("--data PATH,...", TEXT, "none", "Labelled lines: label files or folders.")
@crnn.image_root_option
@crnn.decoding_options
@crnn.max_cer_option
@run_options
def eval_crnn(context: RunContext, **options: Any) -> None:
    """Score a text recogniser on labelled lines.

    --check passes only if the CER is at most --max-cer.
    """
    from toolkit.features.crnn import job, record, report, request
    from toolkit.runs.harness import Plan, execute

    config = request.eval_config(context, options)
    title = f"{config.model} on {', '.join(path.name for path in config.data)}"
    plan = Plan(
        default_name=title,
        config=config,
        job=job.Evaluation(config, context.pool),
        record=record.eval_record,
        summary=partial(report.summary_lines, title),
        report=partial(report.crnn_page, title),
        complaint=partial(report.complaint, config.max_cer),
        tables=report.tables,
        files=partial(report.pictures, []),
    )
    execute(context, plan)
