"""A PLY file's vertices, as text or in either byte order. (plyfile is under the GPL.)"""

from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ....core.errors import InputError
from ..cloud import MAX_POINTS, Scan, check_count, cut_short
from .fields import scan_of
from .rows import binary_rows, read_header, text_rows

_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_NUMPY_NAMES = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "float32", "float64")
_C_NAMES = ("char", "uchar", "short", "ushort", "int", "uint", "float", "double")
_CODES = ("i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8")
_TYPES = dict(zip(_C_NAMES + _NUMPY_NAMES, _CODES * 2, strict=True))
_LENGTHS = {name: code for name, code in _TYPES.items() if code[0] != "f"}


@dataclass
class _Element:
    name: str
    count: int
    properties: list[list[str]] = field(default_factory=list)  # the words after `property`


def read_ply(path: Path) -> Scan:
    with path.open("rb") as file:
        lines, lines_read = read_header(file, path, "end_header")
        encoding, (*before, vertices) = _elements([[w.lower() for w in ws] for ws in lines], path)
        check_count(vertices.count, path)
        kinds = _columns(vertices, path)
        for element in before:
            lines_read += _skip(file, element, encoding, path)
        if encoding == "ascii":
            rows = text_rows(file, path, lines_read, vertices.count, len(kinds))
            columns = dict(zip(kinds, rows.T, strict=True))
        else:
            layout = np.dtype([(name, _BYTE_ORDERS[encoding] + k) for name, k in kinds.items()])
            rows = binary_rows(file, path, layout, vertices.count)
            columns = {name: rows[name].astype(kind) for name, kind in kinds.items()}
    return scan_of(path, f"PLY {encoding}", columns)


def _elements(lines: list[list[str]], path: Path) -> tuple[str, list[_Element]]:
    """Return the encoding, and the elements up to the vertices."""
    encoding, elements = None, list[_Element]()
    for words in lines:
        match words:
            case ["format", name, *_] if name in _BYTE_ORDERS:
                encoding = name
            case ["element", name, count]:
                elements.append(_Element(name, int(count) if count.isdecimal() else -1))
            case ["property", *rest] if elements:
                elements[-1].properties.append(rest)
    names = [element.name for element in elements]
    elements = elements[: names.index("vertex") + 1] if "vertex" in names else []
    if not (encoding and elements and elements[-1].properties) or any(
        e.count < 0 for e in elements
    ):
        raise InputError(f"{path} has a damaged header: it lacks `format` or `element vertex`.")
    return encoding, elements


def _columns(vertices: _Element, path: Path) -> dict[str, str]:
    kinds: dict[str, str] = {}
    for words in vertices.properties:
        if len(words) != 2 or words[0] not in _TYPES:
            raise InputError(f"{path}: a vertex's `{' '.join(words):.80}` is no plain number.")
        kind, name = words
        kinds[name if name not in kinds else f"{name} {len(kinds)}"] = _TYPES[kind]
    return kinds


def _skip(file: BinaryIO, element: _Element, encoding: str, path: Path) -> int:
    """Move past an element, such as a camera or the faces. Return the lines that it had."""
    if element.count > MAX_POINTS:
        raise InputError(f"{path} has over {MAX_POINTS:,} of {element.name!r}, the limit.")
    if encoding == "ascii":
        rows = islice(filter(bytes.strip, file), element.count if element.properties else 0)
        return sum(1 for _ in rows)
    try:  # for each property, the bytes of a list's length or else 0, and those of a value
        sizes = [
            (int(_LENGTHS[words[1]][1]) if words[0] == "list" else 0, int(_TYPES[words[-2]][1]))
            for words in element.properties
        ]
    except LookupError:
        raise InputError(f"{path} has a damaged header: see its {element.name!r}.") from None
    for found in range(element.count):
        for counter, size in sizes:
            if len(length := file.read(counter)) < counter:
                raise cut_short(path, found, element.count, f"of {element.name!r}")
            values = int.from_bytes(length, "big" if "big" in encoding else "little")
            file.seek((values if counter else 1) * size, 1)
    return 0
