"""An optimizer's settings, and the learning rate as a function of the step alone."""

import math
from dataclasses import dataclass
from typing import Self

from ...core.errors import InputError

# The learning rate and the weight decay.
_USUAL = {"adamw": (4e-3, 0.05), "adadelta": (1.0, 0.0), "sgd": (0.02, 1e-4)}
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
