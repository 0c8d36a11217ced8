"""A point-cloud measurement as a page, and the files that go with it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from ...core.job import Outcome
from ...provenance.secrets import masked
from ...report.cost_text import giga
from ...report.page import COLOURS, embed, new_plot, png_source, render, written
from ...report.terminal import Table, figure
from . import labels
from . import report as cloud_text
from .cloud import VoxelBatch
from .config import CloudConfig
from .configs.model import class_names
from .label_files import labelled_file
from .picture import draw_cloud
from .result import CloudResult, CostShare, Measurement

LOGITS_FILE, INPUT_FILE = "logits.npy", "input.npz"


class CloudViews:
    """`batch` is the largest input. Logits, input and labels are saved only if `wanted`."""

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
            verdict=size and size.pair and size.pair.verdict,
            subject="your model"
            if self._config.model
            else "the binary model"
            if result.binary
            else "bfloat16",
            classes=self._class_table(result),
            picture=picture and png_source(picture),
            plots=list(map(embed, plots)),
            tables=cloud_text.tables_of(result),
        )

    def files(self, result: CloudResult) -> dict[str, str | bytes]:
        files: dict[str, str | bytes] = {"config.json": masked(self._config.settings.as_json())}
        if picture := self._picture(result):
            files["cloud.png"] = picture
        size, batch = self._measured(result), self._batch
        for name in self._wanted:
            if name == INPUT_FILE:
                arrays = batch.inputs(with_coord="coord" in batch.arrays)
                files[name] = written(np.savez, **arrays, index=batch.index)
            elif name == LOGITS_FILE and size:
                files[name] = written(np.save, arr=size.logits)
            elif size and size.classes is not None:
                classes = labels.point_classes(batch, size.classes)
                files[name] = labelled_file(name, batch.scan, self._config.input, classes)
        return files

    def _measured(self, result: CloudResult) -> Measurement | None:
        """Return that of `batch`, once it has logits."""
        is_last = result.num_points == len(self._batch.feat)
        return result.sizes[-1] if is_last and result.sizes[-1].logits is not None else None

    def _names(self, count: int) -> list[str]:
        return class_names(self._config.settings, count)

    def _class_table(self, result: CloudResult) -> Table:
        scores = result.accuracy.iou if result.accuracy else ()
        named = zip(self._names(len(scores)), scores, strict=True)
        return [["class", "IoU"], *([name, f"{iou:.1%}"] for name, iou in named if iou is not None)]

    def _picture(self, result: CloudResult) -> bytes | None:
        size, batch = self._measured(result), self._batch
        if self._png is None and size and size.classes is not None:
            count, classes = len(size.class_counts), {"Predicted": size.classes}
            if truth := result.accuracy and labels.truth_of(
                batch.scan, count, self._config.ignore_index
            ):
                classes["The file's labels"] = truth.labels[batch.index]
            first = slice(batch.offset[0])  # of several clouds, which would overlap
            classes = {title: values[first] for title, values in classes.items()}
            drawn = draw_cloud(batch.grid_coord[first], classes, self._names(count))
            self._png = written(drawn.savefig, format="png", dpi=110)
        return self._png


def _stage_plot(stages: Sequence[CostShare]) -> Axes:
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
        axes.bar(at + shift, 100 * values / (values.sum() or 1), 0.4, color=colour, label=name)
    axes.set_xticks(at, [stage.name for stage in stages], rotation=45, ha="right", fontsize=8)
    return axes


def _runs_plot(size: Measurement) -> Axes:
    axes = new_plot("Each timed run, process by process", "run", "ms")
    names = (
        ("PTv3", "your model")
        if size.against_ptv3
        else ("float32", "binary" if size.bops else "bfloat16")
    )
    sides = dict(zip(COLOURS, names, strict=True)) if size.pair else {"candidate": ""}
    for role, label in sides.items():
        times = [1000 * getattr(sample, role).total_s for sample in size.samples]
        axes.plot(range(1, len(times) + 1), times, ".", color=COLOURS[role], label=label)
    for run in np.flatnonzero(np.diff([sample.round for sample in size.samples])):
        axes.axvline(run + 1.5, color="0.85", linewidth=0.8)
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
