"""From a scan to the model's input, by a config's steps. Whatever is mended is noted."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from ...core.arrays import Array
from ...core.errors import InputError
from .cloud import MAX_VOXELS, WIDTHS, Scan, VoxelBatch, finite_rows
from .configs.data import DROPS, Transform, voxel_side
from .design import MAX_DEPTH, Revision, curve_depth

_SURVEY = 10_000  # from here on, float32 cannot tell millimetres apart
_GREY = 127.5
_NORMAL_NEIGHBOURS = 16
_MAX_CELLS = 2**20  # along an axis, so that three of them fit an integer


def prepare(
    scan: Scan,
    steps: Sequence[Transform],
    revision: Revision,
    most: int | None,
    seed: int,
    also: Sequence[str] = (),
) -> tuple[VoxelBatch, list[str]]:
    """Return the input, with at most `most` voxels, and what was done to get it.

    `also` names arrays that are wanted beside those of the features.
    """
    features, rng = steps[-1].argument, np.random.default_rng(seed)
    work = _Work(scan, list(dict.fromkeys(["coord", *features, *also])))
    last_grid = max(at for at, step in enumerate(steps) if step.name == "GridSample")
    for at, step in enumerate(steps[:-1]):
        if step.name == "GridSample":
            work.voxelise(step.argument, seed, voxel_side(steps[: at + 1]))
        elif step.name == "SphereCrop":
            work.crop(step.argument)
        elif step.name in DROPS:
            share, chance = step.argument
            if DROPS[step.name] in work.wanted and rng.random() < chance:
                work.blank(DROPS[step.name], share, rng)
        elif step.name != "NormalizeColor":
            work.arrays["coord"] = _moved(work.arrays["coord"], step, rng)
        elif "color" in work.wanted:
            color = work.array("color")
            work.arrays["color"] = color / 255 if revision == "current" else color / 127.5 - 1
        if at == last_grid and most:
            work.crop(most)
    grid = work.arrays["grid"] - work.arrays["grid"].min(axis=0)
    check_voxels(grid, revision, voxel_side(steps))
    arrays = {name: work.array(name).astype(np.float32) for name in work.wanted}
    feat, offset = np.hstack([arrays[name] for name in features]), np.array([len(grid)])
    batch = VoxelBatch(feat, grid, offset, work.arrays["index"], arrays, scan, work.inverse)
    return batch, work.notes


def crop_batch(batch: VoxelBatch, most: int | None) -> VoxelBatch:
    if most is None or most >= len(batch.feat):
        return batch
    if len(batch.offset) > 1:
        raise InputError(f"--num-points crops one cloud, and the input has {len(batch.offset)}.")
    rows = nearest_rows(batch.grid_coord, most)
    return replace(
        batch,
        **{name: getattr(batch, name)[rows] for name in ("feat", "grid_coord", "index")},
        offset=np.array([most]),
        arrays={name: values[rows] for name, values in batch.arrays.items()},
        inverse=_places(rows, len(batch.feat))[batch.inverse],
    )


def _places(kept: Array, count: int) -> Array:
    """Return each old row's new one, or -1. A last entry leads from -1 to -1."""
    places = np.full(count + 1, -1)
    places[kept] = np.arange(len(kept))
    return places


def nearest_rows(coord: Array, count: int) -> Array:
    """Return, in order, the rows in a ball around the point that is nearest to the median."""

    def distances(centre: Array) -> Array:
        return np.asarray(np.square(coord - centre, dtype=np.float64).sum(axis=1))

    middle = coord[distances(np.median(coord, axis=0)).argmin()]
    return np.sort(distances(middle).argsort(kind="stable")[:count])


def check_voxels(grid: Array, revision: Revision, grid_size: float | None = None) -> None:
    if len(grid) > MAX_VOXELS:
        raise InputError(
            f"The cloud has {len(grid):,} voxels, and the limit is {MAX_VOXELS:,}. Give "
            "--num-points, or a larger --grid-size."
        )
    if curve_depth(int(grid.max()), revision) > MAX_DEPTH:
        raise _too_wide(float(grid.max()) + 1, grid_size)


def _too_wide(cells: float, grid_size: float | None) -> InputError:
    remedy = "Voxelise it more coarsely."
    if grid_size:
        least = grid_size * cells / (2**MAX_DEPTH - 2)
        unit = 10.0 ** math.floor(math.log10(least))
        remedy = f"Give --grid-size {math.ceil(least / unit) * unit:g} or more, not {grid_size:g}."
    return InputError(
        f"The cloud is {cells:,.0f} voxels across, and the model takes {2**MAX_DEPTH - 1:,}. "
        + remedy
    )


def _moved(coord: Array, step: Transform, rng: np.random.Generator) -> Array:
    if step.name == "RandomScale":
        least, most, each_axis = step.argument
        return np.asarray(coord * rng.uniform(least, most, 3 if each_axis else 1), coord.dtype)
    low, high = coord.min(axis=0), coord.max(axis=0)
    if step.name == "PointClip":
        return coord.clip(*np.array(step.argument, np.float32).reshape(2, 3))
    if step.name == "NormalizeCoord":
        coord = coord - coord.mean(axis=0)
        return np.asarray(coord / (np.linalg.norm(coord, axis=1).max() or 1))
    if step.name == "CenterShift":
        low = np.array([*(low + high)[:2] / 2, low[2] if step.argument else 0], np.float32)
    return np.asarray(coord - low)


class _Work:
    """The `wanted` arrays, and `index`. They lose rows together, which `inverse` follows."""

    def __init__(self, scan: Scan, wanted: Sequence[str]) -> None:
        self.notes, self.wanted = list(scan.notes), wanted
        self.arrays = {name: scan.arrays[name] for name in wanted if name in scan.arrays}
        self.arrays["index"] = self.inverse = np.arange(len(scan.arrays["coord"]))
        if scan.withheld is not None:
            self._drop(scan.withheld, "that the file marks as withheld")
        self._drop(~finite_rows(self.arrays["coord"]), "with NaN or infinity")
        coord = self.arrays["coord"].astype(np.float64)
        if abs(centre := np.median(coord, axis=0).round()).max() >= _SURVEY:
            self.arrays["coord"] = coord - centre
            origin = ", ".join(f"{value:.0f}" for value in centre)
            self.notes.append(f"survey coordinates were centred on ({origin}) in float64")
        for name in filter(self.arrays.__contains__, wanted):
            with np.errstate(over="ignore"):
                values = self.arrays[name] = self.arrays[name].astype(np.float32)
            if (broken := ~np.isfinite(values).all(axis=1)).any():
                values[broken] = 0
                self.notes.append(f"{broken.sum():,} points' {name} was not finite, and is 0")

    def array(self, name: str) -> Array:
        """Make a stand-in for one that the scan lacks."""
        coord = self.arrays["coord"]
        if name in self.arrays:
            return self.arrays[name]
        if name == "normal":
            made = estimate_normals(coord)
            note = f"no normals, so they were fitted to {_NORMAL_NEIGHBOURS} neighbours"
        elif name == "color":
            made, note = np.full_like(coord, _GREY), "no colours, so all points are grey"
        else:
            made, note = np.zeros_like(coord[:, :1]), "no strength, so that is 0"
        self.notes.append(f"the cloud has {note}")
        return self.arrays.setdefault(name, made)

    def blank(self, name: str, share: float, rng: np.random.Generator) -> None:
        count = len(self.arrays["coord"])
        if share == 1:
            self.arrays[name] = np.zeros((count, WIDTHS[name]), np.float32)
        else:
            self.array(name)[rng.choice(count, int(count * share), replace=False)] = 0

    def _drop(self, unfit: Array, why: str) -> None:
        if unfit.all():
            raise InputError(f"The cloud has only points {why}.")
        if unfit.any():
            self._keep(np.flatnonzero(~unfit))
            self.notes.append(f"{unfit.sum():,} points {why} were dropped")

    def _keep(self, rows: Array) -> None:
        self.inverse = _places(rows, len(self.arrays["coord"]))[self.inverse]
        self.arrays = {name: values[rows] for name, values in self.arrays.items()}

    def voxelise(self, size: float, seed: int, size_in_file: float) -> None:
        """Keep one point of each voxel, drawn by the seed. The rows stay in the file's order."""
        cells = np.floor(self.arrays["coord"].astype(np.float64) / size)
        cells -= cells.min(axis=0)
        if cells.max() >= _MAX_CELLS:
            raise _too_wide(cells.max() + 1, size_in_file)
        grid = self.arrays["grid"] = cells.astype(np.int64)
        shuffled = np.random.default_rng(seed).permutation(len(grid))
        keys = grid @ [_MAX_CELLS**2, _MAX_CELLS, 1]
        _, first, voxel = np.unique(keys[shuffled], return_index=True, return_inverse=True)
        drawn = np.full(len(grid) + 1, -1)  # for each row, the one that stands for its voxel
        drawn[shuffled] = shuffled[first][voxel]
        self.inverse = drawn[self.inverse]
        self._keep(np.sort(shuffled[first]))

    def crop(self, most: int) -> None:
        if most < len(self.arrays["coord"]):
            self._keep(nearest_rows(self.arrays["coord"], most))


def estimate_normals(coord: Array) -> Array:
    """Return each point's direction of least spread, turned towards the cloud's middle."""
    tree, ranks = KDTree(coord), range(1, min(_NORMAL_NEIGHBOURS, len(coord)) + 1)
    parts = []
    for part in np.array_split(coord, len(coord) // 65_536 + 1):
        near = tree.data[tree.query(part, list(ranks))[1]]  # (points, neighbours, 3)
        near -= near.mean(axis=1, keepdims=True)
        parts.append(np.linalg.eigh(near.transpose(0, 2, 1) @ near).eigenvectors[:, :, 0])
    normals = np.concatenate(parts)
    away = (normals * (coord.mean(axis=0) - coord)).sum(axis=1, keepdims=True) < 0
    return np.where(away, -normals, normals).astype(np.float32)
