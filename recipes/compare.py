"""`samerun compare`."""

from typing import Any

import click

from recipes.options.common import Recipe, RunOptions, locate_input, run_options, setting
from recipes.options.models import MODEL, batch_options, real_inputs
from recipes.options.sides import side_options, timing_options
from recipes.options.types import FiniteRange, OrAuto
from toolkit.core import defaults
from toolkit.core.errors import InputError


@click.command(cls=Recipe)
@setting(
    "--model",
    metavar=MODEL,
    default="resnet50",
    help="A zoo model, or a function without arguments that returns a model. "
    "`a,b` and `all` give one table.",
)
@setting(
    "--candidate-model",
    metavar=MODEL,
    default="same",
    help="The candidate's model, where it is not the same as --model.",
)
@setting(
    "--name-map",
    type=OrAuto(click.STRING),
    metavar="FILE.yaml|auto",
    default="auto",
    help="Lines of `reference.name: candidate.name`. auto is the zoo's map, or equal names.",
)
@setting(
    "--weights",
    type=OrAuto(click.STRING, "seeded"),
    metavar="FILE|seeded",
    default="seeded",
    help="Safetensors or a PyTorch state dict, with the reference's keys.",
)
@side_options
@batch_options(defaults.BATCH_SIZE)
@setting(
    "--steps",
    type=click.IntRange(1, 10_000),
    metavar="N",
    default=defaults.STEPS,
    help="Training steps to compare, in float64 and again in float32.",
)
@setting(
    "--time-budget",
    type=FiniteRange(0, 86_400),
    metavar="SECONDS",
    default=50,
    help="For the timing phase. 0 leaves it out.",
)
@timing_options
@run_options
def compare(**options: Any) -> None:
    """Tell whether two implementations of a model agree, and which is faster.

    Both train on the same weights and batches with Adam at 1e-3: by cross-entropy on class
    scores, and by squared error on any other output. --check passes only when parity is `match`.
    """
    from toolkit.features.compare.request import resolve
    from toolkit.parity.name_map import read_name_map

    run = RunOptions.pop(options)
    pairs = _model_pairs(options.pop("model"), options.pop("candidate_model"))
    if len(pairs) > 1 and (options["weights"] or options["name_map"]):
        raise InputError("--weights and --name-map belong to one model. Give one --model.")
    name_map = options.pop("name_map")
    options |= {
        "name_map": read_name_map(locate_input(name_map)) if name_map else None,
        "inputs": real_inputs(options.pop("inputs")),
        "time_budget_s": options.pop("time_budget"),
        "timeout_s": options.pop("timeout"),
    }
    configs = [
        resolve(
            model=model,
            candidate_model=None if other.lower() == "same" else other,
            locate=locate_input,
            **options,
        )
        for model, other in pairs
    ]

    # Imported only now, so that a mistake in the options is told at once.
    from recipes.compare_plans import comparison_plan, sweep_plan
    from toolkit.runs.harness import execute

    if len(configs) == 1:
        execute(comparison_plan(configs[0]), run)
    else:
        settings = [{"model": model, "candidate_model": other} for model, other in pairs]
        execute(sweep_plan(configs, settings), run)


def _model_pairs(models_text: str, others_text: str) -> list[tuple[str, str]]:
    from toolkit.parity.zoo import split_models

    models, others = (split_models(text, locate_input) for text in (models_text, others_text))
    if [other.lower() for other in others] == ["same"]:
        others *= len(models)
    if len(others) != len(models):
        raise InputError(
            f"--model names {len(models)} and --candidate-model {len(others)}. "
            "Give a candidate for each model, in the same order."
        )
    return list(zip(models, others, strict=True))
