"""Turns the checks into match, mismatch or inconclusive."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from ..core.errors import some
from ..worker.protocols import StepOutput
from .tensors import Gap, group_errors, joint_gap

# Clean zoo models stay under 1e-6, and the subtlest real faults show at 1e-4.
TOLERANCE = 1e-5
# An output must move by this many tolerances between two batches, or it could not show a fault.
_MIN_SENSITIVITY = 10
# Under the float32 rule, a tolerance wider than this would let plain faults through.
WIDEST_TOLERANCE = 0.1

Verdict = Literal["match", "mismatch", "inconclusive"]
_BY_GRAVITY = "match", "inconclusive", "mismatch"
RuleName = Literal["float64", "float32"]

# What is compared, and the phase of training that it belongs to.
PHASES = {
    "eval_output": "forward",
    "output": "forward",
    "loss": "forward",
    "buffers": "buffers",
    "gradients": "backward",
    "input_gradients": "backward",
    "update": "optimizer",
}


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


@dataclass(frozen=True)
class Check:
    """One group of tensors at one step, represented by its worst."""

    quantity: str
    step: int
    tensors: int
    over_tolerance: int
    worst_tensor: str
    error: float
    defect: str | None
    reference_finite: bool
    # The error that rounding alone could cause here. In float64, measured only after a failure.
    rounding_noise: float | None = None
    tolerance: float = TOLERANCE

    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance and not self.defect

    @property
    def is_fault(self) -> bool:
        return not self.passed and bool(self.defect or self.error > (self.rounding_noise or 0))


def summarise(
    quantity: str, step: int, gaps: Mapping[str, Gap], tolerance: float = TOLERANCE
) -> Check:
    errors = group_errors(gaps, has_zeros=quantity == "gradients")
    worst = max(errors, key=errors.__getitem__)
    over = sum(error > tolerance for error in errors.values())
    finite = all(gap.reference_finite for gap in gaps.values())
    error, defect = errors[worst], gaps[worst].defect
    return Check(quantity, step, len(gaps), over, worst, error, defect, finite, None, tolerance)


@dataclass(frozen=True)
class Fault:
    """`layer` is "" for the model's own code, and None where no layer has been singled out."""

    layer: str | None
    phase: str
    cause: str
    step: int
    error: float
    settings: dict[str, tuple[Any, Any]] = field(default_factory=dict)  # reference, candidate
    cured: bool | None = None  # whether the reference's settings made the layer agree
    source: str | None = None  # file:line, in the candidate's code
    layers: tuple[str, ...] = ()  # all of them, where a graph has made one node of several
    origin: Literal["graph", "optimiser"] | None = None  # in a graph: as stored, or as it is run


@dataclass(frozen=True)
class LayerError:
    """The worst error of a layer's own code, given the reference's input."""

    layer: str
    error: float


@dataclass(frozen=True)
class Agreement:
    """Of the first output, over so many samples."""

    cosine: float  # the mean of the samples'
    top1: float | None  # the share of rows with their largest value in the same place
    error: float  # relative L2
    samples: int


@dataclass(frozen=True)
class Stage:
    name: str
    verdict: Verdict
    reason: str


@dataclass(frozen=True)
class Parity:
    verdict: Verdict = "inconclusive"
    reason: str = "not measured"
    faults: tuple[Fault, ...] = ()
    tolerance: float = TOLERANCE
    largest_error: float | None = None
    input_sensitivity: float | None = None
    without_gradient: tuple[str, ...] = ()
    steps: tuple[Step, ...] = ()
    checks: tuple[Check, ...] = ()
    layers: tuple[LayerError, ...] = ()
    location_error: str | None = None  # why the search for faulty layers ended early
    rule: str = "float64"  # the coarsest dtype that the verdict rests on
    untested: tuple[str, ...] = ()  # what the verdict says nothing about, in words
    stages: tuple[Stage, ...] = ()
    steps_dtype: RuleName = "float64"  # of `steps` and `checks`
    input_checks: tuple[Check, ...] = ()  # of the gradients of the inputs
    agreement: Agreement | None = None
    sensitive: tuple[LayerError, ...] = ()  # below float32: each layer's own error, worst first


def amount_text(error: float, defect: str | None) -> str:
    return defect or f"relative error {error:.1e}"


def fault_text(fault: Fault) -> str:
    names = [layer or "the model itself" for layer in fault.layers or [fault.layer]]
    place = "" if fault.layer is None else f"{some(names, 4).replace(', ', ' + ')}, "
    patch = {None: "", True: "; patching that cures it", False: "; patching that does not cure it"}
    return f"{place}{fault.phase}: {fault.cause}{patch[fault.cured]}"


def fault_line(fault: Fault) -> str:
    return fault_text(fault) + (f" ({fault.source})" if fault.source else "")


def worst_of(parity: Parity, stages: Sequence[Stage], faults: Sequence[Fault]) -> Parity:
    """Give it the verdict of the first of the worst stages, and a mismatch its faults."""
    worst = max(stages, key=lambda stage: _BY_GRAVITY.index(stage.verdict))
    if worst.verdict != "mismatch" or not faults:
        return replace(parity, verdict=worst.verdict, reason=worst.reason)
    more = f" (the first of {len(faults)} faults)" if len(faults) > 1 else ""
    return replace(
        parity, verdict="mismatch", reason=fault_text(faults[0]) + more, faults=(*faults,)
    )


def ranked(errors: Iterable[LayerError]) -> tuple[LayerError, ...]:
    return tuple(sorted(errors, key=lambda one: -one.error))


def find_faults(checks: Sequence[Check]) -> tuple[Fault, ...]:
    first: dict[str, Check] = {}
    for check in checks:
        if check.is_fault:
            first.setdefault(PHASES[check.quantity], check)
    return tuple(map(fault_of, first.values()))


def fault_of(check: Check) -> Fault:
    return Fault(None, PHASES[check.quantity], describe(check), check.step, check.error)


def describe(check: Check) -> str:
    amount = amount_text(check.error, check.defect)
    if check.worst_tensor == check.quantity:
        what = "output in evaluation mode" if check.quantity == "eval_output" else check.quantity
        return f"the {what} differs: {amount}"
    plurals = {
        "update": "updates",
        "output": "outputs",
        "eval_output": "outputs in evaluation mode",
    }
    what = plurals.get(check.quantity, check.quantity.replace("_", " "))
    return (
        f"{check.over_tolerance} of {check.tensors} {what} differ, "
        f"worst {check.worst_tensor}: {amount}"
    )


def parity_of(
    checks: Sequence[Check], sensitivity: float, steps_done: int, steps_wanted: int, rule: RuleName
) -> Parity:
    verdict, reason = judge(checks, sensitivity, steps_done, steps_wanted, rule)
    others = [check for check in checks if check.quantity != "input_gradients"]
    return Parity(
        verdict,
        reason,
        faults=find_faults(checks) if verdict == "mismatch" else (),
        tolerance=max(check.tolerance for check in checks),
        largest_error=max(check.error for check in others),
        input_sensitivity=sensitivity,
        checks=tuple(others),
        rule=rule,
        steps_dtype=rule,
        input_checks=tuple(check for check in checks if check not in others),
    )


def judge(
    checks: Sequence[Check],
    sensitivity: float,
    steps_done: int,
    steps_wanted: int,
    rule: RuleName = "float64",
) -> tuple[Verdict, str]:
    """Return the verdict and its reason. `match` needs a test that could have failed."""
    faulty = [check for check in checks if check.is_fault]
    if steps_done > 1 and _may_be_a_kink(faulty):
        return "inconclusive", (
            f"only the gradients of step {faulty[0].step} differ, as they do when rounding puts a "
            "value on the other side of a ReLU's corner. Try another --seed and more --steps"
        )
    if faulty:
        return "mismatch", describe(faulty[0])
    if not all(check.reference_finite for check in checks):
        return "inconclusive", "the reference itself gives NaN or infinity"
    if noisy := [check for check in checks if not check.passed]:
        return "inconclusive", (
            f"{describe(noisy[0])}, but here the model magnifies rounding to "
            f"{noisy[0].rounding_noise:.1e}. Raise --batch-size or --input-shape"
        )
    sharp = [check for check in checks if rule == "float64" or PHASES[check.quantity] != "backward"]
    widest = max(sharp or checks, key=lambda check: check.tolerance)
    if not widest.tolerance <= WIDEST_TOLERANCE:
        return "inconclusive", (
            f"the model magnifies float32's rounding to a tolerance of {widest.tolerance:.1e}, "
            "which would hide a fault. Raise --batch-size or --input-shape"
        )
    if not sensitivity >= _MIN_SENSITIVITY * checks[0].tolerance:
        return "inconclusive", (
            f"the output all but ignores the input (two batches differ by {sensitivity:.1e}), "
            "so a fault could not show"
        )
    if steps_done < steps_wanted:
        return "inconclusive", f"stopped after {steps_done} of {steps_wanted} steps"
    worst = max(sharp, key=lambda check: check.error)
    return "match", f"largest {rule} error {worst.error:.1e}, tolerance {worst.tolerance:.0e}"


def _may_be_a_kink(faulty: Sequence[Check]) -> bool:
    is_backward = all(PHASES[check.quantity] == "backward" and not check.defect for check in faulty)
    return is_backward and len({check.step for check in faulty}) == 1
