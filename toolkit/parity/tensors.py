"""How far a candidate's tensors are from the reference's."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import zip_longest

import numpy as np

from ..core.arrays import Array, Output

# A tensor that is zero in exact arithmetic, such as the gradient of a bias before BatchNorm, holds
# only rounding noise. Its errors are taken relative to this share of its group's median scale.
FLOOR = 1e-3
# For a group that is all but zero as a whole.
ABSOLUTE_FLOOR = 1e-12
# Where a model casts to float32 inside, such a tensor's noise is larger. If both sides stay under
# this share of the median scale, both hold zero.
_ZERO = 2e-6
# Additive masks start here. The values beside them are compared apart, at a scale of at least 1.
MASK = 9e3
_LOWEST = 6e4  # of float16, nearly
_PIECE_VALUES = 1 << 22
NOT_FINITE = "NaN or infinity on one side"


@dataclass(frozen=True)
class Gap:
    """Absolute sizes of one tensor and of its difference. `defect` means "cannot agree"."""

    reference_rms: float = 0.0
    reference_largest: float = 0.0
    rms: float = math.inf
    largest: float = math.inf
    mean: float = math.inf
    defect: str | None = None
    reference_finite: bool = True
    beside_masks: float = 0.0  # the relative error of what huge values would hide

    def relative_l2(self, floor: float = ABSOLUTE_FLOOR) -> float:
        return self.rms / max(self.reference_rms, floor)

    def error(self, floor: float = ABSOLUTE_FLOOR) -> float:
        """Return the worse of the relative L2 error and the relative largest error."""
        if self.defect:
            return math.inf
        largest = self.largest / max(self.reference_largest, floor)
        return max(self.relative_l2(floor), largest, self.beside_masks)


_NO_GAP = Gap(rms=0.0, largest=0.0, mean=0.0)


def measure_gap(reference: Array | None, candidate: Array | None) -> Gap:
    """Compare two tensors. Integers must be equal, and so must NaNs and infinities."""
    if reference is None or candidate is None:
        if reference is candidate:
            return _NO_GAP
        return Gap(defect=f"only the {'candidate' if reference is None else 'reference'} has it")
    if reference.shape != candidate.shape:
        return Gap(defect=f"shape {reference.shape} against {candidate.shape}")
    if reference.dtype.kind in "biu":
        unequal = np.count_nonzero(reference != candidate)
        return Gap(defect=f"{unequal} of {reference.size} integers differ") if unequal else _NO_GAP
    if reference.size > _PIECE_VALUES:
        return _in_pieces(reference.ravel(), candidate.ravel())
    kind = np.complex128 if "c" in (reference.dtype.kind, candidate.dtype.kind) else np.float64
    ours, theirs = (np.asarray(t, kind).ravel().view(np.float64) for t in (reference, candidate))
    finite, reference_finite = np.isfinite(ours), True
    if not (finite.all() and np.isfinite(theirs).all()):
        reference_finite = bool(finite.any() and not np.isnan(ours).any())  # -inf is a mask
        odd = ~(finite & np.isfinite(theirs))
        if not np.array_equal(ours[odd], theirs[odd], equal_nan=True):
            return Gap(defect=NOT_FINITE, reference_finite=reference_finite)
        ours, theirs = np.where(odd, 0, ours), np.where(odd, 0, theirs)
    if not ours.size:
        return _NO_GAP
    with np.errstate(over="ignore"):
        distance = ours - theirs
        mean = float(np.abs(distance, out=distance).mean())
    sizes = (*_rms_and_largest(ours), *_rms_and_largest(distance))
    gap = Gap(*sizes, mean=mean, reference_finite=reference_finite)
    if gap.reference_largest >= MASK:
        rest = np.abs(ours) < MASK
        scale = float(np.abs(ours[rest]).max(initial=1))
        if rest.any() and scale < MASK / 10:
            return replace(gap, beside_masks=float(distance[rest].max()) / scale)
    return gap


def _in_pieces(ours: Array, theirs: Array) -> Gap:
    """A large tensor is never copied whole."""
    pieces = [slice(at, at + _PIECE_VALUES) for at in range(0, ours.size, _PIECE_VALUES)]
    gaps = [measure_gap(ours[piece], theirs[piece]) for piece in pieces]
    shares = [ours[piece].size / ours.size for piece in pieces]

    def rms(parts: Iterable[float]) -> float:
        return math.hypot(*(math.sqrt(s) * part for s, part in zip(shares, parts, strict=True)))

    return Gap(
        rms(gap.reference_rms for gap in gaps),
        max(gap.reference_largest for gap in gaps),
        rms(gap.rms for gap in gaps),
        max(gap.largest for gap in gaps),
        sum(share * gap.mean for share, gap in zip(shares, gaps, strict=True)),
        next((gap.defect for gap in gaps if gap.defect), None),
        all(gap.reference_finite for gap in gaps),
        max(gap.beside_masks for gap in gaps),
    )


def with_masks_of(other: Array, values: Array) -> Array:
    """Each dtype masks with its own lowest number. Take the other's, where both tensors mask."""
    if other.size != values.size or values.dtype.kind != "f" or not (values <= -_LOWEST).any():
        return values
    other = other.reshape(values.shape)
    return np.where((values <= -_LOWEST) & (other <= -_LOWEST), other, values)


def gradient_gap(reference: Array | None, candidate: Array | None) -> Gap:
    """A gradient of zeros is as good as none: an expert that gets no rows has either."""
    if (reference is None) != (candidate is None):
        only = candidate if reference is None else reference
        if only is not None and not only.any():
            return _NO_GAP
    return measure_gap(reference, candidate)


def output_gaps(name: str, reference: Output, candidate: Output) -> dict[str, Gap]:
    """Compare what two models returned, tensor by tensor."""
    if not (isinstance(reference, list) or isinstance(candidate, list)):
        return {name: measure_gap(reference, candidate)}
    pairs = zip_longest(_listed(reference), _listed(candidate))
    return {f"{name}[{index}]": measure_gap(*both) for index, both in enumerate(pairs)}


def output_error(reference: Output, candidate: Output) -> float:
    return max(group_errors(output_gaps("output", reference, candidate)).values())


def joint_gap(reference: Output, candidate: Output) -> Gap:
    """Compare the float tensors of two outputs as if they were one."""

    def joined(output: Output) -> Array:
        if not isinstance(output, list):
            return output
        return np.concatenate(
            [array.ravel() for array in output if array.dtype.kind in "fc"] or [np.empty(0)]
        )

    return measure_gap(joined(reference), joined(candidate))


def _listed(output: Output) -> list[Array]:
    return output if isinstance(output, list) else [output]


def _rms_and_largest(values: Array) -> tuple[float, float]:
    largest = float(max(values.max(), -values.min()))
    if largest in (0, math.inf):
        return abs(largest), abs(largest)
    if not 1e-100 < largest < 1e100:  # the squares would leave float64's range
        return largest * _rms_and_largest(values / largest)[0], largest
    return math.sqrt(np.einsum("i,i", values, values) / values.size), largest


def group_errors(gaps: Mapping[str, Gap], has_zeros: bool = False) -> dict[str, float]:
    """Return the error of each tensor of a group, such as all gradients of one step."""
    scales = [gap.reference_rms for gap in gaps.values() if gap.reference_rms]
    # The upper median: of a weight and the bias that BatchNorm cancels, it picks the weight.
    median = sorted(scales)[len(scales) // 2] if scales else 0
    errors = {name: gap.error(max(FLOOR * median, ABSOLUTE_FLOOR)) for name, gap in gaps.items()}
    for name, gap in gaps.items() if has_zeros else ():
        if gap.reference_rms + gap.rms < _ZERO * median:
            errors[name] = min(errors[name], _ZERO / 10)
    return errors
