"""Which parts of a step account for the difference between two sides' times."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

MAX_SHARES = 8
_LEAST_SHARE = 0.05  # of the largest
_LEAST_TOGETHER = 0.3  # of the whole difference. Less would point away from its real cause.

Parts = Mapping[str, float]  # seconds


@dataclass(frozen=True)
class Share:
    """Medians over paired steps. `share` is of the whole difference, which other parts offset."""

    name: str
    reference_ms: float
    candidate_ms: float
    difference_ms: float
    share: float


def largest_shares(pairs: Sequence[tuple[Parts, Parts]], ratio: float) -> tuple[Share, ...]:
    """Return the parts that differ as the whole's `ratio` does, in three of four pairs at least."""
    whole_s = (ratio - 1) * float(np.median([sum(ours.values()) for ours, _ in pairs]))
    # A slow spell stretches all parts of one side's step, so give all pairs one ratio. The
    # one nearer to 1 cannot make a part that has not changed look like a cause.
    wholes = np.array([sum(theirs.values()) / sum(ours.values()) for ours, theirs in pairs])
    stretches = wholes / (min if ratio > 1 else max)(ratio, float(np.median(wholes)))
    found = []
    for name in dict.fromkeys(name for pair in pairs for parts in pair for name in parts):
        ours, theirs = np.array([[parts.get(name, 0) for parts in pair] for pair in pairs]).T
        theirs = theirs / stretches
        if np.quantile((theirs - ours) / whole_s, 0.25, method="lower") > 0:
            before, after, change = (float(np.median(t)) for t in (ours, theirs, theirs - ours))
            found.append(Share(name, 1000 * before, 1000 * after, 1000 * change, change / whole_s))
    if sum(part.share for part in found) < _LEAST_TOGETHER:
        return ()
    found.sort(key=lambda part: -part.share)
    return tuple(p for p in found[:MAX_SHARES] if p.share >= _LEAST_SHARE * found[0].share)
