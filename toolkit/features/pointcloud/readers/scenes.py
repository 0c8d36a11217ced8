"""Clouds that are named arrays: Pointcept's scenes, and the model's ready input."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ....core.array_files import read_arrays
from ....core.arrays import Array
from ....core.errors import InputError
from ..cloud import WIDTHS, Scan, VoxelBatch, check_count
from ..design import MAX_DEPTH
from .fields import LABEL_NAMES, labels_among

MAX_CLOUDS = 4096


def read_scene_folder(folder: Path) -> Scan:
    if not (folder / "coord.npy").is_file():
        raise InputError(f"{folder} is no scene: it has no coord.npy. Give one scene's folder.")
    files = {name: folder / f"{name}.npy" for name in (*WIDTHS, *LABEL_NAMES)}
    found = {n: [*read_arrays(file, n).values()][0] for n, file in files.items() if file.exists()}  # noqa: RUF015
    return scene_of(folder, "Pointcept scene", found)


def scene_of(path: Path, format: str, arrays: Mapping[str, Array]) -> Scan:
    if "coord" not in arrays:
        raise InputError(
            f"{path} has neither `coord` nor `grid_coord` and `feat`. Its arrays are: "
            f"{', '.join(arrays) or 'none':.200}."
        )
    count = len(np.atleast_1d(arrays["coord"]))
    check_count(count, path)
    known = (name for name in WIDTHS if name in arrays)
    tables = {name: _table(path, name, arrays[name], count, WIDTHS[name]) for name in known}
    return Scan(format, tables, labels=labels_among(arrays))


def ready_batch(path: Path, arrays: Mapping[str, Array]) -> VoxelBatch:
    """Without `offset`, the rows are one cloud."""
    count = len(np.atleast_1d(arrays["feat"]))
    check_count(count, path)
    feat = _table(path, "feat", arrays["feat"], count, np.atleast_1d(arrays["feat"]).size // count)
    grid = _table(path, "grid_coord", arrays["grid_coord"], count, 3)
    offset = np.ravel(arrays.get("offset", [count]))
    with np.errstate(over="ignore"):
        if not np.isfinite(feat := feat.astype(np.float32)).all():
            raise InputError(f"{path}: feat holds NaN or infinity.")
    if not ((grid == grid.round()) & (grid >= 0) & (grid < 2**MAX_DEPTH)).all():
        raise InputError(f"{path}: grid_coord must be whole numbers of 0 to {2**MAX_DEPTH - 1}.")
    is_listed = offset.dtype.kind in "iu" and 1 <= len(offset) <= MAX_CLOUDS
    sizes: Array = np.diff(offset.astype(np.int64), prepend=0) if is_listed else np.zeros(1)
    if sizes.min() < 1 or sizes.sum() != count:
        raise InputError(
            f"{path}: offset must list where each of at most {MAX_CLOUDS} clouds ends, without a "
            f"leading 0, up to {count}."
        )
    grid = grid.astype(np.int64)
    keys = np.repeat(np.arange(len(sizes)), sizes) << 48 | grid @ [1 << 32, 1 << 16, 1]
    if twice := count - len(np.unique(keys)):
        raise InputError(f"{path}: {twice:,} rows repeat a voxel of their cloud. Keep one of each.")
    coord = _table(path, "coord", arrays.get("coord", grid), count, 3)
    scan, rows = (
        Scan("ready input", {"coord": coord}, labels=labels_among(arrays)),
        np.arange(count),
    )
    given = {"coord": coord.astype(np.float32)} if "coord" in arrays else {}
    return VoxelBatch(feat, grid, offset.astype(np.int64), rows, given, scan, rows)


def _table(path: Path, name: str, array: Array, rows: int, width: int) -> Array:
    shapes = [(rows, width), (rows,)] if width == 1 else [(rows, width)]
    if array.dtype.kind not in "iuf" or array.shape not in shapes:
        raise InputError(
            f"{path}: {name} is {array.dtype} of shape {array.shape}, and must be numbers of "
            f"shape {shapes[0]}."
        )
    return np.asarray(array).reshape(rows, width)
