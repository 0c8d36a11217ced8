"""Draws a cloud by class."""

from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ...core.arrays import Array

_MAX_DRAWN = 150_000
_COLOURS = 0, 1, 2, 3, 4, 5, 6, 8, 9  # of tab10, without its grey


def draw_cloud(grid: Array, classes: Mapping[str, Array], names: Sequence[str]) -> Figure:
    """Draw a row for each of `classes`, from above and at a slant. Lower points are darker.

    Only the commonest classes have a colour. The legend's shares are those of the first row.
    """
    counts = [np.bincount(values[values >= 0], minlength=len(names)) for values in classes.values()]
    largest = np.max(counts, axis=0)
    common = [label for label in np.argsort(-largest)[: len(_COLOURS)] if largest[label]]
    colours = np.full((len(names) + 1, 3), 0.85)  # the last is for -1
    colours[common] = colormaps["tab10"](_COLOURS[: len(common)])[:, :3]
    every = len(grid) // _MAX_DRAWN + 1
    x, y, z = grid[::every].T.astype(float)
    light = (0.6 + 0.4 * (z - z.min()) / (np.ptp(z) or 1))[:, None]
    across, away = 0.87 * x - 0.5 * y, 0.5 * x + 0.87 * y
    views = {
        "from above": (x, y, z),
        "at a slant": (across, 0.77 * away + 0.64 * z, 0.77 * z - 0.64 * away),
    }
    drawn = Figure(figsize=(9.6, 0.5 + 4.1 * len(classes)), layout="constrained")
    cells = drawn.subplots(len(classes), 2, squeeze=False).flat
    for (title, labels), (view, (right, up, near)) in product(classes.items(), views.items()):
        axes, shades = next(cells), colours[labels[::every]] * light
        order, side = near.argsort(), max(np.ptp(right), np.ptp(up), 30)  # far points first
        dot = max(330 / side, 1.2) ** 2
        axes.scatter(right[order], up[order], dot, shades[order], marker="s", linewidths=0)
        axes.set_title(f"{title}, {view}", loc="left", fontsize=11)
        axes.set_aspect("equal", "datalim")
        axes.set_axis_off()
    marks = [Line2D([], [], color=colours[label], marker="s", linestyle="") for label in common]
    texts = [f"{names[label][:24]}: {counts[0][label] / len(grid):.0%}" for label in common]
    legend = drawn.legend(marks, texts, loc="outside lower center", ncols=5, frameon=False)
    for text in legend.get_texts():
        text.set(parse_math=False, fontsize=9)
    return drawn
