"""What `train-crnn` and `eval-crnn` are asked to do."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from ...backends.config import WorkerConfig
from ...core.errors import InputError
from .launch import Launch

LAST, BEST = "last.safetensors", "best.safetensors"
# The learning rate and the weight decay.
_USUAL = {"muon": (1e-2, 0.05), "adamw": (4e-3, 0.05), "adadelta": (1.0, 0.0), "sgd": (0.02, 1e-4)}
_MOMENTUM = 0.9
_GAMMA = 0.1
_WARM_UP_SHARE = 0.1


@dataclass(frozen=True)
class Optimisation:
    optimizer: str
    lr: float
    momentum: float | None  # SGD's, or AdamW's first beta
    weight_decay: float
    lr_step_size: int | None  # epochs; None is one cycle
    lr_gamma: float | None

    @classmethod
    def resolve(
        cls,
        optimizer: str,
        lr: float | None,
        momentum: float | None,
        weight_decay: float | None,
        lr_step_size: int | None,
        lr_gamma: float | None,
    ) -> Self:
        """Fill in what is None, and refuse what would have no effect."""
        if optimizer == "adadelta" and momentum is not None:
            raise InputError("Adadelta has no --momentum. Leave it out, or add --optimizer sgd.")
        if lr_gamma is not None and lr_step_size is None:
            raise InputError(
                "--lr-gamma needs --lr-step-size: without, the rate follows one cycle."
            )
        usual_lr, usual_decay = _USUAL[optimizer]
        return cls(
            optimizer,
            lr or usual_lr,
            _MOMENTUM if momentum is None and optimizer != "adadelta" else momentum,
            usual_decay if weight_decay is None else weight_decay,
            lr_step_size,
            (lr_gamma or _GAMMA) if lr_step_size else None,
        )

    def rate(self, step: int, steps_per_epoch: int, epochs: int) -> float:
        """One cycle rises in a line to `lr`, then falls to 0 along half a cosine."""
        if self.lr_step_size and self.lr_gamma:
            return self.lr * self.lr_gamma ** (step // steps_per_epoch // self.lr_step_size)
        total = steps_per_epoch * epochs
        rising = math.ceil(_WARM_UP_SHARE * total)
        if step < rising:
            return self.lr * (step + 1) / rising
        return self.lr * (1 + math.cos(math.pi * (step - rising) / (total - rising))) / 2


@dataclass(frozen=True)
class StartingWeights:
    """Weights to begin with. With an `epoch`, the rest of that training's state too."""

    path: Path
    epoch: int | None = None
    best: Path | None = None  # of the epochs so far
    run_id: str | None = None  # of a run that is resumed


@dataclass(frozen=True)
class TrainConfig(WorkerConfig):
    """Where a part of the design is None, the start or the data decide."""

    arch: str | None
    direction: str | None
    alphabet: str | None
    framing: str | None
    text_order: str | None
    language_model: str | None
    data: list[Path]
    val_data: list[Path]
    image_root: Path | None
    augment: bool
    samples: int  # generated lines in an epoch
    val_samples: int
    fonts: list[Path]
    skip_undrawn: bool
    corpus: list[Path]
    lengths: tuple[int, int]
    degradation: str
    batch_size: int
    epochs: int
    optimisation: Optimisation
    amp: bool
    sync_bn: bool
    workers: int
    launch: Launch
    output_dir: Path | None
    max_cer: float
    start: StartingWeights | None = field(repr=False)
    settings: dict[str, str] = field(repr=False)  # as typed, for a checkpoint to be resumed by


@dataclass(frozen=True)
class EvalConfig(WorkerConfig):
    model: str
    data: list[Path]
    alphabet: str | None
    direction: str | None
    image_root: Path | None
    decoder: str | None
    max_cer: float
    weights: Path = field(repr=False)
    words: list[str] = field(repr=False)


def epoch_file(folder: Path, direction: str, epoch: int, suffix: str = ".safetensors") -> Path:
    return folder / f"crnn.{direction}.{epoch:03}{suffix}"
