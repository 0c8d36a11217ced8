"""The ratio of two sides' times, its interval and its verdict. docs/timing.md has the reasons."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, stats

CONFIDENCE = 0.95

SpeedVerdict = Literal["faster", "slower", "equivalent", "inconclusive", "void"]

_TRIM = 0.2  # from each end: the pairs in which a disturbance hit only one side
_LEAST_VARIANCE = 1e-12  # a coarse clock can give equal times
_GRID = 400


@dataclass(frozen=True)
class Ratio:
    """Candidate time over reference time."""

    ratio: float
    interval: tuple[float, float]


def estimate_ratio(rounds: Sequence[ArrayLike], spread: float) -> Ratio | None:
    """Combine rounds, each of (reference, candidate) times. Two pairs in a round are the least.

    `spread` is how much the log ratio typically differs from one pair of processes to the next.
    """
    fits = [_fit_round(times) for times in rounds if len(np.asarray(times)) > 1]
    if not fits:
        return None
    means, kept, squares = np.array(fits).T
    degrees = (kept - 1).sum()
    # The noise is itself estimated, so widen it as Student's t does.
    quantile = (1 + CONFIDENCE) / 2
    widening = stats.t.ppf(quantile, degrees) / stats.norm.ppf(quantile)
    variances = widening**2 * max(squares.sum() / degrees, _LEAST_VARIANCE) / kept
    low, middle, high = map(math.exp, _combine(means, variances, spread))
    return Ratio(middle, (low, high))


def _fit_round(times: ArrayLike) -> tuple[float, int, float]:
    """Return the trimmed mean log ratio, the pairs kept, and their winsorised sum of squares.

    Those give the mean's variance by Yuen's formula (Biometrika 61, 1974).
    """
    reference, candidate = np.asarray(times, np.float64).T
    logs = np.sort(np.log(candidate / reference))
    cut = int(_TRIM * len(logs))
    kept = logs[cut : len(logs) - cut]
    winsorised = logs.clip(kept[0], kept[-1])
    return kept.mean(), len(kept), len(logs) * winsorised.var()


def _combine(means: np.ndarray, variances: np.ndarray, spread: float) -> list[float]:
    """Return the low end, median and high end for the mean of a random-effects model.

    A few rounds cannot tell how much processes differ, and one round cannot at all. So average
    over that spread, under a half-Cauchy prior of scale `spread`, weighted by how well it fits.
    """
    spreads = stats.halfcauchy.ppf((np.arange(_GRID) + 0.5) / _GRID, scale=spread)
    precisions = 1 / (variances + spreads[:, None] ** 2)  # (grid, rounds)
    totals = precisions.sum(axis=1)
    centres = (precisions * means).sum(axis=1) / totals
    misfits = (precisions * (means - centres[:, None]) ** 2).sum(axis=1)
    log_fits = (np.log(precisions).sum(axis=1) - np.log(totals) - misfits) / 2
    fits = np.exp(log_fits - log_fits.max())
    errors = totals**-0.5

    def surplus(value: float, share: float) -> float:
        return float(np.average(stats.norm.cdf(value, centres, errors), weights=fits)) - share

    bounds = means.min() - 5 * errors.max(), means.max() + 5 * errors.max()
    tail = (1 - CONFIDENCE) / 2
    return [optimize.brentq(surplus, *bounds, args=(share,)) for share in (tail, 0.5, 1 - tail)]


def speed_verdict(interval: tuple[float, float], margin: float) -> SpeedVerdict:
    """Say on which side of the margin around 1 the whole interval lies."""
    low, high = interval
    if low > 1 + margin:
        return "slower"
    if high * (1 + margin) < 1:
        return "faster"
    within = low * (1 + margin) >= 1 and high <= 1 + margin
    return "equivalent" if within else "inconclusive"
