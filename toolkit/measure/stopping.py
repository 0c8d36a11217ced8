"""When sampling may stop, and how much longer it would have to go on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from numpy.typing import ArrayLike

from .ratios import Ratio, posterior_of

MIN_ROUNDS = 3
# The interval is looked at after each round, so a verdict that ends the sampling must be far
# surer than one that is given at the end.
_DOUBT = 0.0005
_FINEST, _COARSEST, _OF_THE_EFFECT = 0.01, 0.05, 0.25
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
        """It must hold with the last round and without, or a lucky calm would end the sampling."""
        return len(rounds) >= MIN_ROUNDS and self._holds(rounds) and self._holds(rounds[:-1], 1.2)

    def _holds(self, rounds: Sequence[ArrayLike], leeway: float = 1) -> bool:
        if not (posterior := posterior_of(rounds, self.spread)):
            return False
        chances = (posterior.below(math.log(edge)) for edge in self.edges if leeway == 1)
        if any(_DOUBT < chance < 1 - _DOUBT for chance in chances):
            return False
        found = posterior.ratio()
        fitting = min(max(_OF_THE_EFFECT * abs(math.log(found.ratio)), _FINEST), _COARSEST)
        return found.precision <= (self.precision or fitting) * (leeway if rounds[2:] else math.inf)


def more_seconds(found: Ratio, spent_s: float, margin: float, precision: float | None) -> float:
    """Return how much longer a verdict and that precision would take, if the ratio stays.

    It is 0 if they are there, and infinite if the ratio is too near the margin to tell.
    """
    to_margin = abs(abs(math.log(found.ratio)) - math.log1p(margin))
    times = (found.precision / max(min(to_margin, precision or math.inf), 1e-9)) ** 2
    return math.inf if times > _HOPELESS else spent_s * max(times - 1, 0)
