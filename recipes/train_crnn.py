"""`samerun train-crnn`."""

import logging
from functools import partial
from typing import Any

import click

from recipes.options import crnn
from recipes.options.common import Recipe, optional, run_options, setting
from recipes.options.types import TEXT, OrAuto
from toolkit.runs.context import RunContext

_RESUME_HELP = "A run's name or id. Go on from its last epoch, with its options as the defaults."


def _resume(ctx: click.Context, _param: click.Parameter, named: str | None) -> object:
    """Fetch the run's checkpoints, and make its options the defaults."""
    if named is None:
        return None
    from toolkit.features.crnn.request import resumed

    start, inherited = resumed(ctx.obj, named)
    ctx.default_map = {**inherited, **(ctx.default_map or {})}
    return start


@click.command("train-crnn", cls=Recipe)
@crnn.design_options
@crnn.data_options
@crnn.training_options
@crnn.rank_options
@setting("--register NAME|none", OrAuto(TEXT, "none"), "crnn", "The registered model to add it to.")
@crnn.max_cer_option
@optional("--resume RUN", TEXT, "none", _RESUME_HELP, is_eager=True, callback=_resume)
@run_options
def train_crnn(context: RunContext, **options: Any) -> None:
    """Train a text recogniser with CTC, on generated or real lines, and register its best epoch.

    --check passes only if the validation CER is at most --max-cer.
    """
    from toolkit.features.crnn import job, report, request
    from toolkit.runs.harness import Plan, execute

    config = request.train_config(context, options)
    # A rerun proves something about a run, and must not change what is served.
    training = job.Training(config, context, None if context.handover else options["register"])
    if not (tracker := training.tracker):  # the first rank makes the run, and does the talking
        logging.getLogger("toolkit").setLevel(logging.WARNING)
        training.run()
        return
    title = f"CRNN on {', '.join(path.name for path in config.data) or 'generated lines'}"
    plan = Plan(
        default_name=title,
        config=config,
        job=training,
        record=partial(tracker.record, config),
        summary=partial(report.summary_lines, title),
        report=partial(report.crnn_page, title),
        complaint=partial(report.complaint, config.max_cer),
        tables=report.tables,
        files=partial(report.pictures, config.fonts),
    )
    execute(context, plan)
