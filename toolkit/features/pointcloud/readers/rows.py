"""What PLY, PCD and text files share: a header of lines, then rows as text or as bytes."""

import codecs
import io
import warnings
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ....core.arrays import Array
from ....core.errors import InputError
from ..cloud import MAX_POINTS, cut_short

_MAX_HEADER_LINES = 1000
_MAX_LINE_BYTES = 4096


def read_header(file: BinaryIO, path: Path, last: str) -> tuple[list[list[str]], int]:
    """Return the words of each line up to the one that starts with `last`, and the lines read."""
    lines = []
    for number in range(1, _MAX_HEADER_LINES + 1):
        if not (line := file.readline(_MAX_LINE_BYTES)):
            break
        if b"\0" in line and number == 1:
            raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.")
        if words := line.removeprefix(codecs.BOM_UTF8).decode("utf-8", "replace").split():
            lines.append([words[0].lower(), *words[1:]])
            if words[0].lower() == last.lower():
                return lines, number
    raise InputError(f"{path} is cut short or damaged: its header has no line `{last}`.")


def binary_rows(file: BinaryIO, path: Path, layout: np.dtype[Any], count: int) -> Array:
    if (left := path.stat().st_size - file.tell()) < count * layout.itemsize:
        raise cut_short(path, max(left, 0) // layout.itemsize, count)
    return np.frombuffer(file.read(count * layout.itemsize), layout)


def text_rows(file: BinaryIO, path: Path, lines_read: int, count: int, width: int) -> Array:
    """Read the `count` rows that a header has promised."""
    with io.TextIOWrapper(file, "utf-8", "replace") as text:
        lines = (line for line in enumerate(text, lines_read + 1) if line[1].strip())
        rows = parse_rows(islice(lines, count), path)
    if len(rows) < count:
        raise cut_short(path, len(rows), count)
    if rows.shape[1] != width:
        raise InputError(f"{path} has {rows.shape[1]} numbers in a row, and its header {width}.")
    return rows


def parse_rows(lines: Iterable[tuple[int, str]], path: Path) -> Array:
    """Read numbered lines of numbers separated by white space, as float64."""
    first = last = (0, "")

    def texts() -> Iterator[str]:
        nonlocal first, last
        for last in islice(lines, MAX_POINTS + 1):
            first = first if first[0] else last
            yield last[1]

    try:
        with warnings.catch_warnings(action="ignore"):  # that there is no row
            return np.loadtxt(texts(), ndmin=2, comments=None)
    except ValueError:
        found, wanted = len(last[1].split()), len(first[1].split())
        problem = f"{last[1].strip()[:60]!r} is not all numbers"
        if found != wanted:
            problem = f"{found} values, where line {first[0]} has {wanted}. Is it cut short?"
        raise InputError(f"{path}, line {last[0]}: {problem}") from None
