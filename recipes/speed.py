"""`samerun speed`."""

from dataclasses import replace
from functools import partial
from typing import Any, get_args

import click

from recipes.options.common import Recipe, optional, run_options, setting
from recipes.options.models import MODEL, candidate_options
from recipes.options.sides import precision_option, settle_budget, side_options, timing_options
from recipes.options.types import SOME_BUDGET, TEXT, Listed, OrAuto, Shape, whole
from toolkit.core.defaults import MIN_SPEED, RowKind
from toolkit.runs.context import RunContext


@click.command(cls=Recipe)
@setting(f"--model {MODEL}", TEXT, "resnet50", "A zoo model, or your own.")
@candidate_options
@side_options()
@setting("--batch-sizes N,...", Listed(whole(1, 65_536)), "16,8,4,2,1", "A row for each.")
@optional(
    "--input-shape C,H,W",
    Shape(),
    "auto",
    "Of one sample. auto is the model's own, but 3,96,96 on a CPU if a zoo model allows it.",
)
@setting("--backward yes|no", click.BOOL, "yes", "Time whole training steps, or only inference.")
@setting(
    "--world-size N",
    whole(1, 64),
    1,
    "Over 1 adds rows under each framework's DDP. OneFlow's listens on every interface.",
)
@setting(
    "--loader-workers N,...|none",
    OrAuto(Listed(whole(0, 64)), "none"),
    "1,4,8",
    "A row of image loading for each.",
)
@optional("--images FOLDER", TEXT, "generated", "What the loaders read.")
@optional(
    "--least-speed X[,KIND=X]",
    Listed(TEXT),
    "auto",
    "The relative speed that passes, as in 1.1,loader=0.5. The kinds are "
    f"{', '.join(get_args(RowKind))}. auto is {MIN_SPEED}, or none with a baseline.",
)
@optional(
    "--baseline RUN",
    TEXT,
    "none",
    "The name or id of an earlier run of speed, from any machine. A row fails if its ratio has "
    "got worse.",
)
@setting("--time-budget SECONDS", SOME_BUDGET, 360, "For all rows together.")
@precision_option
@timing_options
@click.option("--markdown", metavar="FILE", help="Also write the pull-request comment there.")
@run_options
def speed(context: RunContext, **options: Any) -> None:
    """Time training steps and image loading on two backends, as a table for a pull request.

    --check passes unless a row is marked `fail`.
    """
    from toolkit.features.speed.config import speed_config

    copy = options["markdown"] and context.output_file(options["markdown"], "--markdown")
    settle_budget(context, options)
    config = speed_config(options, context.locate)
    context.pool.start_early(config.eager_sides)
    # Imported only now, so that a mistake is told at once, and the workers start meanwhile.
    from toolkit.features.speed import job, record, report, result
    from toolkit.runs.harness import Plan, execute
    from toolkit.tracking.stored import read_run

    if config.baseline:
        baseline = read_run(context.store, config.baseline)
        context.settings["baseline"] = baseline.id  # a name may come to mean another run
        config = result.with_baseline(replace(config, baseline=baseline.id), baseline.result)
    plan = Plan(
        default_name=report.title(config),
        config=config,
        job=job.SpeedTable(config, context.pool),
        record=record.speed_record,
        summary=partial(report.summary_lines, config),
        report=partial(report.speed_page, config),
        complaint=report.complaint,
        tables=report.tables,
        files=lambda found: {report.MARKDOWN_FILE: report.markdown_text(config, found)},
        copies={report.MARKDOWN_FILE: copy} if copy else {},
    )
    execute(context, plan)
