"""Clouds that are bare tables of numbers: .npy, and .bin, which does not even state its width."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import scipy

from ....core.arrays import Array
from ....core.errors import InputError
from ..cloud import Scan, check_count
from .fields import scan_of

_USUAL = {3: "x y z", 4: "x y z intensity", 5: "x y z intensity _", 9: "x y z r g b nx ny nz"}
_NAME_THEM = "Name them with --columns, as in x,y,z,r,g,b,_ where _ skips one."
_WIDTHS = range(3, 17)
_SAMPLE = 60_000  # values
_CHANCE = 4  # times what a wrong width explains on average
# Of the best width's score. Lasers that fire in turn give some more to a multiple of the true one.
_AS_GOOD = 0.8


def read_table(path: Path, format: str, rows: Array, names: Sequence[str] | None) -> Scan:
    """Without names, go by the number of columns, and say so."""
    if rows.ndim < 2:
        raise InputError(f"{path} has the shape {rows.shape}, not (points, columns).")
    rows = rows.reshape(-1, rows.shape[-1]) if rows.size else rows[:0]
    check_count(len(rows), path)
    given, names = names, names or _guess(path, rows)
    if len(names) != rows.shape[1]:
        raise InputError(f"{path} has {rows.shape[1]} columns, not {len(names)}. {_NAME_THEM}")
    scan = scan_of(path, format, dict(zip(names, rows.T, strict=True)))
    if not given and len(names) > 3:
        scan.notes.insert(0, f"the columns were taken as {','.join(names)}; --columns changes that")
    return scan


def _guess(path: Path, rows: Array) -> list[str]:
    if rows.shape[1] == 6:
        lengths = np.linalg.norm(rows[:1000, 3:].astype(float).clip(-2, 2), axis=1)
        are_normals = np.mean(abs(lengths - 1) < 0.01) > 0.9
        return f"x y z {'nx ny nz' if are_normals else 'r g b'}".split()
    if rows.shape[1] == 7 and path.suffix.lower() == ".pts":
        return ["x", "y", "z", "intensity", "r", "g", "b"]
    if rows.shape[1] not in _USUAL:
        raise InputError(f"{path} has {rows.shape[1]} columns without names. {_NAME_THEM}")
    return _USUAL[rows.shape[1]].split()


def read_bin(path: Path, names: Sequence[str] | None) -> Scan:
    """KITTI has 4 floats for a point. nuScenes has 5, the last the number of a laser."""
    size = path.stat().st_size
    check_count(-(-size // (4 * len(names or "12345"))), path)
    values = np.fromfile(path, "<f4")
    has_lasers = size % 20 == 0 and np.isin(values[4::5], np.arange(128)).all()
    is_nuscenes = has_lasers or path.name.lower().endswith(".pcd.bin")
    seen = None if names else _evident_width(values)
    width = len(names) if names else 5 if is_nuscenes else 4
    if seen not in (None, width):
        usual = "x,y,z,r,g,b" if seen == 6 else ",".join("xyz" + "_" * (seen - 3))
        raise InputError(
            f"{path} seems to have {seen} floats for a point, and a .bin does not say what they "
            f"are. Name them, as in --columns {usual}, where _ skips one."
        )
    if size % (4 * width):
        raise InputError(
            f"{path} is cut short, or its points are not {width} floats each: it has {size:,} "
            f"bytes. If it has other columns: {_NAME_THEM}"
        )
    rows = values.reshape(-1, width)
    if names:
        return read_table(path, "float32 rows", rows, names)
    if is_nuscenes:
        return Scan("nuScenes", {"coord": rows[:, :3], "strength": rows[:, 3:4] / np.float32(255)})
    if not seen and ((rows[:, 3] < 0) | (rows[:, 3] > 1)).any():
        raise InputError(f"{path} does not show how many floats a point has. {_NAME_THEM}")
    return read_table(path, "KITTI", rows, None)


def _evident_width(values: Array) -> int | None:
    """Return the narrowest table whose columns differ from each other about as much as any's do.

    The score is the share of the values' variance that lies between columns, less that of chance.
    It is taken of their ranks, and of the ranks of their sizes, so that no column's unit matters.
    """
    values = np.nan_to_num(values[:_SAMPLE])
    ranks = scipy.stats.rankdata([values, abs(values)], axis=1)
    ranks -= ranks.mean(axis=1, keepdims=True)
    scores = {}
    for width in (width for width in _WIDTHS if 2 * width <= len(values) and ranks.any()):
        means = ranks[:, : len(values) // width * width].reshape(2, -1, width).mean(axis=1)
        scores[width] = np.mean(means**2) / np.mean(ranks**2) - _CHANCE * width / len(values)
    best = max(scores.values(), default=0)
    return next((width for width, score in scores.items() if score >= _AS_GOOD * best > 0), None)
