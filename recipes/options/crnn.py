"""The options of `train-crnn`, and those that the CRNN commands share."""

from collections.abc import Callable
from functools import partial
from typing import Any

import click

from recipes.options.common import F, optional, setting, switch, with_options
from recipes.options.types import FiniteRange, Listed, OrAuto
from toolkit.core.defaults import GENERATED_LINES

CHAMPION_URI = "models:/crnn@champion"

_COUNT = click.IntRange(1, 2**31)


def _choice(name: str, choices: list[str], text: str) -> Callable[[F], F]:
    return optional(
        name, click.Choice(choices, case_sensitive=False), "|".join(choices), "auto", text
    )


def _number(name: str, kind: Any, default: object, text: str) -> Callable[[F], F]:
    return setting(name, type=kind, metavar="N", default=default, help=text)


_text = partial(optional, kind=click.STRING)
max_cer_option = _number(
    "--max-cer", FiniteRange(0), 0.05, "The most that --check passes, as a fraction."
)
direction_option = _choice(
    "--direction", ["horizontal", "vertical"], "auto is the checkpoint's, or horizontal."
)
stored_alphabet_option = _text(
    "--alphabet",
    metavar="FILE",
    word="auto",
    text="For a .pth of the classic script, which has none.",
)


def training_options(command: F) -> F:
    paths, rate = partial(_text, metavar="PATH,..."), FiniteRange(0, min_open=True)
    options = [
        _choice("--arch", ["compact", "classic"], "auto is the checkpoint's, or compact."),
        direction_option,
        _text(
            "--alphabet",
            metavar="NAME|FILE|TEXT",
            word="auto",
            text="alnum, ascii, digits, a file or the characters. auto is those of the "
            "checkpoint and the data, or alnum.",
        ),
        paths("--data", word="none", text="Labelled lines to train on: label files or folders."),
        paths(
            "--val-data", word="auto", text="auto holds out a tenth of --data, or generates lines."
        ),
        switch("--augment", "yes", "Vary the margins, stretch and stroke weight of real lines."),
        optional(
            "--samples",
            click.IntRange(0, 10**8),
            "N",
            "auto",
            f"Generated lines in an epoch. auto is {GENERATED_LINES}, or 0 with --data alone.",
        ),
        _number("--val-samples", _COUNT, 1000, "Generated lines to validate on."),
        paths(
            "--fonts",
            word="auto",
            text="Font files or folders. auto, also in a list, is 16 Latin faces.",
        ),
        paths("--corpus", word="none", text="Word lists or prose for generated lines."),
        setting(
            "--lengths",
            type=Listed(click.IntRange(1, 150)),
            metavar="LEAST,MOST",
            default="3,8",
            help="Characters in a generated line.",
        ),
        setting(
            "--degradation",
            type=click.Choice(["none", "print", "scan", "mixed"]),
            default="print",
            help="print is blur and noise. scan is black and white, and cut close.",
        ),
        _number("--batch-size", click.IntRange(1, 4096), 32, "Lines in a batch, in each rank."),
        _number("--epochs", _COUNT, 7, "In all, those before a resume too."),
        _choice(
            "--optimizer",
            ["adamw", "adadelta", "sgd"],
            "auto is adamw, or adadelta with --arch classic.",
        ),
        optional("--lr", rate, "X", "auto", "The highest learning rate."),
        optional(
            "--momentum",
            FiniteRange(0, 1, max_open=True),
            "X",
            "auto",
            "SGD's, or AdamW's first beta.",
        ),
        optional("--weight-decay", FiniteRange(0), "X", "auto", "auto depends on the optimizer."),
        optional(
            "--lr-step-size",
            _COUNT,
            "EPOCHS",
            "none",
            "Lower the rate in steps. none is one cycle.",
        ),
        optional("--lr-gamma", rate, "X", "auto", "The factor at each such step."),
        switch("--amp", "no", "Mixed precision."),
        _number(
            "--workers", click.IntRange(0, 64), 1, "Processes that make batches, for each rank."
        ),
        _text(
            "--weights",
            metavar="URI|FILE",
            word="none",
            text="A model or a checkpoint to fine-tune.",
        ),
        _text(
            "--output-dir",
            metavar="FOLDER",
            word="none",
            text="Also keep every epoch's checkpoint there.",
        ),
        _number(
            "--init-epoch",
            click.IntRange(0),
            0,
            "Go on from that epoch's checkpoint in --output-dir.",
        ),
        optional(
            "--world-size", click.IntRange(1, 4096), "N", "auto", "Ranks. auto is torchrun's, or 1."
        ),
        _choice("--dist-backend", ["gloo", "nccl"], "auto is nccl on CUDA."),
        _text(
            "--dist-url",
            metavar="URL",
            word="auto",
            text="Where the ranks meet: env://, tcp:// or file://.",
        ),
        click.option(
            "--local-rank", type=click.IntRange(0), metavar="N", help="As a launcher passes it."
        ),
        switch("--sync-bn", "no", "Share BatchNorm's statistics among ranks, on CUDA."),
        setting(
            "--register",
            type=OrAuto(click.STRING, "none"),
            metavar="NAME|none",
            default="crnn",
            help="The registered model that gains a version.",
        ),
        max_cer_option,
    ]
    return with_options(options, command)
