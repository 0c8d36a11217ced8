"""Float32 precision: both sides train freely from one start, each held against its float64 self."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..backends.proxy import together
from ..core.arrays import Output
from .batches import Batches
from .pair import Pair
from .tensors import joint_gap
from .verdict import Step

# Sound kernels that sum in another order differ by a few times. Half precision costs a thousand.
_FINDING_FACTOR = 30
_NEGLIGIBLE_ERROR = 1e-5


@dataclass(frozen=True)
class Precision:
    """The errors are relative L2 errors of a side's output against float64, by step."""

    finding: str | None = None
    reference_errors: tuple[float, ...] = ()
    candidate_errors: tuple[float, ...] = ()
    steps: tuple[Step, ...] = ()


def precision_finding(reference_error: float, candidate_error: float) -> str | None:
    """Name a side that is far less precise than the other."""
    errors = {"reference": reference_error, "candidate": candidate_error}
    better, worse = sorted(errors, key=errors.__getitem__)
    if errors[worse] <= max(_FINDING_FACTOR * errors[better], _NEGLIGIBLE_ERROR):
        return None
    return f"the {worse} is far less precise in float32 than the {better}"


def train_freely(
    pair: Pair, batches: Batches, classes: int | None, float64_outputs: Sequence[Sequence[Output]]
) -> Iterator[Precision]:
    """Repeat the float64 steps on a float32 pair, and yield the result so far after each."""
    steps: list[Step] = []
    errors: tuple[list[float], list[float]] = [], []
    for index, exact_outputs in enumerate(float64_outputs):
        answers = together(side.differentiate for side in pair.sides)(
            batches.training(index, classes)
        )
        together(side.update for side in pair.sides)()
        steps.append(Step.of(index, *answers))
        for side, exact, answer in zip(errors, exact_outputs, answers, strict=True):
            side.append(joint_gap(exact, answer.output).relative_l2())
        # Judged on the first step: after it, Adam makes any rounding grow chaotically.
        finding = precision_finding(errors[0][0], errors[1][0])
        yield Precision(finding, tuple(errors[0]), tuple(errors[1]), tuple(steps))
