"""The options of one comparison, which `compare` and `bisect` share."""

from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from recipes.options.common import group, optional, run_options, setting
from recipes.options.models import MODEL, batch_options, candidate_options
from recipes.options.sides import precision_option, settle_budget, side_options, timing_options
from recipes.options.types import BUDGET, TEXT, Listed, OrAuto, whole
from toolkit.core import defaults
from toolkit.runs.context import RunContext

if TYPE_CHECKING:
    from toolkit.features.compare.config import CompareConfig

_DTYPE, _DEVICE = click.Choice(defaults.DTYPES), click.Choice(["cpu", "cuda"])

comparison_options = group(
    setting(
        f"--model {MODEL}",
        TEXT,
        "resnet50",
        "A zoo model, or a function without arguments that returns a model. `a,b` and `all` give "
        "one table.",
    ),
    candidate_options,
    optional(
        "--weights FILE|own",
        TEXT,
        "seeded",
        "Safetensors or a PyTorch state dict, with the reference's keys. own keeps each side's.",
    ),
    optional(
        "--convert FILE.py:FUNC",
        TEXT,
        "none",
        "Makes the candidate's dict of arrays from the reference's.",
    ),
    side_options(several=True),
    optional(
        "--reference-dtype float32|bfloat16|float16|int8",
        _DTYPE,
        "auto",
        "Cast it to this. auto is as it is built.",
    ),
    optional(
        "--candidate-dtype float32|bfloat16|float16|int8",
        Listed(click.Choice([*defaults.DTYPES, "auto"]), drops_repeats=False),
        "auto",
        "The same. It is judged and timed in its dtype.",
    ),
    optional("--reference-device cpu|cuda", _DEVICE, "auto", "Its own device. auto is --device."),
    optional("--candidate-device cpu|cuda", _DEVICE, "auto", "The same."),
    optional(
        "--dynamic-axes N[,N]|none",
        OrAuto(Listed(whole(0, 7)), "none", ()),
        "auto",
        "The inputs' axes that an export leaves free. auto is the batch, and a sequence's length.",
    ),
    setting(
        "--quantiser",
        click.Choice(defaults.QUANTISERS),
        "auto",
        "ONNX Runtime's, for int8. auto is static for a model with convolutions.",
    ),
    optional("--keep-float LAYER[,LAYER]", Listed(TEXT), "none", "Layers that it leaves alone."),
    setting("--mode", click.Choice(defaults.MODES), "auto", "auto trains where both sides can."),
    setting(
        "--probes", click.Choice(defaults.PROBES), "auto", "Try other batches, sizes and scales."
    ),
    setting(
        "--save-checkpoint",
        click.Choice(["auto", "yes", "no"]),
        "auto",
        "Keep the starting weights. auto does up to 50 million.",
    ),
    batch_options(defaults.BATCH_SIZE),
    setting(
        "--steps N",
        whole(1, 10_000),
        defaults.STEPS,
        "Training steps to compare, in float64 and float32.",
    ),
    setting("--time-budget SECONDS", BUDGET, 50, "The most for the timing phase. 0 leaves it out."),
    precision_option,
    timing_options,
    click.option("--markdown", metavar="FILE", help="Also write the pull-request comment there."),
    run_options,
)


def comparisons(
    context: RunContext, options: dict[str, Any], of_commits: bool
) -> list[tuple[dict[str, str], "CompareConfig"]]:
    """Between commits, both sides have one backend unless both are named."""
    from toolkit.features.compare.config import compare_configs

    source = click.get_current_context().get_parameter_source
    unset = [role for role in ("reference", "candidate") if source(role) is ParameterSource.DEFAULT]
    chosen = dict.fromkeys(unset)
    if of_commits:
        backend = options["reference"] if "candidate" in unset else options["candidate"][0]
        chosen = {role: backend if role == "reference" else [backend] for role in unset}
    settle_budget(context, options)
    models = compare_configs(options | chosen, context.locate, context.find)
    for role in unset:
        names = [settings[role] for settings, _ in models]
        context.settings[role] = names[0] if len(set(names)) == 1 else ",".join(names)
    return models
