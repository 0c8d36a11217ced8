"""A model's real inputs, from .npy and .npz files or from arrays."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..core.array_files import read_arrays
from ..core.arrays import Array, Tensors
from ..core.errors import InputError
from ..core.files import Locate, readable

MAX_VALUES = 1 << 28  # 2 GB in float64


@dataclass(frozen=True)
class RealInputs:
    """A user's arrays, by name. Floats are float32."""

    files: tuple[Path, ...]
    arrays: Tensors = field(repr=False, compare=False)

    @property
    def first(self) -> Array:
        return next(array for array in self.arrays.values() if array.ndim)

    @property
    def has_samples(self) -> bool:
        """Whether batches can be cut from the first axis. If not, the arrays are one batch."""
        return all(len(array) == len(self.first) for array in self.arrays.values() if array.ndim)

    def batch_size(self, wanted: int) -> int:
        return min(wanted, len(self.first)) if self.has_samples else len(self.first)


def real_inputs(text: str | None, locate: Locate) -> RealInputs | None:
    """Read the files of --inputs. The name of a file that exists may hold commas."""
    if text is None:
        return None
    whole = os.path.isfile(locate(text))
    names = [text] if whole else [name.strip() for name in text.split(",") if name.strip()]
    return read_inputs([locate(name) for name in names])


def read_inputs(paths: Sequence[Path]) -> RealInputs:
    """Return the arrays of these files, in order. That of an .npy file has no name of its own."""
    files = tuple(readable(path, "the input file") for path in paths)
    arrays: Tensors = {}
    for path in files:
        for name, array in read_arrays(path, f"arr_{len(arrays)}").items():
            if name in arrays:
                raise InputError(f"{path} holds {name!r}, and so does an earlier input file.")
            arrays[name] = array
    return inputs_of(arrays, files)


def inputs_of(arrays: Mapping[str, Array], files: tuple[Path, ...] = ()) -> RealInputs:
    source = ", ".join(map(str, files)) or "The inputs"
    if not any(array.ndim for array in arrays.values()):
        raise InputError(f"{source}: there is no array with a first axis to serve as the batch.")
    if (values := sum(array.size for array in arrays.values())) > MAX_VALUES:
        raise InputError(f"{source}: {values:,} values, and the limit is {MAX_VALUES:,}.")
    converted = {name: _usable(array, f"{source}: {name}") for name, array in arrays.items()}
    return RealInputs(files, converted)


def _usable(array: Array, place: str) -> Array:
    if array.dtype.kind not in "biuf":
        raise InputError(f"{place} is of type {array.dtype}. Inputs are floats, integers or bools.")
    if not array.size:
        raise InputError(f"{place} is empty, with shape {array.shape}.")
    if array.dtype.kind == "f":  # rounded, so that float32 and float64 runs see the same numbers
        return np.array(array, np.float32, order="C")
    # The frameworks lack the wider unsigned types, and index with none under 32 bits.
    kept = array.dtype.name in ("bool", "uint8", "int8", "int32")
    return np.array(array, array.dtype.name if kept else np.int64, order="C")
