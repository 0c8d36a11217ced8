"""The options of `train-crnn`, and those that the CRNN commands share."""

from collections.abc import Callable

import click

from recipes.options.common import F, group, optional, setting, switch
from recipes.options.types import FRACTION, POSITIVE, TEXT, FiniteRange, Listed, whole
from toolkit.core.defaults import CHAMPION_URI, GENERATED_LINES, GENERATED_LINES_WITH_MUON

_COUNT = whole(1, 2**31)


def _choice(flag: str, choices: str, text: str) -> Callable[[F], F]:
    kind = click.Choice(choices.split("|"), case_sensitive=False)
    return optional(f"{flag} {choices}", kind, "auto", text)


max_cer_option = setting(
    "--max-cer N", FiniteRange(0), 0.05, "The most that --check passes, as a fraction."
)
_direction = _choice(
    "--direction", "horizontal|vertical", "auto is the checkpoint's, or horizontal."
)
stored_model_options = group(
    setting("--model URI|FILE|builtin", TEXT, CHAMPION_URI, "A model or a checkpoint."),
    optional("--alphabet FILE", TEXT, "auto", "For a .pth of the classic script, which has none."),
    _direction,
)
decoding_options = group(
    _choice("--decoder", "greedy", "auto is a beam search, given a language model or --words."),
    optional("--words FILE", TEXT, "none", "Words to prefer where the network is in doubt."),
)
image_root_option = optional(
    "--image-root FOLDER", TEXT, "auto", "Where the paths in label files start."
)
design_options = group(
    _choice("--arch", "compact|document|classic", "auto is the checkpoint's, or compact."),
    _direction,
    _choice("--framing", "ink|whole", "ink finds and levels the text. whole scales the image."),
    _choice("--text-order", "logical|visual", "Of right-to-left labels: as typed, or reversed."),
    _choice("--language-model", "yes|no", "Learn one from the texts. auto keeps the checkpoint's."),
    optional(
        "--alphabet NAME|FILE|TEXT",
        TEXT,
        "auto",
        "alnum, ascii, digits, latin, cyrillic, greek, hebrew, a file or the characters. auto is "
        "those of the checkpoint and the data, or alnum.",
    ),
)
data_options = group(
    optional(
        "--data PATH,...", TEXT, "none", "Labelled lines to train on: label files or folders."
    ),
    optional("--val-data PATH,...", TEXT, "auto", "auto is a tenth of --data, or generated lines."),
    image_root_option,
    switch("--augment", "yes", "Vary the margins, stretch and stroke weight of real lines."),
    optional(
        "--samples N",
        whole(0, 10**8),
        "auto",
        f"Generated lines in an epoch. auto is {GENERATED_LINES_WITH_MUON} with muon, "
        f"{GENERATED_LINES} with another optimizer, or 0 with --data alone.",
    ),
    setting("--val-samples N", _COUNT, 1000, "Generated lines to validate on."),
    optional(
        "--fonts PATH,...",
        TEXT,
        "auto",
        "Font files or folders. auto, also in a list, is 16 Latin faces.",
    ),
    switch("--skip-undrawn", "no", "Generate no character that the fonts lack, and go on."),
    optional("--corpus PATH,...", TEXT, "none", "Word lists or prose for generated lines."),
    setting("--lengths MIN,MAX", Listed(whole(1, 150)), "3,8", "Characters in a generated line."),
    setting(
        "--degradation",
        click.Choice(["none", "print", "scan", "mixed", "document"]),
        "print",
        "print is blur and noise. scan is black and white, and cut close. document is widest.",
    ),
)
training_options = group(
    setting("--batch-size N", whole(1, 4096), 32, "Lines in a batch, in each rank."),
    setting("--epochs N", _COUNT, 7, "In all, those before a resume too."),
    _choice(
        "--optimizer",
        "muon|adamw|adadelta|sgd",
        "auto is muon, or adamw for --weights, or adadelta for classic.",
    ),
    optional("--lr X", POSITIVE, "auto", "The highest learning rate."),
    optional("--momentum X", FRACTION, "auto", "SGD's, or AdamW's first beta."),
    optional("--weight-decay X", FiniteRange(0), "auto", "auto depends on the optimizer."),
    optional(
        "--lr-step-size EPOCHS", _COUNT, "none", "Lower the rate in steps. none is one cycle."
    ),
    optional("--lr-gamma X", POSITIVE, "auto", "The factor at each such step."),
    switch("--amp", "no", "Mixed precision."),
    setting("--workers N", whole(0, 64), 1, "Processes that make batches, for each rank."),
    optional("--weights URI|FILE|builtin", TEXT, "none", "A model or a checkpoint to fine-tune."),
    optional("--output-dir FOLDER", TEXT, "none", "Also keep every epoch's checkpoint there."),
    setting("--init-epoch N", whole(0), 0, "Go on from that epoch's checkpoint in --output-dir."),
)
rank_options = group(
    optional("--world-size N", whole(1, 4096), "auto", "Ranks. auto is torchrun's, or 1."),
    _choice("--dist-backend", "gloo|nccl", "auto is nccl on CUDA."),
    optional("--dist-url URL", TEXT, "auto", "Where the ranks meet: env://, tcp:// or file://."),
    click.option("--local-rank", type=whole(0), metavar="N", help="As a launcher passes it."),
    switch("--sync-bn", "no", "Share BatchNorm's statistics among ranks, on CUDA."),
)
