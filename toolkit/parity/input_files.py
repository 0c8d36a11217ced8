"""Reads a model's real inputs from .npy and .npz files. Nothing is unpickled."""

import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from toolkit.backends.worker.wire import Array, Tensors
from toolkit.errors import InputError
from toolkit.parity.zoo import readable

MOST_VALUES = 1 << 28  # 2 GB in float64
MOST_ARRAYS = 64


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


def read_inputs(paths: Sequence[Path]) -> RealInputs:
    """Return the arrays of these files, in order. That of an .npy file has no name of its own."""
    files = tuple(readable(path, "the input file") for path in paths)
    arrays: Tensors = {}
    for path in files:
        for name, array in _read(path, f"arr_{len(arrays)}").items():
            if name in arrays:
                raise InputError(f"{path} holds {name!r}, and so does an earlier input file.")
            arrays[name] = array
    return inputs_of(arrays, files)


def inputs_of(arrays: Mapping[str, Array], files: tuple[Path, ...] = ()) -> RealInputs:
    source = ", ".join(map(str, files)) or "The inputs"
    if not any(array.ndim for array in arrays.values()):
        raise InputError(f"{source}: there is no array with a first axis to serve as the batch.")
    if (values := sum(array.size for array in arrays.values())) > MOST_VALUES:
        raise InputError(f"{source}: {values:,} values, and the limit is {MOST_VALUES:,}.")
    converted = {name: _usable(array, f"{source}: {name}") for name, array in arrays.items()}
    return RealInputs(files, converted)


def _read(path: Path, unnamed: str) -> Tensors:
    with path.open("rb") as file:
        if not file.read(6).startswith((b"\x93NUMPY", b"PK")):
            raise InputError(f"{path} is not a .npy or .npz file. Write it with numpy.savez.")
    try:
        content = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(content, np.ndarray):
            return {unnamed: content}
        with content:
            members = content.zip.infolist()
            if not all(member.filename.endswith(".npy") for member in members):
                raise InputError(f"{path} is not a .npz file. Write it with numpy.savez.")
            if len(members) > MOST_ARRAYS or sum(m.file_size for m in members) > 8 * MOST_VALUES:
                raise InputError(f"{path} is over the limit of {MOST_ARRAYS} arrays and 2 GB.")
            return {name: np.asarray(content[name]) for name in content.files}
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        if "object" in str(error).lower():
            raise InputError(
                f"{path} holds Python objects, which are never loaded. Save each input as an "
                "array of numbers: numpy.savez(FILE, ids=..., mask=...)."
            ) from error
        raise InputError(f"{path} is damaged or cut short ({error}).") from error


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
