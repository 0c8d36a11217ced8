"""`samerun compare`."""

from typing import Any

import click

from recipes.options.common import Recipe, optional, run_options, setting
from recipes.options.models import MODEL, batch_options, candidate_options
from recipes.options.sides import side_options, timing_options
from recipes.options.types import BUDGET, TEXT, whole
from toolkit.core import defaults
from toolkit.runs.context import RunContext


@click.command(cls=Recipe)
@setting(
    f"--model {MODEL}",
    TEXT,
    "resnet50",
    "A zoo model, or a function without arguments that returns a model. `a,b` and `all` give one "
    "table.",
)
@candidate_options
@optional(
    "--weights FILE",
    TEXT,
    "seeded",
    "Safetensors or a PyTorch state dict, with the reference's keys.",
)
@side_options
@batch_options(defaults.BATCH_SIZE)
@setting(
    "--steps N",
    whole(1, 10_000),
    defaults.STEPS,
    "Training steps to compare, in float64 and float32.",
)
@setting("--time-budget SECONDS", BUDGET, 50, "For the timing phase. 0 leaves it out.")
@timing_options
@run_options
def compare(context: RunContext, **options: Any) -> None:
    """Tell whether two implementations of a model agree, and which is faster.

    Both train on the same weights and batches with Adam at 1e-3: by cross-entropy on class
    scores, and by squared error on any other output. --check passes only when parity is `match`.
    """
    from toolkit.features.compare.config import compare_configs

    models = compare_configs(options, context.locate)
    if len(models) == 1:
        context.pool.start_early(models[0][1].sides)
    # Imported only now, so that a mistake is told at once, and the workers start meanwhile.
    from toolkit.features.compare.plans import comparison_plan, sweep_plan
    from toolkit.runs.harness import execute

    if len(models) == 1:
        execute(context, comparison_plan(context, models[0][1]))
    else:
        execute(context, sweep_plan(context, models))
