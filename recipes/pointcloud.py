"""`samerun pointcloud`."""

from functools import partial
from typing import Any

import click

from recipes.options.cloud import CloudRecipe, cloud_options
from recipes.options.common import run_options
from recipes.options.sides import timing_options
from toolkit.runs.context import RunContext


@click.command(cls=CloudRecipe)
@cloud_options
@timing_options
@run_options
def pointcloud(context: RunContext, **options: Any) -> None:
    """Time and count Point Transformer V3 or your own point-cloud model, and label a scan.

    With no options, that is the ScanNet base model with seeded weights, on a generated room.
    --check passes if the logits are finite, and a binary model is faster than its float twin.
    """
    from toolkit.features.pointcloud.config import cloud_config
    from toolkit.features.pointcloud.inputs import prepare_inputs
    from toolkit.features.pointcloud.label_files import artifact_name

    saved = {
        what: context.output_file(name, f"--save-{what}")
        for what in ("logits", "input", "labels")
        if (name := options[f"save_{what}"])
    }
    config = cloud_config(context, options)
    labels_file = artifact_name(saved["labels"], config.input) if "labels" in saved else ""
    prepared = prepare_inputs(config, context.pool)
    context.pool.start_early(config.workers)
    # Imported only now, so that a mistake is told at once, and the workers start meanwhile.
    from toolkit.features.pointcloud import job, page, record, report
    from toolkit.runs.harness import Plan, execute

    names = {"logits": page.LOGITS_FILE, "input": page.INPUT_FILE, "labels": labels_file}
    copies = {names[what]: path for what, path in saved.items()}
    views = page.CloudViews(config, prepared.batches[-1][0], list(copies))
    plan = Plan(
        default_name=report.title(config),
        config=config,
        job=job.Measuring(config, prepared, context.pool),
        record=record.cloud_record,
        summary=partial(report.summary_lines, config),
        report=views.page,
        complaint=report.complaint,
        tables=report.stored_tables,
        files=views.files,
        copies=copies,
    )
    execute(context, plan)
