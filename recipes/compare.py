"""`samerun compare`."""

from typing import Any

import click
from click.core import ParameterSource

from recipes.options.common import Recipe, optional, run_options, setting
from recipes.options.models import MODEL, batch_options, candidate_options
from recipes.options.sides import side_options, timing_options
from recipes.options.types import BUDGET, TEXT, whole
from toolkit.core import defaults
from toolkit.runs.context import RunContext

_DTYPE = click.Choice(defaults.DTYPES)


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
    "--weights FILE|own",
    TEXT,
    "seeded",
    "Safetensors or a PyTorch state dict, with the reference's keys. own keeps each side's.",
)
@optional(
    "--convert FILE.py:FUNC",
    TEXT,
    "none",
    "Makes the candidate's dict of arrays from the reference's.",
)
@side_options
@optional(
    "--reference-dtype float32|bfloat16|float16",
    _DTYPE,
    "auto",
    "Cast it to this. auto is as it is built.",
)
@optional(
    "--candidate-dtype float32|bfloat16|float16",
    _DTYPE,
    "auto",
    "The same. It is judged and timed in its dtype.",
)
@setting("--mode", click.Choice(defaults.MODES), "auto", "auto trains where both sides can.")
@setting("--probes", click.Choice(defaults.PROBES), "auto", "Try other batches, sizes and scales.")
@setting(
    "--save-checkpoint",
    click.Choice(["auto", "yes", "no"]),
    "auto",
    "Keep the starting weights. auto does up to 50 million.",
)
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

    `match` means that the candidate can take the reference's place: as built, in float64, in
    training mode, and on other batches, sizes and scales. A PyTorch file as --candidate-model makes
    --candidate torch. --check passes only when parity is `match`.
    """
    from toolkit.features.compare.config import candidate_for, compare_configs

    if click.get_current_context().get_parameter_source("candidate") is ParameterSource.DEFAULT:
        chosen = candidate_for(options["candidate_model"], context.find)
        options["candidate"] = context.settings["candidate"] = chosen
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
