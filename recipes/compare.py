"""`samerun compare`."""

from functools import partial
from typing import Any

import click

from recipes.options import Recipe, RunOptions, locate_input, run_options, setting
from recipes.types import FiniteRange, OrAuto, Shape
from toolkit.backends.registry import BACKENDS

_BACKEND = click.Choice(list(BACKENDS))
_MODEL = "NAME|FILE.py:FUNC"


@click.command(cls=Recipe)
@setting(
    "--model",
    metavar=_MODEL,
    default="resnet50",
    help="A zoo model, or a function without arguments that returns a classifier.",
)
@setting(
    "--candidate-model",
    metavar=_MODEL,
    default="same",
    help="The candidate's model, where it is not the same as --model.",
)
@setting("--reference", type=_BACKEND, default="torch", help="The side that is trusted.")
@setting("--candidate", type=_BACKEND, default="oneflow", help="The side that is tested.")
@setting(
    "--batch-size", type=click.IntRange(1), metavar="N", default=2, help="Samples in each step."
)
@setting(
    "--input-shape",
    type=OrAuto(Shape()),
    metavar="C,H,W|auto",
    default="auto",
    help="Of one sample. auto is 3,224,224, or a zoo model's own size.",
)
@setting(
    "--steps",
    type=click.IntRange(1, 10_000),
    metavar="N",
    default=3,
    help="Training steps to compare, in float64 and again in float32.",
)
@setting(
    "--time-budget",
    type=FiniteRange(0, 86_400),
    metavar="SECONDS",
    default=50,
    help="For the timing phase. 0 leaves it out.",
)
@setting(
    "--margin",
    type=FiniteRange(0, 1, max_open=True),
    metavar="FRACTION",
    default=0.03,
    help="Step times closer than this are equivalent.",
)
@setting(
    "--allocator",
    type=click.Choice(["auto", "steady", "system"]),
    default="auto",
    help="steady times with malloc keeping freed memory, which takes out the chance cost of page "
    "faults. system leaves malloc as in a plain script. auto is steady with glibc.",
)
@run_options
def compare(**options: Any) -> None:
    """Tell whether two implementations of a model agree, and which is faster.

    Both train on the same weights and batches, with cross-entropy and Adam at 1e-3.
    --check passes only when parity is `match`.
    """
    from toolkit.backends.pool import default_threads
    from toolkit.compare.config import CompareConfig
    from toolkit.measure.memory import choose_allocator
    from toolkit.parity.zoo import resolve_model

    run = RunOptions.pop(options)
    model = resolve_model(options.pop("model"), locate_input)
    other = options.pop("candidate_model")
    config = CompareConfig(
        model=model,
        candidate_model=model if other.lower() == "same" else resolve_model(other, locate_input),
        input_shape=options.pop("input_shape") or model.input_shape,
        threads=options.pop("threads") or default_threads(),
        allocator=choose_allocator(options.pop("allocator")),
        time_budget_s=options.pop("time_budget"),
        timeout_s=options.pop("timeout"),
        **options,
    )

    # Imported only now, so that a mistake in the options is told at once.
    from recipes.harness import Plan, execute
    from toolkit.compare.comparison import Comparison
    from toolkit.report.compare_page import compare_page
    from toolkit.report.compare_text import complaint, summary_lines, title
    from toolkit.tracking.compare_record import compare_record

    plan = Plan(
        default_name=title(config),
        config=config,
        job=partial(Comparison, config),
        record=partial(compare_record, config),
        summary=partial(summary_lines, config),
        report=partial(compare_page, config),
        complaint=complaint,
    )
    execute(plan, run)
