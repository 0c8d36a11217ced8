"""Self-contained HTML pages: one look for all recipes, plots inline, and all text escaped."""

import base64
import io
from typing import Any

import jinja2
from matplotlib.axes import Axes
from matplotlib.figure import Figure

COLOURS = {"reference": "#0b63b6", "candidate": "#d9620b"}

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("toolkit.report"),
    autoescape=True,  # MLflow's UI runs the scripts in an HTML artifact
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(values)


def new_plot(title: str, x_label: str, y_label: str) -> Axes:
    axes = Figure(figsize=(5.2, 3.3), layout="constrained").add_subplot()
    axes.set_title(title, loc="left", fontsize=11)
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)
    return axes


def embed(axes: Axes) -> dict[str, str]:
    """Return the `src` and `alt` of an image."""
    figure, svg = axes.get_figure(root=True), io.BytesIO()
    assert figure is not None
    if axes.get_legend_handles_labels()[0]:
        figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=8)
    figure.savefig(svg, format="svg", metadata={"Date": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
    return {"src": source, "alt": axes.get_title("left")}
