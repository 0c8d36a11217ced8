"""The options that say what a model is given, for every recipe that runs one."""

from collections.abc import Callable

import click

from recipes.options.common import F, setting
from recipes.options.types import OrAuto, Shape

MODEL = "NAME|FILE.py:FUNC"


def batch_options(batch_size: int) -> Callable[[F], F]:
    size = setting(
        "--batch-size",
        type=click.IntRange(1),
        metavar="N",
        default=batch_size,
        help="Samples in each batch.",
    )
    shape = setting(
        "--input-shape",
        type=OrAuto(Shape()),
        metavar="C,H,W|auto",
        default="auto",
        help="Of one sample of noise. auto is 3,224,224, or a zoo model's own size.",
    )
    inputs = setting(
        "--inputs",
        type=OrAuto(click.STRING, "noise"),
        metavar="FILE[,FILE]|noise",
        default="noise",
        help="Real inputs in .npy or .npz files: an array for each argument, samples first.",
    )
    return lambda command: size(shape(inputs(command)))
