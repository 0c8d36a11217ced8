"""`samerun speed`."""

from functools import partial
from typing import Any, get_args

import click

from recipes.options.common import Recipe, run_options, setting
from recipes.options.models import MODEL
from recipes.options.sides import side_options, timing_options
from recipes.options.types import FiniteRange, Listed, OrAuto, Shape
from toolkit.core.defaults import LEAST_SPEED, RowKind
from toolkit.runs.context import RunContext

_KINDS = get_args(RowKind)


@click.command(cls=Recipe)
@setting("--model", metavar=MODEL, default="resnet50", help="A zoo model, or your own.")
@setting("--candidate-model", metavar=MODEL, default="same", help="The candidate's, if another.")
@setting(
    "--name-map",
    type=OrAuto(click.STRING),
    metavar="FILE.yaml|auto",
    default="auto",
    help="As for compare.",
)
@side_options
@setting(
    "--batch-sizes",
    type=Listed(click.IntRange(1, 65_536)),
    metavar="N,...",
    default="16,8,4,2,1",
    help="A row for each.",
)
@setting(
    "--input-shape",
    type=OrAuto(Shape()),
    metavar="C,H,W|auto",
    default="auto",
    help="Of one sample. auto is the model's own, but 3,96,96 on a CPU if a zoo model allows it.",
)
@setting(
    "--backward",
    type=click.BOOL,
    metavar="yes|no",
    default="yes",
    help="Time whole training steps, or only forward passes in evaluation mode.",
)
@setting(
    "--world-size",
    type=click.IntRange(1, 64),
    metavar="N",
    default=1,
    help="Over 1 adds rows under each framework's DDP. OneFlow's listens on every interface.",
)
@setting(
    "--loader-workers",
    type=OrAuto(Listed(click.IntRange(0, 64)), "none"),
    metavar="N,...|none",
    default="1,4,8",
    help="A row of image loading for each.",
)
@setting(
    "--images",
    type=OrAuto(click.STRING, "generated"),
    metavar="FOLDER|generated",
    default="generated",
    help="What the loaders read.",
)
@setting(
    "--least-speed",
    type=OrAuto(Listed(click.STRING)),
    metavar="X[,KIND=X]|auto",
    default="auto",
    help=f"The relative speed that passes, as in 1.1,loader=0.5. The kinds are {', '.join(_KINDS)}."
    f" auto is {LEAST_SPEED}, or none with a baseline.",
)
@setting(
    "--baseline",
    type=OrAuto(click.STRING, "none"),
    metavar="RUN_ID|none",
    default="none",
    help="An earlier run of speed, from any machine. A row fails if its ratio has got worse.",
)
@setting(
    "--time-budget",
    type=FiniteRange(0, 86_400, min_open=True),
    metavar="SECONDS",
    default=360,
    help="For all rows together.",
)
@timing_options
@click.option("--markdown", metavar="FILE", help="Also write the pull-request comment there.")
@run_options
def speed(context: RunContext, **options: Any) -> None:
    """Time training steps and image loading on two backends, as a table for a pull request.

    --check passes unless a row is marked `fail`.
    """
    from toolkit.features.speed.config import speed_config

    copy = options["markdown"] and context.output_file(options["markdown"], "--markdown")
    config = speed_config(options, context.locate)
    context.pool.start_early(config.eager_sides)
    # Imported only now, so that a mistake is told at once, and the workers start meanwhile.
    from toolkit.features.speed import job, record, report, result
    from toolkit.runs.harness import Plan, execute
    from toolkit.tracking.stored import read_run

    if config.baseline:
        config = result.with_baseline(config, read_run(context.store, config.baseline).result)
    plan = Plan(
        default_name=report.title(config),
        config=config,
        job=job.SpeedTable(config, context.pool),
        record=partial(record.speed_record, config),
        summary=partial(report.summary_lines, config),
        report=partial(report.speed_page, config),
        complaint=report.complaint,
        tables=report.tables,
        files=lambda found: {report.MARKDOWN_FILE: report.markdown_text(config, found)},
        copies={report.MARKDOWN_FILE: copy} if copy else {},
    )
    execute(context, plan)
