"""Operation counts as tables, for every recipe that shows them."""

from collections import Counter
from collections.abc import Sequence

from ..measure.counts import MAX_DEVIATION, Count
from ..measure.flops import KindCost, ModuleCost, Uncounted
from .terminal import Table


def giga(count: int | None) -> str:
    return "" if count is None else f"{count / 1e9:#.4g}".rstrip(".")


def counter_table(
    flops: int | None, params: int | None, counts: Sequence[Count], unit: str
) -> Table:
    """Put our figure first, and flag each that is far from it."""
    rows = [] if flops is None else [["samerun", giga(flops), f"{params:,}", ""]]
    for count in counts:
        figures = [giga(count.flops), f"{count.params:,}"] if count.flops else ["failed", ""]
        off = "" if count.deviation is None else f"{count.deviation:+.1%}"
        flag = f"over {MAX_DEVIATION:.0%} off: " if count.flagged else ""
        rows.append([f"{count.counter} ({count.side})", *figures, flag + off])
    return [["counter", unit, "parameters", "against samerun"], *rows] if rows else []


def kind_table(kinds: Sequence[KindCost]) -> Table:
    total = sum(kind.macs for kind in kinds)
    rows = [[k.kind, giga(k.flops), giga(k.macs), _share(k.macs, total)] for k in kinds]
    return [["kind", "GFLOPs", "GMACs", "share"], *rows] if rows else []


def module_table(modules: Sequence[ModuleCost], total_macs: int) -> Table:
    rows = [
        [
            f"{m.module} ({m.type})",
            giga(m.flops),
            giga(m.macs),
            _share(m.macs, total_macs),
            f"{m.params:,}",
        ]
        for m in modules
        if m.module
    ]
    return [["module", "GFLOPs", "GMACs", "share", "parameters"], *rows] if rows else []


def outline(modules: Sequence[ModuleCost], most: int) -> list[ModuleCost]:
    """Return the first level of modules, and as many more as keep them within `most`."""
    named = [module for module in modules if module.module]
    depths = sorted(module.module.count(".") for module in named)
    deepest = depths[most] - 1 if len(depths) > most else max(depths, default=0)
    return [module for module in named if module.module.count(".") <= max(deepest, 0)]


def uncounted_text(uncounted: Sequence[Uncounted]) -> str:
    calls: Counter[str] = Counter()
    for item in uncounted:
        calls[item.operator] += item.calls
    return ", ".join(
        f"{name} ({count} call{'s' if count > 1 else ''})" for name, count in calls.items()
    )


def _share(part: int, whole: int) -> str:
    return f"{part / whole:.1%}" if whole else ""
