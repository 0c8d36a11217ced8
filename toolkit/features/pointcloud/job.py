"""Times and counts the model at each size of input, in several fresh processes for each."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...backends.devices import choose_device
from ...backends.pool import Pool
from ...core.arrays import Array
from ...core.errors import InputError
from ...core.files import scratch
from ...core.job import Job
from ...measure.flops import summarise_cost
from ...measure.latency import (
    Latency,
    Schedule,
    latency_of,
    latency_over,
    paired_ratio,
    take_samples,
)
from ...measure.memory import peak_memory
from ...measure.ratios import speed_verdict
from ...measure.speed import PROCESS_SPREAD, by_round
from ...measure.timing import Sample
from ...provenance.user_files import digest
from . import labels
from .breakdown import break_down, by_top_module
from .cloud import VoxelBatch
from .config import CloudConfig
from .design import LAYER_SIZE
from .inputs import Prepared
from .result import AgainstFloat, AgainstPtv3, CloudResult, LayerTime, Measurement
from .sides import CloudSides

log = logging.getLogger(__name__)
_BOPS_PER_OP = 64  # a word's width, by the convention of Bi-Real Net
_LAYER_SCHEDULE = Schedule(None, None, budget_s=2)
_LAYER_BLOCK_S = 0.02
_HARDLY_SHRINKS = 0.9  # a surface keeps a quarter to a third of its voxels at each pooling


class Measuring(Job[CloudResult]):
    def __init__(self, config: CloudConfig, prepared: Prepared, pool: Pool) -> None:
        notes = (*config.notes, *prepared.notes)
        weights = digest(config.weight) if config.weight else None
        self.result = CloudResult(config.revision, prepared.source, notes, weights)
        self._config, self._batches = config, prepared.batches
        self._pool = pool

    def run(self) -> CloudResult:
        config = self._config
        self.note(device=(device := choose_device(self._pool, config.device, config.workers)))
        with scratch() as builds:
            for batch, preprocess_ms in self._batches:
                inputs = batch.inputs(with_coord=bool(config.design.rope_base))
                digested = _sha256(*(array for name, array in inputs.items() if name != "offset"))
                size = Measurement(len(batch.feat), digested, preprocess_ms)
                self.note(sizes=(*self.result.sizes, size))
                for process in range(config.processes):
                    with self._pool.running(config.workers, device.name) as workers:
                        self._measure(
                            CloudSides(config, workers, device.name, builds), batch, process
                        )
        return self.result

    def _measure(self, sides: CloudSides, batch: VoxelBatch, process: int) -> None:
        config = self._config
        sides.set_up(batch)
        self.note(**sides.facts)
        self._remark(*sides.notes)
        where = f"{len(batch.feat):,} voxels, in process {process + 1} of {config.processes}"
        log.info("Timing the %s model on %s", sides.model, where)
        self._time(sides, process)
        if process == 0:
            self._read_logits(sides, batch)
        if process == config.processes - 1:
            self._look_inside(sides)
            if self.result.binary and batch is self._batches[-1][0]:
                self.note(binary=replace(self.result.binary, layer_alone=self._time_layers(sides)))

    def _add(self, **figures: Any) -> Measurement:
        """Add to the size in hand, whose main figures are also the result's own."""
        size = replace(self.result.sizes[-1], **figures)
        main = ("num_points", "flops", "bops", "latency_ms", "points_per_s")
        self.note(
            sizes=(*self.result.sizes[:-1], size), **{name: getattr(size, name) for name in main}
        )
        return size

    def _time(self, sides: CloudSides, process: int) -> None:
        config, size = self._config, self.result.sizes[-1]
        schedule = replace(config.schedule, budget_s=config.schedule.budget_s / len(self._batches))
        schedule, samples = schedule.part(process, config.processes), list(size.samples)
        try:
            for sample in take_samples(
                sides.timed, schedule, config.allocator, config.seed + process
            ):
                samples.append(replace(sample, round=process))
        finally:
            if samples:
                latency = _latencies(samples)[1]
                rate = 1000 * size.num_points / latency.median
                self._add(samples=tuple(samples), latency_ms=latency, points_per_s=rate)
        peaks = filter(None, [size.memory, peak_memory(sides.workers[-1], sides.device)])
        self._add(memory=max(peaks, key=lambda memory: memory.peak_resident_bytes))

    def _read_logits(self, sides: CloudSides, batch: VoxelBatch) -> None:
        logits = sides.network.logits(sides.model)
        self._add(
            logits=logits,
            logits_sha256=_sha256(logits),
            logits_rms=float(np.sqrt(np.square(logits, dtype=np.float64).mean())),
        )
        if not np.isfinite(logits).all():
            self.note(random_classes="some logits are NaN or infinite")
            self._remark("some logits are NaN or infinite, so the predicted classes mean nothing")
        if sides.model == "own" and (len(logits) != len(batch.feat) or logits.shape[1] < 2):
            lack = "model's output has no scores of two or more classes for each point"
            if self._config.needs_classes:
                raise InputError(f"The {lack}. Leave --save-labels out.")
            return self._remark(f"the {lack}, so there are no labels")
        classes, count = logits.argmax(1), logits.shape[1]
        self._add(class_counts=tuple(np.bincount(classes, minlength=count).tolist()))
        if batch is self._batches[-1][0]:
            self._score(batch, labels.point_classes(batch, classes), count)

    def _score(self, batch: VoxelBatch, predicted: Array, classes: int) -> None:
        if self._config.needs_classes and (unseen := int((predicted == labels.NO_CLASS).sum())):
            self._remark(
                f"{unseen:,} points were dropped or lie outside the crop: their label is -1"
            )
        try:
            if truth := labels.truth_of(batch.scan, classes, self._config.ignore_index):
                accuracy = labels.accuracy_of(truth, predicted, classes)
                self.note(accuracy=accuracy, miou=labels.mean_iou(accuracy))
        except labels.UnfitLabels as error:
            self._remark(f"there is no mIoU, because {error}")

    def _look_inside(self, sides: CloudSides) -> None:
        log.info("Counting its operations, and timing its parts")
        network, model = sides.network, sides.model
        (seconds, voxels), counted = network.profile(model), network.count(model)
        stages, kinds = (
            (by_top_module(counted, seconds), ())
            if model == "own"
            else break_down(counted, seconds)
        )
        cost, bops = summarise_cost(counted), sum(kind.bops for kind in kinds)
        self._add(uncounted=tuple(dict.fromkeys(item.operator for item in cost.uncounted)))
        size = self._add(
            voxels_by_level=voxels, flops=cost.flops - bops, bops=bops, stages=stages, kinds=kinds
        )
        if voxels[1:] and voxels[1] > _HARDLY_SHRINKS * voxels[0]:
            self._remark("the voxels hardly touch, which is costly. A larger --grid-size would fit")
        assert size.latency_ms
        if not bops:
            self._add(gflops_per_s=cost.flops / size.latency_ms.median / 1e6)
        self._pair(sides, size, cost.flops)

    def _pair(self, sides: CloudSides, size: Measurement, operations: int) -> None:
        config, other_ms = self._config, _latencies(size.samples)[0]
        ratio = paired_ratio(
            size.samples, PROCESS_SPREAD[config.allocator] if config.model else None
        )
        verdict = speed_verdict(ratio.interval, config.margin) if ratio else "inconclusive"
        if sides.model == "float":
            self._add(matmul_share=ratio and ratio.inverse(operations / (2 * LAYER_SIZE**3)))
        elif sides.model == "own":
            cost = summarise_cost(sides.ptv3.count("float"))
            self._add(against_ptv3=AgainstPtv3(cost.flops, cost.params, other_ms, ratio, verdict))
        else:
            ops = (size.flops or 0) + (size.bops or 0) // _BOPS_PER_OP
            agreement = float((sides.ptv3.logits("float").argmax(1) == size.classes).mean())
            twin = AgainstFloat(operations, ops, agreement, other_ms, ratio, verdict)
            self._add(against_float=twin)

    def _time_layers(self, models: CloudSides) -> tuple[LayerTime, ...]:
        log.info("Timing one layer of %d×%d alone", LAYER_SIZE, LAYER_SIZE)
        config, rows, floats = self._config, [], []
        for layer in ("simulated", "packed"):
            sides = [partial(models.ptv3.time_layer, name) for name in ("float", layer)]
            samples = list(
                take_samples(sides, _LAYER_SCHEDULE, config.allocator, config.seed, _LAYER_BLOCK_S)
            )
            floats += [sample.reference.total_s for sample in samples]
            latency, ratio = (
                latency_of([s.candidate.total_s for s in samples]),
                paired_ratio(samples),
            )
            rows.append(LayerTime(layer, latency, ratio and ratio.inverse()))
        return LayerTime("float", latency_of(floats)), *rows

    def _remark(self, *notes: str) -> None:
        self.note(notes=tuple(dict.fromkeys([*self.result.notes, *notes])))


def _latencies(samples: Sequence[Sample]) -> list[Latency]:
    """Return the reference's and the candidate's."""
    rounds = [np.array(pairs) for pairs in by_round(samples)]
    return [latency_over([pairs[:, side].tolist() for pairs in rounds]) for side in (0, 1)]


def _sha256(*arrays: Array) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()
