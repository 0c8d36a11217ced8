"""`samerun run`."""

from functools import partial
from typing import Any

import click

from recipes.options.common import SEARCH_BUDGET, Recipe, output_options, setting, switch
from recipes.options.types import whole
from toolkit.runs.context import RunContext, launcher_pid


class _Wrapping(Recipe):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # `mlflow run` gives the command as one word, and its own flags after it.
        ctx.allow_interspersed_args = launcher_pid() is not None
        return super().parse_args(ctx, args)


@click.command(cls=_Wrapping, options_metavar="[OPTIONS] --")
@click.argument("command", nargs=-1, required=True)
@switch("--twice", "no", "Run it a second time, and if the runs differ, find where and why.")
@setting("--every N", whole(1, 10**9), 1, "Take digests only at every Nth step.")
@setting(*SEARCH_BUDGET)
@output_options
def run(context: RunContext, command: tuple[str, ...], **options: Any) -> None:
    """Record a training script as it is: its curves, its source, and digests of every step.

    For example: samerun run --twice -- python train.py --epochs 3

    The streams, the signals and the exit code are the script's. With --twice, --check passes only
    when the runs are identical.
    """
    from toolkit.features.script import report
    from toolkit.features.script.config import script_config
    from toolkit.features.script.foreground import die_of
    from toolkit.features.script.job import ScriptRun
    from toolkit.features.script.record import ScriptFailed
    from toolkit.runs.harness import Plan, execute

    config = script_config(command, context.caller, **options)
    context.settings["command"] = config.command
    job = ScriptRun(config, context)
    plan = Plan(
        default_name=config.title,
        config=config,
        job=job,
        record=job.record,
        summary=partial(report.summary_lines, config.title),
        report=partial(report.page, config.title),
        complaint=report.complaint,
        owns_stdout=False,
    )
    try:
        execute(context, plan)
    except ScriptFailed as failure:
        context.close()
        if failure.number:
            die_of(failure.number)
        raise click.exceptions.Exit(failure.exit_code) from None
