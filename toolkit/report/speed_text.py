"""A speed result in words and tables."""

import math
from collections.abc import Iterable, Sequence
from statistics import median

from ..measure.shares import Share
from ..measure.speed import Speed
from .terminal import Table, figure


def speed_text(speed: Speed) -> str:
    if speed.verdict == "void":
        return "the sides do not compute the same thing"
    if speed.ratio is None or speed.interval is None:
        return "not measured"
    low, high = speed.interval
    digits = 3 if high - low < 0.1 else 2
    rare = f", but {speed.mean_ratio:.2f}× with its rare steps" if speed.mean_ratio else ""
    return (
        f"the candidate takes {speed.ratio:.{digits}f}× the reference's time "
        f"({speed.confidence:.0%} interval {low:.{digits}f} to {high:.{digits}f}){rare}"
    )


def longer_text(more_s: Iterable[float | None], precision: float | None) -> str | None:
    """Say how much longer it would take to settle one timing, or half of several."""
    if not (unsettled := [seconds for seconds in more_s if seconds]):
        return None
    what = "it" if len(unsettled) == 1 else f"half of the {len(unsettled)} unsettled timings"
    if math.isinf(seconds := median(unsettled)):
        return f"settling {what} would take over 100 times as long; try another --margin"
    needs = (
        "--time-budget, with a --precision finer than the margin," if precision else "--time-budget"
    )
    return f"about {math.ceil(float(f'{seconds:.2g}')):,} s more of {needs} would settle {what}"


def share_tables(modules: Sequence[Share], operators: Sequence[Share]) -> list[Table]:
    def cells(part: Share) -> list[str]:
        times = (figure(ms) for ms in (part.reference_ms, part.candidate_ms))
        return [part.name, *times, f"{part.share:.0%}"]

    heading = "reference ms", "candidate ms", "of the difference"
    kinds = {"module": modules, "operator": operators}
    return [[[kind, *heading], *map(cells, parts)] for kind, parts in kinds.items() if parts]
