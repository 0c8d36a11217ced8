"""Clouds that are bare tables of numbers: .npy, and the .bin of KITTI and nuScenes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ....core.arrays import Array
from ....core.errors import InputError
from ..cloud import Scan, check_count
from .fields import scan_of

_USUAL = {3: "x y z", 4: "x y z intensity", 5: "x y z intensity _", 9: "x y z r g b nx ny nz"}
_NAME_THEM = "Name them with --columns, as in x,y,z,r,g,b,_ where _ skips one."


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
    width = len(names) if names else 5 if is_nuscenes else 4
    if size % (4 * width):
        raise InputError(
            f"{path} is cut short, or its points are not {width} floats each: it has {size:,} "
            f"bytes. If it has other columns: {_NAME_THEM}"
        )
    rows = values.reshape(-1, width)
    if names:
        return read_table(path, "float32 rows", rows, names)
    strength = rows[:, 3:4] / np.float32(255 if is_nuscenes else 1)
    arrays = {"coord": rows[:, :3], "strength": strength}
    return Scan("nuScenes" if is_nuscenes else "KITTI", arrays)
