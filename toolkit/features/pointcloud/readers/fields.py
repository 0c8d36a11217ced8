"""From a file's named columns to coordinates, colours, normals and strength."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ....core.arrays import Array
from ....core.errors import InputError
from ..cloud import Scan, check_count

_SPELLINGS = {
    "coord": ["x y z", "easting northing elevation"],
    "color": ["red green blue", "r g b", "diffuse_red diffuse_green diffuse_blue", "rf gf bf"],
    "normal": ["nx ny nz", "normal_x normal_y normal_z"],
    "strength": ["intensity", "strength", "i", "reflectance", "remission", "scalar_intensity"],
}
KNOWN_NAMES = [name for ways in _SPELLINGS.values() for way in ways for name in way.split()]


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
    if "strength" in arrays and (largest := _largest(arrays["strength"])) > 1:
        full = 255 if largest <= 255 else 65_535
        arrays["strength"] = arrays["strength"] / np.float32(full)
        notes.append(f"strength was divided by {full}")
    return Scan(format, arrays, notes)


def _largest(values: Array) -> float:
    return float(values.max(initial=0, where=np.isfinite(values)))
