"""`samerun flops`."""

from functools import partial
from typing import Any

import click

from recipes.options.common import Recipe, run_options, setting
from recipes.options.models import MODEL, batch_options
from recipes.options.types import TEXT
from toolkit.runs.context import RunContext


@click.command(cls=Recipe)
@setting(
    f"--model {MODEL}",
    TEXT,
    "resnet50",
    "A torchvision classifier, or a function without arguments that returns a PyTorch model.",
)
@setting(
    f"--oneflow-model {MODEL}|auto|none",
    TEXT,
    "auto",
    "The same model in OneFlow, for flowflops. auto is a zoo model's twin, if it has one.",
)
@batch_options(batch_size=1)
@run_options
def flops(context: RunContext, **options: Any) -> None:
    """Count the FLOPs, MACs and parameters of a forward pass, by module and by kind.

    The figures are for the whole batch, and thop's and flowflops' stand beside them.
    --check passes only when no heavy operator went uncounted.
    """
    from toolkit.features.flops.config import flops_config

    config = flops_config(options, context.locate)
    context.pool.start_early([config.lone_worker("torch")])
    # Imported only now, so that a mistake is told at once, and the workers start meanwhile.
    from toolkit.features.flops import job, record, report
    from toolkit.runs.harness import Plan, execute

    plan = Plan(
        default_name=report.title(config),
        config=config,
        job=job.Counting(config, context.pool),
        record=partial(record.flops_record, config),
        summary=partial(report.summary_lines, config),
        report=partial(report.flops_page, config),
        complaint=report.complaint,
    )
    execute(context, plan)
