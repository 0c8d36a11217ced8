"""Tells a cloud's format by its first bytes, or else by its name."""

import codecs
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from ....core.array_files import read_arrays
from ....core.arrays import Tensors
from ....core.errors import InputError, suggest
from ..cloud import Scan, VoxelBatch
from . import scenes, tables
from .fields import KNOWN_NAMES, scan_of
from .las import read_las
from .pcd import read_pcd
from .ply import read_ply
from .text import read_text

MAX_BYTES = 2**31


def read_cloud(
    path: Path, columns: Sequence[str] | None, read_pth: Callable[[Path], Tensors]
) -> Scan | VoxelBatch:
    """`columns` name those of a bare table. `read_pth` needs PyTorch, and so a worker."""
    for name in columns or ():
        if name != "_" and name.lower() not in KNOWN_NAMES:
            hint = suggest(name, KNOWN_NAMES) or " Use _ for a column to skip."
            raise InputError(f"--columns: {name!r} is not known.{hint}")
    try:
        if path.is_dir():
            return scenes.read_scene_folder(path)
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over 2 GB, the limit for a cloud. Thin it or cut it.")
        with path.open("rb") as file:
            head = file.read(512).removeprefix(codecs.BOM_UTF8)
        return _read(path, head, columns, read_pth)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def _read(
    path: Path, head: bytes, columns: Sequence[str] | None, read_pth: Callable[[Path], Tensors]
) -> Scan | VoxelBatch:
    suffix = path.suffix.lower()
    if not head:
        raise InputError(f"{path} is empty.")
    if head.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the cloud. Run `git lfs pull`.")
    if suffix == ".bin":
        return tables.read_bin(path, columns)
    if suffix in (".pth", ".pt"):
        return _named(path, "Pointcept .pth", read_pth(path), columns)
    if head.startswith((b"\x93NUMPY", b"PK")) or suffix in (".npy", ".npz"):
        return _named(path, "NumPy", read_arrays(path, "arr_0"), columns)
    if head.startswith(b"LASF") or suffix in (".las", ".laz"):
        return read_las(path)
    if re.match(rb"ply\s", head) or suffix == ".ply":
        return read_ply(path)
    if re.search(rb"(?m)^FIELDS\s", head) or suffix == ".pcd":
        return read_pcd(path)
    return read_text(path, columns)


def _named(
    path: Path, format: str, arrays: Tensors, columns: Sequence[str] | None
) -> Scan | VoxelBatch:
    if "grid_coord" in arrays and "feat" in arrays:
        return scenes.ready_batch(path, arrays)
    if len(arrays) != 1 or "coord" in arrays:
        return scenes.scene_of(path, format, arrays)
    (table,) = arrays.values()
    if names := table.dtype.names:
        numbers = (name for name in names if table.dtype[name].kind in "iuf")
        return scan_of(path, format, {name: table[name].ravel() for name in numbers})
    if table.dtype.kind not in "iuf":
        raise InputError(f"{path} holds {table.dtype}, not numbers.")
    return tables.read_table(path, format, table, columns)
