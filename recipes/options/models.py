"""The options that say what a model is given, for every recipe that runs one."""

from collections.abc import Callable

from recipes.options.common import F, group, optional, setting
from recipes.options.types import TEXT, Shape, whole

MODEL = "NAME|FILE.py:FUNC"

candidate_options = group(
    setting(f"--candidate-model {MODEL}", TEXT, "same", "The candidate's, if it is not --model."),
    optional(
        "--name-map FILE.yaml",
        TEXT,
        "auto",
        "Lines of `reference.name: candidate.name`. auto is the zoo's map, or equal names.",
    ),
)


def batch_options(batch_size: int) -> Callable[[F], F]:
    noise = "Of one sample of noise. auto is 3,224,224, or a zoo model's own size."
    real = "Real inputs in .npy or .npz files: an array for each argument, samples first."
    return group(
        setting("--batch-size N", whole(1), batch_size, "Samples in each batch."),
        optional("--input-shape C,H,W", Shape(), "auto", noise),
        optional("--inputs FILE[,FILE]", TEXT, "noise", real),
    )
