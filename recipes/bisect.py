"""`samerun bisect`."""

from functools import partial
from typing import Any

import click

from recipes.options.common import Recipe, setting
from recipes.options.comparison import comparison_options, comparisons
from recipes.options.types import TEXT
from toolkit.core.errors import InputError
from toolkit.runs.context import RunContext


@click.command(cls=Recipe)
@setting("--good REV", TEXT, "none", "A commit from before the change.")
@setting("--bad REV", TEXT, "HEAD", "A later commit that has it.")
@setting("--on", click.Choice(["parity", "speed"]), "parity", "Other results, or a slowdown.")
@comparison_options
def bisect(context: RunContext, good: str, bad: str, **options: Any) -> None:
    """Find the commit that changed a model's results, or slowed it down, and name the layer.

    Commits that do not build are skipped, and the culprit is tested again against its parent.
    After an interruption, the same command goes on. --time-budget is for each commit. --check
    passes only when one commit is named.
    """
    from toolkit.features.bisect.config import BisectConfig
    from toolkit.features.compare.base import History

    copy = options["markdown"] and context.output_file(options["markdown"], "--markdown")
    (_, comparison), *others = comparisons(context, options, of_commits=True)
    if good == "none":
        raise InputError("Give --good, a commit from before the change.")
    if others:
        raise InputError("bisect takes one model and one candidate.")
    if options["on"] == "speed" and not comparison.time_budget_s:
        raise InputError("--on speed needs a --time-budget above 0.")
    history = History(comparison, context.caller, context.usage.original)
    ends = history.repository.commit(good, "--good"), history.repository.commit(bad, "--bad")
    context.settings |= {"good": ends[0].id, "bad": ends[1].id}  # a branch may move
    config = BisectConfig(*ends, options["on"], comparison)
    # Imported only now, so that a mistake is told at once.
    from toolkit.features.bisect import job, report
    from toolkit.report.markdown import COMMENT_FILE
    from toolkit.runs.harness import Plan, execute

    plan = Plan(
        default_name=report.title(config),
        config=config,
        job=job.Bisection(config, history, context),
        record=report.bisect_record,
        summary=partial(report.summary_lines, config),
        report=partial(report.bisect_page, config),
        complaint=report.complaint,
        comment=partial(report.markdown_text, config),
        copies={COMMENT_FILE: copy} if copy else {},
    )
    execute(context, plan)
