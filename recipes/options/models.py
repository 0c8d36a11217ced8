"""The options that say what a model is given, for every recipe that runs one."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from recipes.options.common import F, locate_input, setting
from recipes.options.types import OrAuto, Shape

if TYPE_CHECKING:
    from toolkit.parity.input_files import RealInputs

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


def real_inputs(text: str | None) -> "RealInputs | None":
    """Read the files of --inputs. The name of a file that exists may hold commas."""
    from toolkit.parity.input_files import read_inputs

    if text is None:
        return None
    whole = os.path.isfile(locate_input(text))
    names = [text] if whole else [name.strip() for name in text.split(",") if name.strip()]
    return read_inputs([locate_input(name) for name in names])
