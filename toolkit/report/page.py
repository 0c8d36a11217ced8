"""Self-contained HTML pages: one look for all recipes, plots inline, and all text escaped."""

import base64
import hashlib
import io
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, LogLocator, MaxNLocator

from ..core.job import Outcome

COLOURS = {"reference": "#0b63b6", "candidate": "#d9620b"}

_FOLDER = Path(__file__).with_name("templates")
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_FOLDER),
    autoescape=True,  # MLflow's UI runs the scripts in an HTML artifact
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
# The one script that a page may run, named by its digest in the page's security policy.
_SORTER = (_FOLDER / "sort.js").read_text()
_TEMPLATES.globals |= {
    "sorter": _SORTER,
    "sorter_digest": base64.b64encode(hashlib.sha256(_SORTER.encode()).digest()).decode(),
}


def render(template: Path, **values: Any) -> str:
    """A template lies beside its feature's code, and extends base.html."""
    return _TEMPLATES.from_string(template.read_text("utf-8")).render(values)


def summary_page(summary: Sequence[str], outcome: Outcome) -> str:
    return render(
        _FOLDER / "summary.html", title=summary[0], setup="", lines=summary[1:], outcome=outcome
    )


def new_plot(title: str, x_label: str, y_label: str, height: float = 3.3) -> Axes:
    axes = Figure(figsize=(5.2, height), layout="constrained").add_subplot()
    axes.set_title(title, loc="left", fontsize=11)
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)
    return axes


def ratio_plot(title: str, x_label: str, rows: Sequence[str]) -> Axes:
    """Return axes with a line for each row, top down, and ratios on a log scale around 1."""
    axes = new_plot(title, x_label, "", height=max(2.2, 1.3 + 0.22 * len(rows)))
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(_RatioTicks())
    axes.xaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()
    axes.set_yticks(range(len(rows)), [row[:32] for row in rows], fontsize=8, parse_math=False)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.axvline(1, color="#57606a", linewidth=1)
    return axes


class _RatioTicks(LogLocator):
    def tick_values(self, vmin: float, vmax: float) -> Any:
        steps = (1, 2, 5) if vmax / vmin < 300 else (1,)
        locator = MaxNLocator(5) if vmax / vmin < 5 else LogLocator(subs=steps)
        return [tick for tick in locator.tick_values(vmin, vmax) if tick > 0]


class _PlainLogLabels(LogFormatter):
    """Writes 1e-08 as the tables do. Typesetting powers takes half of the time to draw a page."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return super().__call__(x, pos) and f"{x:g}"


def written(write: Callable[..., object], **options: Any) -> bytes:
    """Return what a function such as `savefig` writes into the file that it is given."""
    write(file := io.BytesIO(), **options)
    return file.getvalue()


def png_source(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def embed(axes: Axes) -> dict[str, str]:
    """Return the `src` and `alt` of an image."""
    figure = axes.get_figure(root=True)
    assert figure is not None
    if axes.get_yscale() == "log":
        axes.yaxis.set_major_formatter(_PlainLogLabels())
        axes.yaxis.set_minor_formatter(_PlainLogLabels())
    if axes.get_legend_handles_labels()[0]:
        figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=8)
    svg = written(figure.savefig, format="svg", metadata={"Date": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"
    return {"src": source, "alt": axes.get_title("left")}
