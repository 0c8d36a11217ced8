"""What training and scoring a CRNN give. Any part may still be empty."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

from ...backends.devices import DeviceChoice
from ...core.job import Repeats
from .real_lines import Skipped
from .samerun_crnn.lines import Design
from .scoring import Score

# Paths, and what follows from the weights alone.
_CONTEXT = ("device", "skipped.*.image", "skipped.*.detail", "worst", "confusions")


@dataclass(frozen=True)
class EvalResult(Score):
    device: DeviceChoice | None = None
    design: Design | None = None
    weights_sha256: str | None = None
    data_sha256: str | None = None  # of the real images and labels that were used
    skipped: tuple[Skipped, ...] = ()
    skipped_counts: dict[str, int] = field(default_factory=dict)  # by reason

    repeats: ClassVar = Repeats(context=_CONTEXT, times=("lines_per_s",))


@dataclass(frozen=True)
class Progress:
    """Some training steps, over all ranks."""

    step: int  # taken by their end
    loss: float
    lr: float
    lines: int
    seconds: float
    waited_s: float  # for batches


@dataclass(frozen=True)
class Epoch:
    epoch: int  # counted from 1
    step: int  # taken by its end
    loss: float
    lr: float
    cer: float
    exact_match: float
    images_per_s: float
    data_wait: float  # the share of the loop's time
    weights: dict[str, Any]  # a histogram of each matrix


@dataclass(frozen=True)
class Registration:
    name: str
    version: str
    is_champion: bool
    holder_version: str | None  # of the champion before this run
    holder_cer: float | None  # on this run's validation lines


@dataclass(frozen=True)
class TrainResult(EvalResult):
    """The score is that of the best epoch. `weights_sha256` is of the last."""

    start_sha256: str | None = None
    flops: int | None = None  # of one line of `FLOPS_LENGTH_PX`
    params: int | None = None
    real_lines: int | None = None
    validation: str | None = None
    reads: str | None = None  # in words: its characters, and the lines that it knows
    epochs: tuple[Epoch, ...] = ()
    best_epoch: int | None = None
    model_uri: str | None = None
    registration: Registration | None = None

    repeats: ClassVar = Repeats(
        context=(
            *_CONTEXT,
            "start_sha256",
            "model_uri",
            "registration",
            "reads",
            "epochs.*.weights",
        ),
        times=("lines_per_s", "epochs.*.images_per_s", "epochs.*.data_wait"),
    )


FLOPS_LENGTH_PX = 128
