"""The Point Cloud Library's format, as ascii, binary or binary_compressed."""

import struct
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ....core.arrays import Array
from ....core.errors import InputError
from ..cloud import Scan, check_count, cut_short
from .fields import scan_of
from .rows import binary_rows, read_header, text_rows

Field = tuple[str, np.dtype[Any], int]  # its name, its type, and how many of those
_KINDS = {"F": "f", "I": "i", "U": "u"}
_MAX_COUNT = 4096
_MAX_LZF_RATIO = 88  # three bytes stand for 264 at most


def read_pcd(path: Path) -> Scan:
    with path.open("rb") as file:
        lines, lines_read = read_header(file, path, "DATA")
        fields, points, encoding = _layout({words[0]: words[1:] for words in lines}, path)
        check_count(points, path)
        if encoding == "ascii":
            counts = [count for *_, count in fields]
            rows = text_rows(file, path, lines_read, points, sum(counts))
            columns = np.split(rows, np.cumsum(counts)[:-1], axis=1)
        elif encoding == "binary":
            layout = np.dtype([("", kind, (count,)) for _, kind, count in fields])
            rows = binary_rows(file, path, layout, points)
            columns = [rows[name] for name in layout.names or ()]
        else:
            columns = _decompress(file, path, fields, points)
    named = {name.lower(): column[:, 0] for (name, *_), column in zip(fields, columns, strict=True)}
    if (packed := named.get("rgb", named.get("rgba"))) is not None:
        bits = _bits_of(packed)
        named |= {
            name: (bits >> at).astype(np.uint8) for name, at in (("r", 16), ("g", 8), ("b", 0))
        }
    return scan_of(path, f"PCD {encoding}", named)


def _layout(header: dict[str, list[str]], path: Path) -> tuple[list[Field], int, str]:
    try:
        names, (encoding,) = header["fields"], (word.lower() for word in header["data"])
        counts = map(int, header.get("count", ["1"] * len(names)))
        codes = zip(header["type"], header["size"], strict=True)
        kinds = (np.dtype(f"<{_KINDS[t.upper()]}{int(s)}") for t, s in codes)
        fields = list(zip(names, kinds, counts, strict=True))
        if "points" in header:
            points = int(header["points"][0])
        else:
            points = int(header["width"][0]) * int(header.get("height", ["1"])[0])
    except (LookupError, TypeError, ValueError):
        raise InputError(
            f"{path} has a damaged header: FIELDS, SIZE, TYPE, COUNT and POINTS do not agree."
        ) from None
    if not fields or not all(1 <= count <= _MAX_COUNT for *_, count in fields):
        raise InputError(f"{path} has a damaged header: a COUNT is not 1 to {_MAX_COUNT}.")
    if encoding not in ("ascii", "binary", "binary_compressed"):
        raise InputError(f"{path} has DATA {encoding!r}, not ascii, binary or binary_compressed.")
    return fields, points, encoding


def _decompress(file: BinaryIO, path: Path, fields: list[Field], points: int) -> list[Array]:
    """The data unpack to one whole field after another."""
    import lzf  # late, because the GPU test runs without it

    sizes = [points * kind.itemsize * count for _, kind, count in fields]
    packed_bytes, raw_bytes = struct.unpack("<II", file.read(8).ljust(8, b"\xff"))
    if (left := path.stat().st_size - file.tell()) < packed_bytes:
        raise cut_short(path, left, packed_bytes, "compressed bytes")
    try:
        is_sound = sum(sizes) == raw_bytes <= _MAX_LZF_RATIO * packed_bytes
        raw = lzf.decompress(file.read(packed_bytes), raw_bytes) if is_sound else None
    except ValueError:
        raw = None
    if raw is None or len(raw) != raw_bytes:
        raise InputError(f"{path} is damaged: its data do not unpack to {points:,} points.")
    return [
        np.frombuffer(raw, kind, points * count, sum(sizes[:index])).reshape(points, count)
        for index, (_, kind, count) in enumerate(fields)
    ]


def _bits_of(packed: Array) -> Array:
    """A colour is three bytes of a float32. As text, it is that float or the bytes' integer."""
    if packed.dtype.itemsize == 4:
        return packed.view("<u4")
    values = np.nan_to_num(packed)
    is_integer = (values == values.round()) & (values >= 0) & (values < 2**32)
    integers = np.where(is_integer, values, 0).astype(np.uint32)
    with np.errstate(over="ignore"):
        return np.where(is_integer, integers, values.astype(np.float32).view(np.uint32))
