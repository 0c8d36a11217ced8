"""`samerun profile-ops`."""

from functools import partial
from typing import Any

import click

from recipes.options.common import Recipe, optional, run_options
from recipes.options.sides import precision_option, settle_budget, side_options, timing_options
from recipes.options.types import BUDGET, POSITIVE, TEXT, Listed
from toolkit.core.defaults import CASE_TIMEOUT_S
from toolkit.runs.context import RunContext


def _list_catalogue(ctx: click.Context, _param: click.Parameter, wanted: bool) -> None:
    if wanted:
        from toolkit.features.ops.catalogue import SUITES

        lines = (
            f"{suite}: {', '.join(names)}" for suite, names in SUITES.items() if suite != "all"
        )
        click.echo("\n".join(click.wrap_text(line, 100, subsequent_indent="  ") for line in lines))
        ctx.exit()


@click.command("profile-ops", cls=Recipe)
@optional("--ops NAME,...", Listed(TEXT), "none", "Of the catalogue, such as relu,median,Adagrad.")
@optional(
    "--suite NAME,...",
    Listed(TEXT),
    "auto",
    "Suites of the catalogue, or all. auto is quick, unless --ops or --spec is given.",
)
@optional("--spec FILE.yaml", TEXT, "none", "Your own operators, inputs, dtypes and arguments.")
@click.option(
    "--list",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_list_catalogue,
    help="Show the suites and their operators, and exit.",
)
@side_options()
@optional(
    "--time-budget SECONDS",
    BUDGET,
    "auto",
    "For the timing phase. 0 leaves it out. auto grows with the number of operators.",
)
@precision_option
@timing_options
@optional(
    "--case-timeout SECONDS",
    POSITIVE,
    "auto",
    f"When a case has hung. auto is {CASE_TIMEOUT_S}, or --timeout if a side compiles.",
)
@run_options
def profile_ops(context: RunContext, **options: Any) -> None:
    """Check and time operators one by one on two backends, and show what of the API that covers.

    A crash or a hang is its case's result. --check passes only when every case is a `match`, or a
    generated bad call that both sides have `refused`.
    """
    from toolkit.features.ops.config import ops_config

    settle_budget(context, options)
    config = ops_config(options, context.locate)
    context.pool.start_early(config.sides)
    # Imported only now, so that a mistake is told at once, and the workers start meanwhile.
    from toolkit.features.ops import job, page, record, report, tables
    from toolkit.runs.harness import Plan, execute

    plan = Plan(
        default_name=report.title(config),
        config=config,
        job=job.Profiling(config, context.pool),
        record=record.ops_record,
        summary=partial(report.summary_lines, config),
        report=partial(page.ops_page, config),
        complaint=report.complaint,
        tables=tables.tables,
        files=partial(tables.files, config),
    )
    execute(context, plan)
