"""`samerun compare`."""

from dataclasses import replace
from typing import Any

import click

from recipes.options.common import Recipe, optional
from recipes.options.comparison import comparison_options, comparisons
from recipes.options.types import TEXT
from toolkit.runs.context import RunContext


@click.command(cls=Recipe)
@optional(
    "--base REV", TEXT, "none", "Take the reference from this commit of the model's repository."
)
@comparison_options
def compare(context: RunContext, base: str | None, **options: Any) -> None:
    """Tell whether two implementations of a model agree, and which is faster.

    `match` means that the candidate can take the reference's place: as built, in float64, in
    training mode, and on other batches, sizes and scales. --check passes only on `match`,
    and with --base only if the working tree is not `slower` either.

    --candidate-model may be FILE.onnx or FILE.pt2, and chooses --candidate if that is left out. A
    .pt2 can hold code, as a .py does: give only one that you trust. Lists in --candidate,
    --candidate-dtype or --candidate-model give one table and one plot.
    """
    copy = options["markdown"] and context.output_file(options["markdown"], "--markdown")
    models = comparisons(context, options, of_commits=bool(base))
    if base:
        from toolkit.features.compare.base import History

        for index, (settings, config) in enumerate(models):
            history = History(config, context.caller, context.usage.original)
            commit = history.repository.commit(base, "--base")
            revision = history.lay_out(commit, context.scratch_folder())
            models[index] = settings, replace(config, base=revision)
        context.settings["base"] = commit.id  # a branch may move
    if len(models) == 1:
        context.pool.start_early(models[0][1].sides)
    # Imported only now, so that a mistake is told at once, and the workers start meanwhile.
    from toolkit.features.compare.plans import comparison_plan, sweep_plan
    from toolkit.report.markdown import COMMENT_FILE
    from toolkit.runs.harness import execute

    copies = {COMMENT_FILE: copy} if copy else {}
    if len(models) == 1:
        execute(context, replace(comparison_plan(context, models[0][1]), copies=copies))
    else:
        execute(context, replace(sweep_plan(context, models), copies=copies))
