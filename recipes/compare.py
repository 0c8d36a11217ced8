"""`samerun compare`."""

from typing import Any

import click
from click.core import ParameterSource

from recipes.options.common import Recipe, optional, run_options, setting
from recipes.options.models import MODEL, batch_options, candidate_options
from recipes.options.sides import side_options, timing_options
from recipes.options.types import BUDGET, TEXT, Listed, OrAuto, whole
from toolkit.core import defaults
from toolkit.runs.context import RunContext

_DTYPE, _DEVICE = click.Choice(defaults.DTYPES), click.Choice(["cpu", "cuda"])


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
@side_options(several=True)
@optional(
    "--reference-dtype float32|bfloat16|float16|int8",
    _DTYPE,
    "auto",
    "Cast it to this. auto is as it is built.",
)
@optional(
    "--candidate-dtype float32|bfloat16|float16|int8",
    Listed(click.Choice([*defaults.DTYPES, "auto"]), drops_repeats=False),
    "auto",
    "The same. It is judged and timed in its dtype.",
)
@optional("--reference-device cpu|cuda", _DEVICE, "auto", "Its own device. auto is --device.")
@optional("--candidate-device cpu|cuda", _DEVICE, "auto", "The same.")
@optional(
    "--dynamic-axes N[,N]|none",
    OrAuto(Listed(whole(0, 7)), "none", ()),
    "auto",
    "The inputs' axes that an export leaves free. auto is the batch, and a sequence's length.",
)
@setting(
    "--quantiser",
    click.Choice(defaults.QUANTISERS),
    "auto",
    "ONNX Runtime's, for int8. auto is static for a model with convolutions.",
)
@optional("--keep-float LAYER[,LAYER]", Listed(TEXT), "none", "Layers that it leaves alone.")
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
    training mode, and on other batches, sizes and scales. --check passes only on `match`.

    --candidate-model may be FILE.onnx or FILE.pt2, and chooses --candidate if that is left out. A
    .pt2 can hold code, as a .py does: give only one that you trust. Lists in --candidate,
    --candidate-dtype or --candidate-model give one table and one plot.
    """
    from toolkit.features.compare.config import compare_configs

    source = click.get_current_context().get_parameter_source
    unset = [role for role in ("reference", "candidate") if source(role) is ParameterSource.DEFAULT]
    models = compare_configs(options | dict.fromkeys(unset), context.locate, context.find)
    for role in unset:
        chosen = [settings[role] for settings, _ in models]
        context.settings[role] = chosen[0] if len(set(chosen)) == 1 else ",".join(chosen)
    if len(models) == 1:
        context.pool.start_early(models[0][1].sides)
    # Imported only now, so that a mistake is told at once, and the workers start meanwhile.
    from toolkit.features.compare.plans import comparison_plan, sweep_plan
    from toolkit.runs.harness import execute

    if len(models) == 1:
        execute(context, comparison_plan(context, models[0][1]))
    else:
        execute(context, sweep_plan(context, models))
