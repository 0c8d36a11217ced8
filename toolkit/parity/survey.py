"""What two models show as they are built, before any weight is copied."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from ..backends.proxy import Worker, begin, collect, together
from ..core.arrays import Tensors
from ..core.errors import SamerunError, some
from ..worker.protocols import Layout
from .pair import LARGE_MODEL, Pair, count_parameters

Moments = dict[str, tuple[float, float, float]]

_MIN_VALUES = 16  # fewer say little of their distribution
_OTHER_SPREAD = 3
GB = 1e9


@dataclass(frozen=True)
class Survey:
    buffers: list[Tensors]  # by each side's own names
    moments: list[Moments]


def buffer_names(layout: Layout) -> list[str]:
    weights = set(layout.parameters)
    return [n for n in layout.shapes | layout.loose if layout.tied.get(n, n) not in weights]


def survey(workers: Sequence[Worker], layouts: Sequence[Layout]) -> Survey:
    sides = [worker.trainable for worker in workers]
    asked = zip(sides, map(buffer_names, layouts), strict=True)
    buffers = collect(begin(side.read, "state", names) for side, names in asked)
    return Survey(buffers, together(side.moments for side in sides)())


def _twins(pair: Pair, moments: Sequence[Moments]) -> dict[str, tuple[tuple[float, ...], ...]]:
    links = (link for link in pair.pairing.links if len(link.ours) == len(link.theirs))
    return {
        link.ours[0]: tuple(
            side[names[0]][: 2 if link.transposed else 3]
            for side, names in zip(moments, (link.ours, link.theirs), strict=True)
        )
        for link in links
        if link.ours[0] in moments[0] and link.theirs[0] in moments[1]
    }


def were_built_alike(moments: Sequence[Moments], pair: Pair) -> bool:
    twins = _twins(pair, moments).values()
    return (
        bool(twins)
        and all(
            math.isclose(a, b, rel_tol=1e-2, abs_tol=1e-2 * ours[1])
            for ours, theirs in twins
            for a, b in zip(ours, theirs, strict=True)
        )
        and all(abs(ours[0] - theirs[0]) <= 1e-3 * ours[1] + 1e-7 for ours, theirs in twins)
    )


def initialisation_caveats(pair: Pair, moments: Sequence[Moments]) -> list[str]:
    other = []
    for name, ((mean, spread, *_), (their_mean, their_spread, *_)) in _twins(pair, moments).items():
        least, most = sorted((spread, their_spread))
        is_other = most > _OTHER_SPREAD * least or abs(mean - their_mean) > 2 * most + 1e-3 * abs(
            mean
        )
        if is_other and (math.prod(pair.shapes[name]) >= _MIN_VALUES or not most):
            other.append(
                (name, f"{mean:.2g} ± {spread:.2g} against {their_mean:.2g} ± {their_spread:.2g}")
            )
    if not other:
        return []
    return [
        f"the sides initialise {some([name for name, _ in other])} differently ({other[0][1]}), "
        "so trainings from scratch will differ"
    ]


def check_memory(layouts: Sequence[Layout], trains: bool) -> None:
    """Refuse now what would be killed later. Activations are not known, and come on top."""
    count = max(map(count_parameters, layouts))
    # On each side a float64 weight, its gradient and Adam's two moments.
    inferring = 2 * 8 * count
    needed = inferring + (2 * 8 * (1 if count > LARGE_MODEL else 3) * count if trains else 0)
    free = free_bytes() + 2 * 4 * count  # the models as built are in memory already
    if needed > free:
        remedy = (
            f"--mode infer needs {inferring / GB:.1f} GB."
            if inferring < min(needed, free)
            else "Compare a part of the model, or one with fewer layers."
        )
        raise SamerunError(
            f"{count:,} parameters in float64 need at least {needed / GB:.1f} GB of memory, "
            f"and {free / GB:.1f} GB are free. {remedy}"
        )


def free_bytes() -> int:
    """Return what the machine has free, or less in a container with a limit."""
    free: int = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # no cgroup v2, or the limit is "max"
        stat = dict(
            line.split() for line in Path("/sys/fs/cgroup/memory.stat").read_text().splitlines()
        )
        return min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()) - int(stat["anon"]))
    return free
