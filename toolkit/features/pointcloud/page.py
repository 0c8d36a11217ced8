"""A point-cloud measurement as a page, and the files that go with it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ...core.arrays import Array
from ...core.job import Outcome
from ...provenance.secrets import masked
from ...report.cost_text import giga
from ...report.page import COLOURS, embed, new_plot, png_source, render, written
from ...report.terminal import figure
from . import report as cloud_text
from .cloud import VoxelBatch
from .config import CloudConfig
from .configs.model import class_names
from .result import CloudResult, Measurement, Share

LOGITS_FILE, INPUT_FILE = "logits.npy", "input.npz"
_MAX_DRAWN = 150_000
_NAMED_CLASSES = 10


class CloudViews:
    """`batch` is the largest input. Of `LOGITS_FILE` and `INPUT_FILE`, only `wanted` are made."""

    def __init__(self, config: CloudConfig, batch: VoxelBatch, wanted: Sequence[str]) -> None:
        self._config, self._batch, self._wanted = config, batch, wanted
        self._png: bytes | None = None

    def page(self, result: CloudResult, outcome: Outcome) -> str:
        sentences, latency = cloud_text.sentences(self._config, result), result.latency_ms
        size = result.sizes[-1] if result.sizes else None
        plots = [_stage_plot(size.stages), _runs_plot(size)] if size and size.stages else []
        plots += _scaling_plots([size for size in result.sizes if size.flops])
        picture = self._picture(result)
        return render(
            Path(__file__).with_name("cloud.html"),
            outcome=outcome,
            result=result,
            title=cloud_text.title(self._config),
            setup=f"{sentences['Model']}. {sentences['Set-up']}",
            sentences=sentences,
            latency=latency and [f"{figure(latency.median)} ms", cloud_text.latency_text(latency)],
            gflops=f"{giga(result.flops)} GFLOPs",
            verdict=size and size.against_float and size.against_float.verdict,
            picture=picture and png_source(picture),
            is_trained=self._config.weight is not None,
            plots=list(map(embed, plots)),
            tables=cloud_text.tables_of(result),
        )

    def files(self, result: CloudResult) -> dict[str, str | bytes]:
        files: dict[str, str | bytes] = {"config.json": masked(self._config.settings.as_json())}
        if picture := self._picture(result):
            files["cloud.png"] = picture
        if LOGITS_FILE in self._wanted and (logits := self._logits(result)) is not None:
            files[LOGITS_FILE] = written(np.save, arr=logits)
        if INPUT_FILE in self._wanted:
            files[INPUT_FILE] = written(np.savez, **vars(self._batch))
        return files

    def _logits(self, result: CloudResult) -> Array | None:
        return result.sizes[-1].logits if result.num_points == len(self._batch.feat) else None

    def _picture(self, result: CloudResult) -> bytes | None:
        if self._png is None and (logits := self._logits(result)) is not None:
            names = class_names(self._config.settings, logits.shape[1])
            first = slice(self._batch.offset[0])  # of several clouds, which would overlap
            drawn = _draw_cloud(self._batch.grid_coord[first], logits[first].argmax(1), names)
            self._png = written(drawn.savefig, format="png", dpi=110)
        return self._png


def _draw_cloud(grid: Array, labels: Array, names: Sequence[str]) -> Figure:
    """Draw it from above and at a slant, far points first. Lower points are darker."""
    counts = np.bincount(labels)
    common = [label for label in np.argsort(-counts)[:_NAMED_CLASSES] if counts[label]]
    colours = np.full((len(counts), 3), 0.75)
    colours[common] = colormaps["tab10"](range(len(common)))[:, :3]
    every = len(grid) // _MAX_DRAWN + 1
    x, y, z = grid[::every].T.astype(float)
    shades = colours[labels[::every]] * (0.6 + 0.4 * (z - z.min()) / (np.ptp(z) or 1))[:, None]
    across, away = 0.87 * x - 0.5 * y, 0.5 * x + 0.87 * y
    views = {
        "From above": (x, y, z),
        "At a slant": (across, 0.77 * away + 0.64 * z, 0.77 * z - 0.64 * away),
    }
    drawn = Figure(figsize=(9.6, 4.6), layout="constrained")
    for axes, (title, (right, up, near)) in zip(drawn.subplots(1, 2), views.items(), strict=True):
        order, side = near.argsort(), max(np.ptp(right), np.ptp(up), 30)
        dot = max(330 / side, 1.2) ** 2
        axes.scatter(right[order], up[order], dot, shades[order], marker="s", linewidths=0)
        axes.set_title(title, loc="left", fontsize=11)
        axes.set_aspect("equal", "datalim")
        axes.set_axis_off()
    marks = [Line2D([], [], color=colours[label], marker="s", linestyle="") for label in common]
    texts = [f"{names[label][:24]}: {counts[label] / len(labels):.0%}" for label in common]
    legend = drawn.legend(marks, texts, loc="outside lower center", ncols=5, frameon=False)
    for text in legend.get_texts():
        text.set(parse_math=False, fontsize=9)
    return drawn


def _stage_plot(stages: Sequence[Share]) -> Axes:
    axes, at = (
        new_plot("Where the time and the work go", "", "% of the whole"),
        np.arange(len(stages)),
    )
    series = {
        "time": np.array([stage.time_ms for stage in stages]),
        "operations": np.array([stage.flops + stage.bops for stage in stages]),
    }
    for shift, colour, (name, values) in zip(
        (-0.2, 0.2), COLOURS.values(), series.items(), strict=True
    ):
        axes.bar(at + shift, 100 * values / values.sum(), 0.4, color=colour, label=name)
    axes.set_xticks(at, [stage.name for stage in stages], rotation=45, ha="right", fontsize=8)
    return axes


def _runs_plot(size: Measurement) -> Axes:
    axes = new_plot("Each timed run", "run", "ms")
    sides = {"reference": "float", "candidate": "binary"} if size.bops else {"candidate": None}
    for role, label in sides.items():
        times = [1000 * getattr(sample, role).total_s for sample in size.samples]
        axes.plot(range(1, len(times) + 1), times, ".", color=COLOURS[role], label=label)
    axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
    axes.locator_params(axis="x", integer=True)
    return axes


def _scaling_plots(sizes: Sequence[Measurement]) -> list[Axes]:
    timed = [(size, size.latency_ms) for size in sizes if size.latency_ms]
    if len(timed) < 2:
        return []
    thousands = [size.num_points / 1000 for size, _ in timed]
    medians = np.array([latency.median for _, latency in timed])
    bounds = np.array([latency.interval or (latency.median,) * 2 for _, latency in timed]).T
    plots = []
    for title, unit, by in (
        ("Latency by size", "ms", 1),
        ("Time per operation by size", "ms per GFLOP", [(s.flops or 0) / 1e9 for s, _ in timed]),
    ):
        plots.append(axes := new_plot(title, "thousands of voxels", unit))
        axes.plot(thousands, medians / by, "o-", color=COLOURS["candidate"], markersize=4)
        axes.vlines(thousands, *(bounds / by), color=COLOURS["candidate"], label="95% interval")
        axes.set(xlim=(0, None), ylim=(0, 1.1 * axes.get_ylim()[1]))
    return plots
