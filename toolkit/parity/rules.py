"""How close is close enough, in each dtype. A rule is a value that the procedure is given."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from ..core.arrays import Array
from .tensors import MASK, Gap
from .verdict import TOLERANCE, Check, RuleName, summarise

_HUGE = 1e30  # a mask, which must stay finite


@dataclass(frozen=True)
class Rule:
    """With `headroom`, a tolerance widens to so many times the reference's own rounding noise."""

    dtype: RuleName
    jitter: float  # the relative change by which that noise is measured
    headroom: float | None
    tolerance: float
    gradient_tolerance: float
    update_tolerance: float
    layer_tolerances: dict[str, float]  # by phase
    # A layer may be off by as much as it moves when its inputs move by this share.
    layer_jitter: float = 16 * 2.0**-23
    coarse: str | None = None  # the candidate's dtype, if that is below float32

    def within(self, noise: float, quantity: str, step: int, gaps: dict[str, Gap]) -> Check:
        floor = self.gradient_tolerance if quantity.endswith("gradients") else self.tolerance
        tolerance = max((self.headroom or 0) * noise, floor)
        return replace(summarise(quantity, step, gaps, tolerance), rounding_noise=noise)

    def jittered(self, values: Array, rng: np.random.Generator) -> Array:
        if values.dtype.kind != "f":
            return values
        noise = self.jitter * rng.standard_normal(values.shape)
        with np.errstate(invalid="ignore", over="ignore"):
            if self.is_int8:  # which has one step for all values
                moved = values + noise * np.abs(values[np.abs(values) < MASK]).max(initial=0)
            else:
                moved = values * (1 + noise)
            return np.asarray(np.where(np.abs(values) < _HUGE, moved, values), self.dtype)

    @property
    def is_int8(self) -> bool:
        return self.coarse == "int8"


FLOAT64 = Rule(
    "float64",
    jitter=1e-12,  # far above rounding, and too small to change the sign of a ReLU's input
    headroom=None,
    tolerance=TOLERANCE,
    gradient_tolerance=TOLERANCE,
    update_tolerance=TOLERANCE,
    # Tighter than the model's, because later layers magnify a layer's error. Buffers are not
    # magnified, and OneFlow updates them with a float32 factor.
    layer_tolerances={"forward": 1e-6, "backward": 1e-6, "buffers": TOLERANCE},
)
FLOAT32 = Rule(
    "float32",
    jitter=2.0**-23,  # one step between neighbouring float32 numbers
    headroom=30,  # sound kernels that sum in another order differ by several times the noise
    tolerance=1e-4,
    # One value near zero that changes sign flips ReLU's gradient, and moves ResNet-18's by 6%. It
    # comes by chance, so the noise may not show it. The layers' gradients are the sharp test.
    gradient_tolerance=0.5,
    update_tolerance=1e-2,  # an update is the difference of two weights a thousand times larger
    # A gradient is a sum over the whole batch, whose terms largely cancel.
    layer_tolerances={"forward": 3e-6, "backward": 1e-3, "buffers": 1e-4},
)
# The largest relative error of one rounding. For int8: half a 7-bit step, of the largest value.
ROUNDING = {"float64": 2.0**-53, "float32": 2.0**-24, "float16": 2.0**-11, "bfloat16": 2.0**-8}
ROUNDING["int8"] = 1 / 126
RULES = {rule.dtype: rule for rule in (FLOAT64, FLOAT32)}


def coarsest(dtypes: Iterable[str]) -> str:
    return max(dtypes, key=ROUNDING.__getitem__)


def is_narrow(dtype: str) -> bool:
    return ROUNDING[dtype] > ROUNDING["float32"]


def rule_as_built(dtype: str) -> Rule:
    """Below float32, a layer stands out if it is off by more than a few roundings explain."""
    if not is_narrow(dtype):
        return FLOAT32
    rounding, is_int8 = ROUNDING[dtype], dtype == "int8"
    return replace(
        FLOAT32,
        dtype="float32" if is_int8 else "float64",  # of the reference
        jitter=rounding / math.sqrt(3),
        layer_tolerances=dict.fromkeys(FLOAT32.layer_tolerances, (8 if is_int8 else 4) * rounding),
        layer_jitter=(1 if is_int8 else 4) * rounding,
        coarse=dtype,
    )


def error_in(coarse: str | None, gap: Gap) -> float:
    """Int8 may clip a few values, so its largest error does not count."""
    return gap.relative_l2() if coarse == "int8" and not gap.defect else gap.error()


def rounded(values: Array, dtype: str) -> Array:
    """Round floats to the digits of this dtype, but not to its range."""
    if values.dtype.kind != "f":
        return values
    fractions, exponents = np.frexp(np.where(np.abs(values) < _HUGE, values, 0))
    near = np.ldexp(np.rint(fractions / ROUNDING[dtype]) * ROUNDING[dtype], exponents)
    return np.asarray(np.where(np.abs(values) < _HUGE, near, values))
