"""After `faster` or `slower`: the modules and the operators that account for the difference."""

import time
from collections.abc import Callable, Mapping, Sequence

from ...backends.cores import OneCore
from ...backends.proxy import Worker
from ...measure.shares import Parts, Share, largest_shares
from ...measure.speed import Speed
from ...worker.breakdown import Breakdown
from ...worker.runners.eager.runner import EagerRunner
from ...worker.runners.pytorch import TorchRunner

ROOT = "(the model itself)"
_SHARE_OF_BUDGET, _MAX_S = 0.05, 10  # for the modules, and again for the operators
_MIN_PAIRS, _MAX_PAIRS = 5, 24


def where_the_time_went(
    workers: Sequence[Worker], layers: Mapping[str, str], speed: Speed, budget_s: float
) -> tuple[tuple[Share, ...], tuple[Share, ...]]:
    """The workers hold their steps. `layers` has the candidate's name for a reference's."""
    if not all(worker.can(EagerRunner) and not worker.spec.backend.compiles for worker in workers):
        return (), ()
    sides = [worker.attach(Breakdown) for worker in workers]
    is_torch = all(worker.can(TorchRunner) for worker in workers)
    last = speed.samples[-1]
    renamed = dict[str, str](), {theirs: ours for ours, theirs in layers.items()}
    calls = last.reference.calls, last.candidate.calls

    core = OneCore()

    def shares(measure: Callable[[int], Parts]) -> tuple[Share, ...]:
        pairs: list[tuple[Parts, Parts]] = []
        ends = time.monotonic() + min(_SHARE_OF_BUDGET * budget_s, _MAX_S)
        while len(pairs) < (_MAX_PAIRS if time.monotonic() < ends else _MIN_PAIRS):
            order = ((0, 1), (1, 0))[len(pairs) % 2]
            taken = {side: core.turn(workers[side], measure, side) for side in order}
            pairs.append((taken[0], taken[1]))
        return largest_shares(pairs, speed.ratio or 1)

    def modules(side: int) -> Parts:
        found = sides[side].modules(calls[side], is_torch)
        return {renamed[side].get(name, name) or ROOT: seconds for name, seconds in found.items()}

    return shares(modules), shares(lambda s: sides[s].operators(calls[s])) if is_torch else ()
