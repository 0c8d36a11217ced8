"""The `flops` recipe's result in the terminal and as a page."""

from pathlib import Path

from matplotlib.axes import Axes

from ...core.job import Outcome
from ...report import cost_text
from ...report.page import COLOURS, embed, new_plot, render
from ...report.terminal import Table, batch_text, table_lines
from .config import FlopsConfig
from .result import FlopsResult

_TERMINAL_MODULES = 30
_PLOTTED_MODULES = 16


def title(config: FlopsConfig) -> str:
    return f"{config.model}: FLOPs"


def complaint(result: FlopsResult) -> str | None:
    return (
        f"no formula for {cost_text.uncounted_text(result.uncounted)}" if result.uncounted else None
    )


def summary_lines(config: FlopsConfig, result: FlopsResult) -> list[str]:
    lines = [title(config), f"Cost       {_cost_text(result)}", f"Set-up     {_setup_text(config)}"]
    if result.flops is None:
        return lines
    lines.append(f"Uncounted  {cost_text.uncounted_text(result.uncounted) or 'no heavy operator'}")
    modules = cost_text.outline(result.modules, _TERMINAL_MODULES)
    tables = [
        cost_text.kind_table(result.kinds),
        cost_text.module_table(modules, result.macs or 0),
        _counters(result),
    ]
    for table in filter(None, tables):
        lines += ["", *table_lines(table)]
    return lines + [f"{c.counter} failed: {c.error}" for c in result.counts if c.error]


def flops_page(config: FlopsConfig, result: FlopsResult, outcome: Outcome) -> str:
    uncounted = [
        [u.operator, u.module or "the model itself", str(u.calls)] for u in result.uncounted
    ]
    return render(
        Path(__file__).with_name("flops.html"),
        outcome=outcome,
        result=result,
        title=title(config),
        setup=_setup_text(config),
        headline=f"{cost_text.giga(result.flops)} GFLOPs",
        cost_text=_cost_text(result),
        plots=[embed(axes) for axes in [_module_plot(result)] if axes],
        tables={
            "kinds": cost_text.kind_table(result.kinds),
            "modules": cost_text.module_table(result.modules, result.macs or 0),
            "counters": _counters(result),
            "uncounted": [["operator", "module", "calls"], *uncounted],
        },
    )


def _cost_text(result: FlopsResult) -> str:
    if result.flops is None:
        return "not measured"
    return f"{result.flops:,} FLOPs, {result.macs:,} MACs, {result.params:,} parameters"


def _setup_text(config: FlopsConfig) -> str:
    return f"{batch_text(config.batches)}, one forward pass in evaluation mode"


def _counters(result: FlopsResult) -> Table:
    return cost_text.counter_table(result.flops, result.params, result.counts, "GFLOPs")


def _module_plot(result: FlopsResult) -> Axes | None:
    """Draw the innermost modules of an outline, so that no cost is drawn twice."""
    modules = cost_text.outline([m for m in result.modules if m.macs], _PLOTTED_MODULES)
    holders = {module.module.rpartition(".")[0] for module in modules}
    drawn = [module for module in modules if module.module not in holders]
    heaviest = sorted(drawn, key=lambda module: -module.macs)[:_PLOTTED_MODULES]
    if not (drawn := [module for module in drawn if module in heaviest]):
        return None
    axes = new_plot("Cost by module", "GFLOPs", "")
    axes.barh(range(len(drawn)), [m.flops / 1e9 for m in drawn], color=COLOURS["reference"])
    axes.set_yticks(
        range(len(drawn)), [m.module[-32:] for m in drawn], fontsize=8, parse_math=False
    )
    axes.invert_yaxis()
    axes.grid(visible=False)
    return axes
