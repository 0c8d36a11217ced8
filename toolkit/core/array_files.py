"""Reads a user's .npy and .npz files. Nothing is unpickled."""

import tokenize
import zipfile
import zlib
from pathlib import Path

import numpy as np

from .arrays import Tensors
from .errors import InputError

MAX_ARRAYS = 64
MAX_BYTES = 2**31  # of an .npz file's arrays, unpacked
_DAMAGE = (ValueError, EOFError, MemoryError, tokenize.TokenError, zipfile.BadZipFile, zlib.error)


def read_arrays(path: Path, unnamed: str) -> Tensors:
    """Return the arrays by name. That of an .npy file is called `unnamed`."""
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
            if len(members) > MAX_ARRAYS or sum(m.file_size for m in members) > MAX_BYTES:
                raise InputError(f"{path} is over the limit of {MAX_ARRAYS} arrays and 2 GB.")
            return {name: np.asarray(content[name]) for name in content.files}
    except _DAMAGE as error:
        if "object" in str(error).lower():
            raise InputError(
                f"{path} holds Python objects, which are never loaded. Save each input as an "
                "array of numbers: numpy.savez(FILE, ids=..., mask=...)."
            ) from error
        raise InputError(f"{path} is damaged or cut short ({error}).") from error
