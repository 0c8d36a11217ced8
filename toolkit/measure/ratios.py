"""The ratio of two sides' times, its interval and its verdict. docs/timing.md has the reasons."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import scipy  # its parts load on first use, and a run that times nothing uses none
from numpy.typing import ArrayLike

CONFIDENCE = 0.95

SpeedVerdict = Literal["faster", "slower", "equivalent", "inconclusive", "void"]

_TRIM = 0.2  # from each end: the pairs in which a disturbance hit only one side
_MIN_VARIANCE = 1e-12  # a coarse clock can give equal times
_GRID = 400


@dataclass(frozen=True)
class Ratio:
    """Candidate time over reference time."""

    ratio: float
    interval: tuple[float, float]

    @property
    def precision(self) -> float:
        """Half of the interval's width, as a fraction."""
        return math.log(self.interval[1] / self.interval[0]) / 2

    def inverse(self, times: float = 1) -> "Ratio":
        low, high = self.interval
        return Ratio(times / self.ratio, (times / high, times / low))


def estimate_ratio(rounds: Sequence[ArrayLike], spread: float) -> Ratio | None:
    """Combine rounds, each of (reference, candidate) times. Two pairs in a round are the least.

    `spread` is how much the log ratio typically differs from one pair of processes to the next.
    """
    posterior = posterior_of(rounds, spread)
    return posterior.ratio() if posterior else None


def belying_ratio(rounds: Sequence[ArrayLike], usual: Ratio, margin: float) -> float | None:
    """Return the ratio of all the time, if a cost that few calls have gives it another verdict."""
    if not (mean := _untrimmed_ratio(rounds)):
        return None
    verdict = speed_verdict(mean.interval, margin)
    is_apart = mean.interval[0] > usual.interval[1] or mean.interval[1] < usual.interval[0]
    agrees = verdict == speed_verdict(usual.interval, margin)
    return mean.ratio if verdict in ("faster", "slower") and is_apart and not agrees else None


def _untrimmed_ratio(rounds: Sequence[ArrayLike]) -> Ratio | None:
    logs = [np.diff(np.log(np.sum(times, axis=0))).item() for times in rounds]
    if len(logs) < 3:
        return None
    half = scipy.stats.t.ppf((1 + CONFIDENCE) / 2, len(logs) - 1) * scipy.stats.sem(logs)
    low, middle, high = np.exp(np.mean(logs) + np.array([-half, 0, half])).tolist()
    return Ratio(middle, (low, high))


def judge_together(
    comparisons: Sequence[Sequence[ArrayLike]], spread: float, margin: float
) -> list[tuple[Ratio | None, SpeedVerdict]]:
    """Judge many ratios at once, so that chance alone flags next to none.

    `faster` and `slower` are given by Benjamini and Hochberg's rule (JRSS B 57, 1995), which
    keeps the expected share of false ones among them under 1 - CONFIDENCE.
    """
    posteriors = [posterior_of(rounds, spread) for rounds in comparisons]
    edge = math.log1p(margin)
    doubts = [
        min(1.0, 2 * min(b.below(edge), 1 - b.below(-edge))) if b else 1.0 for b in posteriors
    ]
    judged: list[tuple[Ratio | None, SpeedVerdict]] = []
    adjusted = scipy.stats.false_discovery_control(doubts)
    for rounds, posterior, doubt in zip(comparisons, posteriors, adjusted, strict=True):
        ratio = posterior.ratio() if posterior else None
        verdict = speed_verdict(ratio.interval, margin) if ratio else "inconclusive"
        is_chance = verdict in ("faster", "slower") and doubt > 1 - CONFIDENCE
        is_belied = ratio and belying_ratio(rounds, ratio, margin)
        judged.append((ratio, "inconclusive" if is_chance or is_belied else verdict))
    return judged


@dataclass(frozen=True)
class Noise:
    """How much the log ratio varies from pair to pair, and from round to round beyond that."""

    pairs: float
    processes: float


@dataclass(frozen=True)
class Posterior:
    """Where the mean log ratio lies: a mixture of normal distributions."""

    centres: np.ndarray
    errors: np.ndarray
    weights: np.ndarray
    noise: "Noise"

    def below(self, value: float) -> float:
        chance = scipy.special.ndtr((value - self.centres) / self.errors) @ self.weights
        return min(float(chance), 1.0)

    def ratio(self) -> Ratio:
        reach, tail = 5 * self.errors.max(), (1 - CONFIDENCE) / 2
        bounds = self.centres.min() - reach, self.centres.max() + reach
        low, middle, high = (
            math.exp(
                scipy.optimize.brentq(lambda at, s: self.below(at) - s, *bounds, args=(share,))
            )
            for share in (tail, 0.5, 1 - tail)
        )
        return Ratio(middle, (low, high))


def posterior_of(rounds: Sequence[ArrayLike], spread: float) -> Posterior | None:
    fits = [_fit_round(times) for times in rounds if len(np.asarray(times)) > 1]
    if not fits:
        return None
    means, kept, squares = np.array(fits).T
    degrees = (kept - 1).sum()
    # The noise is itself estimated, so widen it as Student's t does.
    quantile = (1 + CONFIDENCE) / 2
    widening = scipy.stats.t.ppf(quantile, degrees) / scipy.stats.norm.ppf(quantile)
    variances = widening**2 * max(squares.sum() / degrees, _MIN_VARIANCE) / kept
    of_a_pair = math.sqrt(squares.sum() / degrees / (1 - 2 * _TRIM))
    return _combine(means, variances, spread, of_a_pair)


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


def _combine(
    means: np.ndarray, variances: np.ndarray, spread: float, of_a_pair: float
) -> Posterior:
    """Estimate the mean of a random-effects model.

    A few rounds cannot tell how much processes differ, and one round cannot at all. So average
    over that spread, under a half-Cauchy prior of scale `spread`, weighted by how well it fits.
    """
    spreads = scipy.stats.halfcauchy.ppf((np.arange(_GRID) + 0.5) / _GRID, scale=spread)
    precisions = 1 / (variances + spreads[:, None] ** 2)  # (grid, rounds)
    totals = precisions.sum(axis=1)
    centres = (precisions * means).sum(axis=1) / totals
    misfits = (precisions * (means - centres[:, None]) ** 2).sum(axis=1)
    log_fits = (np.log(precisions).sum(axis=1) - np.log(totals) - misfits) / 2
    fits = np.exp(log_fits - log_fits.max())
    likeliest = float(spreads[np.searchsorted(fits.cumsum(), fits.sum() / 2)])
    return Posterior(centres, totals**-0.5, fits / fits.sum(), Noise(of_a_pair, likeliest))


def speed_verdict(interval: tuple[float, float], margin: float) -> SpeedVerdict:
    """Say on which side of the margin around 1 the whole interval lies."""
    low, high = interval
    if low > 1 + margin:
        return "slower"
    if high * (1 + margin) < 1:
        return "faster"
    within = low * (1 + margin) >= 1 and high <= 1 + margin
    return "equivalent" if within else "inconclusive"
