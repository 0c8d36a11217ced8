"""Adds the modules' times and operations up by stage and by kind."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from ...worker.flops.count import Counted
from .result import CostShare

_KINDS = {
    "Linear": "linear",
    "PackedLinear": "binary",
    "Attention": "attention",
    "PatchProducts": "attention",
    "CompiledProducts": "attention",
    "Rotation": "attention",
    "RelativePositionBias": "attention",
    "SparseConv": "sparse_conv",
    "CompiledConv": "sparse_conv",
    "FirstSearch": "search",
    "CoarserSearch": "search",
}


def break_down(
    counted: Counted, seconds: Mapping[str, float]
) -> tuple[tuple[CostShare, ...], tuple[CostShare, ...]]:
    """Return the stages in the order in which they run, and the kinds."""
    types = {name: class_name for name, class_name, _ in counted.modules}
    macs: dict[str, int] = defaultdict(int)
    for name, _, own in counted.macs:
        macs[name] += own
    stages: dict[str, list[str]] = defaultdict(list)
    kinds: dict[str, list[str]] = {kind: [] for kind in (*_KINDS.values(), "other")}
    for name in seconds:
        kinds[_KINDS.get(types[name], "other")].append(name)
        stages[_stage_of(name)].append(name)
    stages["head"] = stages.pop("head")

    def share(title: str, names: list[str]) -> CostShare:
        bops = sum(2 * macs[name] for name in names if _KINDS.get(types[name]) == "binary")
        flops = sum(2 * macs[name] for name in names) - bops
        return CostShare(title, 1000 * sum(seconds[name] for name in names), flops, bops)

    return (
        tuple(share(*stage) for stage in stages.items()),
        tuple(share(*kind) for kind in kinds.items() if kind[1]),
    )


def by_top_module(counted: Counted, seconds: Mapping[str, float]) -> tuple[CostShare, ...]:
    """Return the stages of a user's model, which are its children."""
    flops, times = Counter[str](), defaultdict[str, float](float)
    for name, _, macs in counted.macs:
        flops[name.partition(".")[0]] += 2 * macs
    for name, own_s in seconds.items():
        times[name.partition(".")[0]] += own_s
    return tuple(CostShare(n or "(its own code)", 1000 * s, flops[n], 0) for n, s in times.items())


def _stage_of(module: str) -> str:
    """The moving of rows into z order and back goes with the head."""
    match module.split("."):
        case ["backbone", "enc" | "dec", stage, *_] | ["backbone", "embedding" as stage, *_]:
            return stage
    return "head"
