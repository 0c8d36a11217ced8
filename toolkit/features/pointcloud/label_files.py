"""Writes a scan's points with their classes, in the input's order and coordinates."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from ...core.arrays import Array
from ...core.errors import InputError
from .cloud import Scan, finite_rows
from .labels import NO_CLASS

_SUFFIXES = (".ply", ".las", ".laz", ".npy")
_NO_LAS_CLASS = 255
# The point format of LAS 1.4 that holds the same as each older one, whose classes end at 31.
_WIDER_FORMATS = {0: 6, 1: 6, 2: 7, 3: 7, 4: 9, 5: 10}
_LAS_STEPS = 1e9  # from the middle to an edge at most, where 32 bits allow 2.1e9


def artifact_name(target: Path, source: Path | None) -> str:
    if target.suffix.lower() not in _SUFFIXES:
        raise InputError(f"--save-labels takes a file that ends in {', '.join(_SUFFIXES)}.")
    if source and source.exists() and target.exists() and target.samefile(source):
        raise InputError(f"--save-labels would overwrite the input, {source}. Give another name.")
    return f"labels{target.suffix.lower()}"


def labelled_file(name: str, scan: Scan, source: Path | None, classes: Array) -> bytes:
    file = io.BytesIO()
    if name.endswith(".npy"):
        np.save(file, classes)
        return file.getvalue()
    if name.endswith(".ply"):
        return _ply(scan, classes)
    import laspy  # late, because the GPU test runs without it

    cloud = laspy.read(source) if scan.format.startswith("LAS") else _new_las(laspy, scan)
    if classes.max() > 31 or classes.min() == NO_CLASS:
        wider = _WIDER_FORMATS.get(cloud.point_format.id, cloud.point_format.id)
        cloud = laspy.convert(cloud, point_format_id=wider, file_version="1.4")
    if "label" in cloud.point_format.extra_dimension_names:
        cloud.remove_extra_dim("label")
    cloud.add_extra_dim(laspy.ExtraBytesParams("label", "i4", "Predicted class, or -1"))
    cloud.label = classes
    fits = (classes != NO_CLASS) & (classes < _NO_LAS_CLASS)
    cloud.classification = np.where(fits, classes, _NO_LAS_CLASS).astype(np.uint8)
    cloud.write(file, do_compress=name.endswith(".laz"))
    return file.getvalue()


def _colours(scan: Scan) -> dict[str, Array]:
    if "color" not in scan.arrays:
        return {}
    bytes_ = np.nan_to_num(scan.arrays["color"]).clip(0, 255).round().astype(np.uint8)
    return dict(zip(("red", "green", "blue"), bytes_.T, strict=True))


def _ply(scan: Scan, classes: Array) -> bytes:
    coord = scan.arrays["coord"]
    coord = coord.astype("<f4" if coord.dtype == np.float32 else "<f8")
    columns = dict(zip("xyz", coord.T, strict=True)) | _colours(scan)
    columns["label"] = classes.astype("<i4")
    rows = np.rec.fromarrays([*columns.values()], [(n, v.dtype) for n, v in columns.items()])
    kinds = {"f": "float", "d": "double", "B": "uchar", "i": "int"}
    header = [
        *("ply", "format binary_little_endian 1.0", f"element vertex {len(rows)}"),
        *(f"property {kinds[values.dtype.char]} {name}" for name, values in columns.items()),
        "end_header\n",
    ]
    return "\n".join(header).encode() + rows.tobytes()


def _new_las(laspy: Any, scan: Scan) -> Any:
    """LAS has no NaN, so such a point lies in the middle, and is marked as withheld."""
    coord, colours = scan.arrays["coord"].astype(np.float64), _colours(scan)
    is_finite = finite_rows(coord)
    low, high = coord[is_finite].min(axis=0), coord[is_finite].max(axis=0)
    header = laspy.LasHeader(version="1.4", point_format=7 if colours else 6)
    header.offsets = middle = ((low + high) / 2).round()
    header.scales = 10 ** np.ceil(np.log10(((high - low) / 2 + 1) / _LAS_STEPS))
    cloud = laspy.LasData(header)
    cloud.x, cloud.y, cloud.z = np.where(is_finite[:, None], coord, middle).T
    cloud.withheld = ~is_finite
    for name, values in colours.items():
        cloud[name] = values.astype(np.uint16) * 257
    if "strength" in scan.arrays:
        strength = np.nan_to_num(scan.arrays["strength"][:, 0]).clip(0, 1)
        cloud.intensity = (strength * 65_535).round().astype(np.uint16)
    return cloud
