"""What one training step gave on both sides."""

from dataclasses import dataclass
from typing import Self

from ..worker.protocols import StepOutput
from .tensors import joint_gap


@dataclass(frozen=True)
class Step:
    """Both losses, and how far the candidate's output is from the reference's."""

    step: int
    reference_loss: float
    candidate_loss: float
    loss_difference: float  # absolute
    output_largest: float  # absolute
    output_mean: float  # absolute
    output_relative: float  # L2 norm of the difference over that of the reference

    @classmethod
    def of(cls, step: int, reference: StepOutput, candidate: StepOutput) -> Self:
        gap = joint_gap(reference.output, candidate.output)
        losses = reference.loss, candidate.loss
        return cls(
            step, *losses, abs(losses[0] - losses[1]), gap.largest, gap.mean, gap.relative_l2()
        )
