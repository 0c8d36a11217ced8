"""A PLY file's vertices, as text or in either byte order. (plyfile is under the GPL.)"""

from pathlib import Path

import numpy as np

from ....core.errors import InputError
from ..cloud import Scan, check_count
from .fields import scan_of
from .rows import binary_rows, read_header, text_rows

_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_NUMPY_NAMES = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "float32", "float64")
_C_NAMES = ("char", "uchar", "short", "ushort", "int", "uint", "float", "double")
_CODES = ("i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8")
_TYPES = dict(zip(_C_NAMES + _NUMPY_NAMES, _CODES * 2, strict=True))


def read_ply(path: Path) -> Scan:
    with path.open("rb") as file:
        lines, lines_read = read_header(file, path, "end_header")
        encoding, points, kinds = _vertices([[w.lower() for w in words] for words in lines], path)
        check_count(points, path)
        if encoding == "ascii":
            rows = text_rows(file, path, lines_read, points, len(kinds))
            columns = dict(zip(kinds, rows.T, strict=True))
        else:
            layout = np.dtype([(name, _BYTE_ORDERS[encoding] + k) for name, k in kinds.items()])
            rows = binary_rows(file, path, layout, points)
            columns = {name: rows[name].astype(kind) for name, kind in kinds.items()}
    return scan_of(path, f"PLY {encoding}", columns)


def _vertices(lines: list[list[str]], path: Path) -> tuple[str, int, dict[str, str]]:
    encoding = element = points = None
    kinds: dict[str, str] = {}
    for words in lines:
        match words:
            case ["format", name, *_] if name in _BYTE_ORDERS:
                encoding = name
            case ["element", "vertex", count] if count.isdecimal():
                element, points = "vertex", int(count)
            case ["element", name, count]:
                if points is None and count != "0":
                    raise InputError(f"{path} has {name!r} before its vertices. Export it again.")
                element = name
            case ["property", kind, name] if element == "vertex" and kind in _TYPES:
                kinds[name if name not in kinds else f"{name} {len(kinds)}"] = _TYPES[kind]
            case ["property", *_] if element == "vertex":
                raise InputError(f"{path}: a vertex's `{' '.join(words):.80}` is no plain number.")
    if encoding is None or points is None or not kinds:
        raise InputError(f"{path} has a damaged header: it lacks `format` or `element vertex`.")
    return encoding, points, kinds
