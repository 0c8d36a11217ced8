"""How a result says which of its values must come out the same when its run is repeated."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Repeats:
    """Each entry is a dotted key of result.json, with all under it. `*` is any key or list item.

    A value that no entry covers must repeat: a float within `tolerance`, and all else exactly.
    """

    context: tuple[str, ...] = ()  # no finding: names, versions, wording
    rounding: tuple[str, ...] = ()  # follows the rounding, so another value is only `close`
    times: tuple[str, ...] = ()  # judged by each `interval` within, and never `diverged`
    # Other thread counts and kernels move a float64 loss by 1e-12, and the subtlest faults by 1e-5.
    tolerance: float = 1e-6
