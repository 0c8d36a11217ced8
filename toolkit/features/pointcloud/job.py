"""Times and counts the model at each size of input, in a fresh worker for each."""

import hashlib
import logging
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ...backends import compiler
from ...backends.devices import choose_device
from ...backends.pool import Pool
from ...backends.proxy import Worker
from ...core.arrays import Array
from ...core.errors import InputError, SamerunError
from ...core.job import Job
from ...measure.flops import summarise_cost
from ...measure.latency import Schedule, latency_of, paired_ratio, take_samples
from ...measure.memory import peak_memory
from ...measure.ratios import speed_verdict
from ...measure.timing import Sample
from ...provenance.user_files import digest
from . import make_worker
from .breakdown import break_down
from .cloud import VoxelBatch
from .config import CloudConfig
from .design import LAYER_SIZE
from .inputs import Prepared
from .result import AgainstFloat, CloudResult, LayerTime, Measurement

if TYPE_CHECKING:
    from .worker import CloudWorker

log = logging.getLogger(__name__)
_BOPS_PER_OP = 64  # a word's width, by the convention of Bi-Real Net
_LAYER_SCHEDULE = Schedule(None, None, budget_s=2)
_LAYER_BLOCK_S = 0.02
_HARDLY_SHRINKS = 0.9  # a surface keeps a quarter to a third of its voxels at each pooling


class Measuring(Job[CloudResult]):
    _worker: Worker  # of the size in hand
    _network: "CloudWorker"  # in that worker

    def __init__(self, config: CloudConfig, prepared: Prepared, pool: Pool) -> None:
        notes = (*config.notes, *prepared.notes)
        weights = digest(config.weight) if config.weight else None
        self.result = CloudResult(config.revision, prepared.source, notes, weights)
        self._config, self._batches = config, prepared.batches
        self._pool = pool

    def run(self) -> CloudResult:
        device = choose_device(self._pool, self._config.device, [self._config.worker])
        self.note(device=device)
        for batch, preprocess_ms in self._batches:
            with self._pool.running([self._config.worker], device.name) as (self._worker,):
                model = self._set_up(batch, device.name)
                size = Measurement(
                    len(batch.feat), _sha256(batch.feat, batch.grid_coord), preprocess_ms
                )
                self.note(sizes=(*self.result.sizes, size))
                self._time(model, device.name)
                self._look_inside(model)
                if self.result.binary and batch is self._batches[-1][0]:
                    alone = self._time_layers()
                    self.note(binary=replace(self.result.binary, layer_alone=alone))
        return self.result

    def _add(self, **figures: Any) -> Measurement:
        """Add to the size in hand, whose main figures are also the result's own."""
        size = replace(self.result.sizes[-1], **figures)
        main = ("num_points", "flops", "bops", "latency_ms", "points_per_s")
        self.note(
            sizes=(*self.result.sizes[:-1], size), **{name: getattr(size, name) for name in main}
        )
        return size

    def _set_up(self, batch: VoxelBatch, device: str) -> str:
        """Build the model, and return its name in the worker."""
        config, weights = self._config, self._config.weight
        network = self._network = self._worker.attach(make_worker)
        params, binary_layers = network.build(config.design, config.revision, config.seed, weights)
        self.note(params=params)
        if config.allocator == "steady":
            self._worker.session.steady_allocator()
        network.set_input(batch.feat, batch.grid_coord, batch.offset)
        if binary_layers and config.binarize is False:
            raise InputError(f"{weights} has binary layers. Leave `--binarize no` out.")
        if not (binary_layers or config.binarize):
            return "float"
        if device == "cpu" and not compiler.find_compiler():
            raise SamerunError(f"The binary kernel needs a C compiler. {compiler.REMEDY}")
        self.note(binary=network.binarize(config.binary_bias))
        return "binary"

    def _time(self, model: str, device: str) -> None:
        config, points = self._config, self.result.sizes[-1].num_points
        log.info("Timing the %s model on %s voxels", model, f"{points:,}")
        reference = self._network.time_model if model == "binary" else self._network.time_layer
        sides = partial(reference, "float"), partial(self._network.time_model, model)
        schedule = replace(config.schedule, budget_s=config.schedule.budget_s / len(self._batches))
        samples: list[Sample] = []
        try:
            samples.extend(take_samples(sides, schedule, config.allocator, config.seed))
        finally:
            if samples:
                latency = latency_of([sample.candidate.total_s for sample in samples])
                rate = 1000 * points / latency.median
                self._add(samples=tuple(samples), latency_ms=latency, points_per_s=rate)
        logits = self._network.logits(model)
        self._add(
            memory=peak_memory(self._worker, device),
            logits=logits,
            logits_sha256=_sha256(logits),
            logits_rms=float(np.sqrt(np.square(logits, dtype=np.float64).mean())),
            class_counts=tuple(np.bincount(logits.argmax(1), minlength=logits.shape[1]).tolist()),
        )
        if not np.isfinite(logits).all():
            self._remark("some logits are NaN or infinite, so the predicted classes mean nothing")

    def _look_inside(self, model: str) -> None:
        log.info("Counting its operations, and timing its parts")
        (seconds, voxels), counted = self._network.profile(model), self._network.count(model)
        stages, kinds = break_down(counted, seconds)
        whole, bops = summarise_cost(counted).flops, sum(kind.bops for kind in kinds)
        size = self._add(
            voxels_by_level=voxels, flops=whole - bops, bops=bops, stages=stages, kinds=kinds
        )
        if voxels[1:] and voxels[1] > _HARDLY_SHRINKS * voxels[0]:
            self._remark("the voxels hardly touch, which is costly. A larger --grid-size would fit")
        assert size.latency_ms and size.logits is not None
        ratio = paired_ratio(size.samples)
        if model == "float":
            share = ratio and ratio.inverse(whole / (2 * LAYER_SIZE**3))
            self._add(gflops_per_s=whole / size.latency_ms.median / 1e6, matmul_share=share)
            return
        labels = self._network.logits("float").argmax(1), size.logits.argmax(1)
        against_float = AgainstFloat(
            float_flops=whole,
            ops=whole - bops + bops // _BOPS_PER_OP,
            label_agreement=float(np.equal(*labels).mean()),
            float_latency_ms=latency_of([sample.reference.total_s for sample in size.samples]),
            speed=ratio,
            verdict=speed_verdict(ratio.interval, self._config.margin) if ratio else "inconclusive",
        )
        self._add(against_float=against_float)

    def _time_layers(self) -> tuple[LayerTime, ...]:
        log.info("Timing one layer of %d×%d alone", LAYER_SIZE, LAYER_SIZE)
        config, rows, floats = self._config, [], []
        for layer in ("simulated", "packed"):
            sides = [partial(self._network.time_layer, name) for name in ("float", layer)]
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

    def _remark(self, note: str) -> None:
        self.note(notes=tuple(dict.fromkeys([*self.result.notes, note])))


def _sha256(*arrays: Array) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()
