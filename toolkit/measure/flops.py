"""What a forward pass costs, by module and by kind: samerun's own count, used by every recipe."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from ..worker.flops.count import Counted


@dataclass(frozen=True)
class KindCost:
    """`kind` is convolution, linear, attention, recurrent, matmul, or one that a layer declares."""

    kind: str
    flops: int
    macs: int


@dataclass(frozen=True)
class ModuleCost:
    """A module with all that it holds. The model itself has the name ""."""

    module: str
    type: str
    flops: int
    macs: int
    params: int


@dataclass(frozen=True)
class Uncounted:
    """An operator that ran and may be heavy, but has no formula."""

    operator: str
    module: str
    calls: int


@dataclass(frozen=True)
class Cost:
    """One forward pass on the whole input. `flops` is twice `macs`."""

    flops: int
    macs: int
    params: int
    kinds: tuple[KindCost, ...]
    modules: tuple[ModuleCost, ...]
    uncounted: tuple[Uncounted, ...]


def summarise_cost(counted: Counted) -> Cost:
    kinds: Counter[str] = Counter()
    macs: Counter[str] = Counter()
    params: Counter[str] = Counter()
    for module, kind, own in counted.macs:
        kinds[kind] += own
        macs.update(dict.fromkeys(_holders(module), own))
    for module, _, own in counted.modules:
        params.update(dict.fromkeys(_holders(module), own))
    return Cost(
        flops=2 * macs[""],
        macs=macs[""],
        params=params[""],
        kinds=tuple(KindCost(kind, 2 * total, total) for kind, total in kinds.most_common()),
        modules=tuple(
            ModuleCost(name, class_name, 2 * macs[name], macs[name], params[name])
            for name, class_name, _ in counted.modules
            if macs[name] or params[name]
        ),
        uncounted=tuple(Uncounted(*item) for item in counted.uncounted),
    )


def _holders(module: str) -> Iterator[str]:
    """Yield a module's name, then that of each module around it."""
    yield module
    while module:
        module = module.rpartition(".")[0]
        yield module
