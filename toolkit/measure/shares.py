"""Which parts of a step account for the difference between two sides' times."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

MAX_SHARES = 8
_MIN_SHARE = 0.05  # of the largest
_MIN_TOGETHER = 0.3  # of the whole difference. Less would point away from its real cause.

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
    # A slow spell stretches all parts of one side's step, so give all pairs one ratio. The
    # one nearer to 1 cannot make a part that has not changed look like a cause.
    our_steps, their_steps = np.array([[sum(side.values()) for side in pair] for pair in pairs]).T
    wholes = their_steps / our_steps
    stretches = wholes / (min if ratio > 1 else max)(ratio, float(np.median(wholes)))
    # Splitting a step adds to its time, which weighs least on the slower side.
    slower_s = float(np.median(np.maximum(our_steps, their_steps / stretches)))
    whole_s = (ratio - 1) * slower_s / max(ratio, 1)
    found = []
    for name in dict.fromkeys(name for pair in pairs for parts in pair for name in parts):
        ours, theirs = np.array([[parts.get(name, 0) for parts in pair] for pair in pairs]).T
        theirs = theirs / stretches
        if np.quantile((theirs - ours) / whole_s, 0.25, method="lower") > 0:
            before, after, change = (float(np.median(t)) for t in (ours, theirs, theirs - ours))
            found.append(Share(name, 1000 * before, 1000 * after, 1000 * change, change / whole_s))
    if sum(part.share for part in found) < _MIN_TOGETHER:
        return ()
    found.sort(key=lambda part: -part.share)
    return tuple(p for p in found[:MAX_SHARES] if p.share >= _MIN_SHARE * found[0].share)
