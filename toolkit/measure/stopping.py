"""When sampling may stop, and how much longer it would have to go on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from numpy.typing import ArrayLike

from .ratios import Ratio, estimate_ratio, posterior_of

# The interval is looked at after each round, so a verdict that ends the sampling must be far
# surer than one that is given at the end.
_DOUBT = 0.0005
_FINEST, _COARSEST, _OF_THE_EFFECT = 0.01, 0.05, 0.25
_NEARLY = 1.2
_HOPELESS = 100  # times as long


@dataclass(frozen=True)
class Goal:
    """The ratio must be clearly on one side of each of the `edges`, and known within `precision`.

    Without a precision, a quarter of the difference will do, but 1% at least and 5% at most.
    `spread` is the prior for how much processes differ.
    """

    edges: tuple[float, ...]
    precision: float | None
    spread: float

    @classmethod
    def of(cls, margin: float, precision: float | None, spread: float) -> Self:
        return cls(() if precision else (1 / (1 + margin), 1 + margin), precision, spread)

    def is_met(self, rounds: Sequence[ArrayLike]) -> bool:
        if len(rounds) < 2 or not (posterior := posterior_of(rounds, self.spread)):
            return False
        if any(_DOUBT < posterior.below(math.log(edge)) < 1 - _DOUBT for edge in self.edges):
            return False
        found = posterior.ratio()
        fitting = min(max(_OF_THE_EFFECT * abs(math.log(found.ratio)), _FINEST), _COARSEST)
        wanted = self.precision or fitting
        # It must have been nearly there a round ago, or a lucky calm would end the sampling.
        earlier = estimate_ratio(rounds[:-1], self.spread) if len(rounds) > 2 else None
        return found.precision <= wanted and not (earlier and earlier.precision > _NEARLY * wanted)


def more_seconds(found: Ratio, spent_s: float, margin: float, precision: float | None) -> float:
    """Return how much longer a verdict and that precision would take, if the ratio stays.

    It is 0 if they are there, and infinite if the ratio is too near the margin to tell.
    """
    to_margin = abs(abs(math.log(found.ratio)) - math.log1p(margin))
    times = (found.precision / max(min(to_margin, precision or math.inf), 1e-9)) ** 2
    return math.inf if times > _HOPELESS else spent_s * max(times - 1, 0)
