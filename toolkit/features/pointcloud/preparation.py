"""From a scan to the model's input, by a config's steps. Whatever is mended is noted."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from ...core.arrays import Array
from ...core.errors import InputError
from .cloud import MAX_VOXELS, Scan, VoxelBatch
from .configs.data import Transform
from .design import MAX_DEPTH, Revision, curve_depth

_SURVEY = 10_000  # from here on, float32 cannot tell millimetres apart
_GREY = 127.5
_NORMAL_NEIGHBOURS = 16
_MAX_CELLS = 2**20  # along an axis, so that three of them fit an integer


def prepare(
    scan: Scan, steps: Sequence[Transform], revision: Revision, most: int | None, seed: int
) -> tuple[VoxelBatch, list[str]]:
    """Return the input, with at most `most` voxels, and what was done to get it."""
    work = _Work(scan, steps[-1].argument)
    last_grid = max(at for at, step in enumerate(steps) if step.name == "GridSample")
    for at, step in enumerate(steps[:-1]):
        if step.name == "GridSample":
            work.voxelise(step.argument, seed)
        elif step.name == "SphereCrop":
            work.crop(step.argument)
        elif step.name != "NormalizeColor":
            work.arrays["coord"] = _moved(work.arrays["coord"], step)
        elif (color := work.arrays.get("color")) is not None:
            work.arrays["color"] = color / 255 if revision == "current" else color / 127.5 - 1
        if at == last_grid and most:
            work.crop(most)
    grid = work.arrays["grid"] - work.arrays["grid"].min(axis=0)
    check_voxels(grid, revision, steps[last_grid].argument)
    return VoxelBatch(
        work.features(), grid, np.array([len(grid)]), work.arrays["index"]
    ), work.notes


def crop_batch(batch: VoxelBatch, most: int | None) -> VoxelBatch:
    if most is None or most >= len(batch.feat):
        return batch
    if len(batch.offset) > 1:
        raise InputError(f"--num-points crops one cloud, and the input has {len(batch.offset)}.")
    rows = nearest_rows(batch.grid_coord, most)
    return VoxelBatch(batch.feat[rows], batch.grid_coord[rows], np.array([most]), batch.index[rows])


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


def _moved(coord: Array, step: Transform) -> Array:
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
    """The arrays that the features need, and `index`. They lose rows together."""

    def __init__(self, scan: Scan, features: Sequence[str]) -> None:
        self.notes, self._features = list(scan.notes), features
        wanted = dict.fromkeys(["coord", *features])
        self.arrays = {name: scan.arrays[name] for name in wanted if name in scan.arrays}
        self.arrays["index"] = np.arange(count := len(scan.arrays["coord"]))
        if not (finite := (abs(self.arrays["coord"].astype(np.float64)) < 1e30).all(axis=1)).all():
            if not finite.any():
                raise InputError("No point of the cloud has finite coordinates.")
            self._keep(np.flatnonzero(finite))
            self.notes.append(f"{count - finite.sum():,} points with NaN or infinity were dropped")
        coord = self.arrays["coord"].astype(np.float64)
        if abs(centre := np.median(coord, axis=0).round()).max() >= _SURVEY:
            self.arrays["coord"] = coord - centre
            origin = ", ".join(f"{value:.0f}" for value in centre)
            self.notes.append(f"survey coordinates were centred on ({origin}) in float64")
        for name in wanted:
            self._mend(name)

    def _mend(self, name: str) -> None:
        if name in self.arrays:
            with np.errstate(over="ignore"):
                values = self.arrays[name] = self.arrays[name].astype(np.float32)
            if (broken := ~np.isfinite(values).all(axis=1)).any():
                values[broken] = 0
                self.notes.append(f"{broken.sum():,} points' {name} was not finite, and is 0")
        elif name == "color":
            self.arrays[name] = np.full_like(self.arrays["coord"], _GREY)
            self.notes.append("the cloud has no colours, so all points are grey")
        elif name == "strength":
            self.arrays[name] = np.zeros_like(self.arrays["coord"][:, :1])
            self.notes.append("the cloud has no strength, so that is 0")

    def _keep(self, rows: Array) -> None:
        self.arrays = {name: values[rows] for name, values in self.arrays.items()}

    def voxelise(self, size: float, seed: int) -> None:
        """Keep one point of each voxel, drawn by the seed. The rows stay in the file's order."""
        cells = np.floor(self.arrays["coord"].astype(np.float64) / size)
        cells -= cells.min(axis=0)
        if cells.max() >= _MAX_CELLS:
            raise _too_wide(cells.max() + 1, size)
        grid = self.arrays["grid"] = cells.astype(np.int64)
        shuffled = np.random.default_rng(seed).permutation(len(grid))
        keys = grid @ [_MAX_CELLS**2, _MAX_CELLS, 1]
        self._keep(np.sort(shuffled[np.unique(keys[shuffled], return_index=True)[1]]))

    def crop(self, most: int) -> None:
        if most < len(self.arrays["coord"]):
            self._keep(nearest_rows(self.arrays["coord"], most))

    def features(self) -> Array:
        if "normal" in self._features and "normal" not in self.arrays:
            self.arrays["normal"] = estimate_normals(self.arrays["coord"])
            self.notes.append(
                f"the cloud has no normals, so they were fitted to {_NORMAL_NEIGHBOURS} neighbours"
            )
        return np.hstack([self.arrays[name] for name in self._features], dtype=np.float32)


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
