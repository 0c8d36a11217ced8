"""Do two random layers have one distribution? Judged from many draws on one input.

Each test takes one number from each draw, and the differences d between the sides' draws. If the
distributions are equal, each d is as likely negative as positive. Then sum(d) / sqrt(sum(d²))
exceeds t with a chance under 2 exp(-t² / 2), by Hoeffding's inequality, for any number of draws.
"""

import math
from collections.abc import Iterator

import numpy as np

from ..backends.registry import ROLES
from ..core.arrays import Array
from .tensors import NOT_FINITE

FALSE_ALARM_RATE = 1e-3  # of a whole comparison
_ROUNDING = 1e-5  # values closer than this share of their scale are equal
_MASKED = 1e8


def distribution_fault(ours: Array, theirs: Array, rate: float) -> str | None:
    """Say what differs between two stacks of draws. A stack of one is a side that draws nothing."""
    count = min(len(side) for side in (ours, theirs) if len(side) > 1)
    stacks = [np.resize(side.real, (count, *side.shape[1:])) for side in (ours, theirs)]
    both = np.stack(stacks).astype(np.float64)  # (side, draw, *shape)
    finite = np.isfinite(both)
    if finite[0].all() != finite[1].all():
        return NOT_FINITE
    both = np.where(finite & (np.abs(both) < _MASKED), both, 0)
    noise = _ROUNDING * np.abs(both).max()
    both[1] = np.where(np.abs(both[0] - both[1]) <= noise, both[0], both[1])
    tests = list(_features(both, noise))
    limit = math.sqrt(2 * math.log(2 * 2 * len(tests) / rate))
    steady = [
        role for role, side in zip(ROLES, both, strict=True) if not np.ptp(side, axis=0).any()
    ]
    still = f"the {steady[0]}'s is not random" if len(steady) == 1 else None
    for text, feature in tests:
        differences = (feature[0] - feature[1]).reshape(count, -1)
        # The first half of the draws shows in which direction to test the second.
        direction = differences[: count // 2].sum(0)
        for found in (differences.sum(1), differences[count // 2 :] @ direction):
            if abs(found.sum()) > limit * np.linalg.norm(found):
                return still or text
    # A side that draws nothing has one value. The other may leave it too seldom for a test.
    if min(len(ours), len(theirs)) == 1 < count and (both[0] != both[1]).any():
        return "only one side is random"
    return None


def _features(both: Array, noise: float) -> Iterator[tuple[str, Array]]:
    """Yield what each test looks at. Both sides go into every scale alike."""
    mean, deviation = both.mean((0, 1)), both.std((0, 1))
    scores = (both - mean) / np.where(deviation > noise / 4, deviation, np.inf)
    scores *= np.where(mean < 0, -1, 1)  # so that a wrong scale moves all one way
    zeros = both == 0
    yield f"share of zeros {zeros[0].mean():.2f} against {zeros[1].mean():.2f}", zeros * 1.0
    yield "its mean differs", scores
    ratio = np.sqrt(both[1].var(0).mean() / max(both[0].var(0).mean(), 1e-300))
    yield f"its spread is {ratio:.2g} times the reference's", scores**2
    for axis in range(2, both.ndim):
        along = np.moveaxis(scores, axis, -1)
        yield (
            f"its draws are shared otherwise along axis {axis - 2}",
            along[..., 1:] * along[..., :-1],
        )
    yield "its tails differ", np.abs(scores)
