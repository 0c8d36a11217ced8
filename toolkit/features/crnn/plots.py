"""A CRNN's learning curves, its weights by epoch, and a picture of what it reads."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image, ImageDraw

from ...report.page import COLOURS, new_plot, written
from . import fonts
from .result import Epoch
from .samerun_crnn.lines import CROSS_PX, Design
from .scoring import Reading

_MAX_HISTOGRAMS = 12  # epochs in one plot
_MAX_SHOWN_PX = 1000


def curves(epochs: Sequence[Epoch]) -> list[Axes]:
    plots = []
    for title, unit, values in (
        ("Training loss", "CTC loss per character", [epoch.loss for epoch in epochs]),
        ("Validation errors", "CER, %", [100 * epoch.cer for epoch in epochs]),
    ):
        plots.append(axes := new_plot(title, "epoch", unit))
        axes.plot([epoch.epoch for epoch in epochs], values, ".-", color=COLOURS["reference"])
        axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
        if min(values) > 0 and max(values) > 20 * min(values):
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter("{x:g}")
    return plots


def histograms_png(epochs: Sequence[Epoch]) -> bytes:
    """Draw each matrix's weights, darker for later epochs."""
    shown = epochs[:: -max(1, len(epochs) // _MAX_HISTOGRAMS)][::-1]
    names = list(epochs[0].weights)
    rows = -(-len(names) // 5)
    figure = Figure(figsize=(10.4, 0.4 + 1.6 * rows), layout="constrained")
    figure.suptitle(
        f"Weights from epoch {shown[0].epoch} (light) to {shown[-1].epoch} (dark)", fontsize=11
    )
    for place, name in enumerate(names, 1):
        axes = figure.add_subplot(rows, 5, place)
        for order, epoch in enumerate(shown, 1):
            limit, counts = epoch.weights[name]["limit"], np.array(epoch.weights[name]["counts"])
            edges = np.linspace(-limit, limit, len(counts) + 1)
            density = counts / counts.sum() / (edges[1] - edges[0])
            alpha = (order / len(shown)) ** 2 * 0.85 + 0.15
            axes.plot(
                (edges[1:] + edges[:-1]) / 2,
                density,
                color=COLOURS["reference"],
                alpha=alpha,
                linewidth=1,
            )
        axes.set_title(
            name.replace(".weight", "", 1) if name.endswith("weight") else name, fontsize=8
        )
        axes.set_yticks([])
        axes.tick_params(labelsize=7)
        axes.spines[["top", "right", "left"]].set_visible(False)
    return written(figure.savefig, format="png", dpi=110)


def line_png(design: Design, reading: Reading) -> bytes:
    return written(line_image(design, reading).save, format="png")


def line_image(design: Design, reading: Reading) -> Image.Image:
    """Return the line as the network saw it, dark on light, and laid on its side if vertical."""
    pixels = reading.line[:_MAX_SHOWN_PX]
    pixels = 255 - pixels if design.sees_ink else pixels
    return Image.fromarray(pixels.T if design.direction == "horizontal" else np.rot90(pixels))


def predictions_png(
    design: Design, readings: Sequence[Reading], more_fonts: Sequence[str]
) -> bytes:
    """Draw each line with what was read under it: green if right, red if wrong."""
    images = [line_image(design, reading) for reading in readings]
    row_px = CROSS_PX + 36
    sheet = Image.new(
        "RGB", (max(360, *(i.width for i in images)) + 120, row_px * len(images) + 10), "white"
    )
    pen, known = ImageDraw.Draw(sheet), [str(fonts.shipped_fonts()[0]), *more_fonts]
    for row, (reading, image) in enumerate(zip(readings, images, strict=True)):
        sheet.paste(image, (10, 10 + row * row_px))
        text = f"{reading.predicted}   ({reading.confidence:.2f})"
        font = max(known, key=lambda font: len(fonts.drawn_by(font) & set(text)))
        colour = "#b3261e" if reading.edits else "#1a7f37"
        pen.text((12, 12 + row * row_px + CROSS_PX), text, colour, fonts.sized(font, 17))
    return written(sheet.save, format="png")
