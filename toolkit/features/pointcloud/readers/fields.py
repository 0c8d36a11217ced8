"""From a file's named columns to coordinates, colours, normals and strength."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ....core.arrays import Array, Tensors
from ....core.errors import InputError
from ..cloud import Scan, check_count

_SPELLINGS = {
    "coord": ["x y z", "easting northing elevation"],
    "color": ["red green blue", "r g b", "diffuse_red diffuse_green diffuse_blue", "rf gf bf"],
    "normal": ["nx ny nz", "normal_x normal_y normal_z"],
    "strength": ["intensity", "strength", "i", "reflectance", "remission", "scalar_intensity"],
}
# With Pointcept's names for ScanNet's two sets of classes, and CloudCompare's prefix.
LABEL_NAMES = [
    *("label", "labels", "segment", "semantic", "class", "classification"),
    *("segment20", "segment200", "semantic_gt", "semantic_gt20", "semantic_gt200"),
    *("scalar_label", "scalar_class", "scalar_classification"),
]
KNOWN_NAMES = [name for ways in _SPELLINGS.values() for way in ways for name in way.split()]
KNOWN_NAMES += LABEL_NAMES


def scan_of(path: Path, format: str, columns: Mapping[str, Array]) -> Scan:
    lower = {name.lower(): values for name, values in columns.items()}
    arrays, notes = {}, []
    for quantity, ways in _SPELLINGS.items():
        for names in (way.split() for way in ways):
            if quantity not in arrays and all(name in lower for name in names):
                arrays[quantity] = np.stack([lower[name] for name in names], axis=1)
    if "coord" not in arrays:
        raise InputError(f"{path} has no x, y and z. Its fields are: {', '.join(columns):.200}.")
    check_count(len(arrays["coord"]), path)
    if "color" in arrays:
        largest = _largest(arrays["color"])
        if largest > 255:
            arrays["color"] = arrays["color"] / np.float32(257)
            notes.append("16-bit colours were scaled to 0 to 255")
        elif 0 < largest <= 1 and arrays["color"].dtype.kind == "f":
            arrays["color"] = arrays["color"] * 255
            notes.append("colours of 0 to 1 were scaled to 0 to 255")
    if "strength" in arrays:
        arrays["strength"] = _strength(arrays["strength"], notes)
    return Scan(format, arrays, notes, labels_among(lower))


def labels_among(arrays: Mapping[str, Array]) -> Tensors:
    return {name: arrays[name] for name in LABEL_NAMES if name in arrays}


def _strength(values: Array, notes: list[str]) -> Array:
    largest = _largest(values)
    # Leica's scanners write signed values of 12 bits. Small negative fractions are noise.
    if (lowest := -_largest(-values.astype(np.float32))) < -1:
        half = 2048 if max(-lowest, largest + 1) <= 2048 else 32_768
        notes.append(f"strength of {-half} to {half - 1} was scaled to 0 to 1")
        return (values + np.float32(half)) / np.float32(2 * half - 1)
    if largest <= 1:
        return values
    full = 255 if largest <= 255 else 65_535
    notes.append(f"strength was divided by {full}")
    return values / np.float32(full)


def _largest(values: Array) -> float:
    return float(values.max(initial=0, where=np.isfinite(values)))
