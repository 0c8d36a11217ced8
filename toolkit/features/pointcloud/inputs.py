"""Reads or generates the cloud, and prepares it at each size, before anything is measured."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from ...backends.pool import Pool
from ...core.arrays import Tensors
from ...core.errors import InputError
from ...worker.checkpoints import CheckpointReader
from .cloud import WIDTHS, Scan, VoxelBatch
from .config import CloudConfig
from .configs.data import Transform, transforms_of, voxel_side
from .preparation import check_voxels, crop_batch, prepare
from .readers.formats import read_cloud
from .result import CloudSource
from .room import generate_room

T = TypeVar("T")
_ROOM_VOXELS = 30_000
_ROOM_TO_SPARE = 1.1


@dataclass(frozen=True)
class Prepared:
    source: CloudSource
    batches: list[
        tuple[VoxelBatch, float | None]
    ]  # from small to large, with the milliseconds taken
    notes: list[str]


def prepare_inputs(config: CloudConfig, pool: Pool) -> Prepared:
    sizes: list[int | None] = [*sorted(config.num_points)] or [None]
    cloud: Scan | VoxelBatch
    if config.input is None:
        voxels = max(_ROOM_VOXELS, int(_ROOM_TO_SPARE * (sizes[-1] or 0)))
        cloud, read_ms = generate_room(voxels, voxel_side(_steps(config)), config.seed), None
    else:
        path = config.input
        cloud, read_ms = _timed(
            lambda: read_cloud(path, config.columns, partial(_read_pth, config, pool))
        )
    name = config.input.name if config.input else "a generated room"
    batches, notes = {}, []
    for size in sizes:
        batch, prepare_ms, mended = _at_size(cloud, size, config)
        batches[len(batch.feat)] = batch, prepare_ms
        notes += mended
        if size and size > len(batch.feat):
            notes.append(f"the cloud has only {len(batch.feat):,} voxels, fewer than --num-points")
    scan = batch.scan
    source = CloudSource(name, scan.format, len(scan.arrays["coord"]), read_ms)
    return Prepared(source, list(batches.values()), list(dict.fromkeys(notes)))


def _steps(config: CloudConfig) -> list[Transform]:
    return transforms_of(config.settings, config.design.in_channels, config.grid_size)


def _at_size(
    cloud: Scan | VoxelBatch, size: int | None, config: CloudConfig
) -> tuple[VoxelBatch, float | None, list[str]]:
    if isinstance(cloud, Scan):
        steps, own = _steps(config), config.model
        also = (config.model_features or [n for n in WIDTHS if n in cloud.arrays]) if own else ()
        (batch, notes), ms = _timed(
            lambda: prepare(cloud, steps, config.revision, size, config.seed, also)
        )
        return batch, ms, notes
    if config.grid_size:
        raise InputError(f"{config.input} is in voxels already. Leave --grid-size out.")
    if cloud.feat.shape[1] != config.design.in_channels:
        raise InputError(
            f"{config.input} has {cloud.feat.shape[1]} channels, and the model takes "
            f"{config.design.in_channels}. Give the --config-file that fits it."
        )
    if "coord" not in cloud.arrays and (config.model or config.design.rope_base):
        raise InputError(
            f"{config.input} has no `coord`, which this model needs. Save it there too."
        )
    if config.model and (len(cloud.offset) > 1 or set(config.model_features or ()) - {"coord"}):
        raise InputError(f"--model takes one cloud, and of {config.input} only `coord` and `feat`.")
    batch = crop_batch(cloud, size)
    check_voxels(batch.grid_coord, config.revision)
    return batch, None, []


def _timed(work: Callable[[], T]) -> tuple[T, float]:
    started = time.perf_counter()
    return work(), 1000 * (time.perf_counter() - started)


def _read_pth(config: CloudConfig, pool: Pool, path: Path) -> Tensors:
    with pool.running([config.worker]) as (worker,):
        return worker.attach(CheckpointReader).named_arrays(path)
