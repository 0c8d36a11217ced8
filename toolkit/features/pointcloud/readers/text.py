"""A cloud as text: comments, a heading and a count, each optional, then a row for each point."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from ....core.errors import InputError
from ....core.files import text_lines
from ..cloud import Scan, cut_short
from .fields import KNOWN_NAMES, LABEL_NAMES
from .rows import parse_rows
from .tables import read_table

Line = tuple[int, str]

_COMMENT = ("#", "//", "%")
_MAX_LEADING_LINES = 100
_MAX_LINE_CHARACTERS = 4096
_WORD = re.compile(r"[^\s,;|\"']+")
_UNIT = re.compile(r"(?<=[^\W\d]) ?(\(.*?\)|\[.*?\])")
_NO_VALUE = re.compile(r"#(N/A|DIV/0!|VALUE!|REF!|NUM!|NAME\?)")  # as spreadsheets write it
_LIKE_A_NUMBER = re.compile(r"(?i)\W?([\d.]+(e[-+]?\d+)?|nan|inf\w*)\W?")
_CLASS_NUMBER = re.compile(r"[-+]?[0-9]+([.,][0-9]*)?([eE][-+]?[0-9]+)?")
_DECIMAL_COMMA = re.compile(r"\d,\d+\s+[-+\d]|\d\s+[-+]?\d+,\d")


def read_text(path: Path, names: Sequence[str] | None) -> Scan:
    lines = _lines(path)
    heading, promised, first = _opening(lines, path)
    separator = _separator(first[1])
    cells = _cells(first[1], separator)
    names = names or (_names(heading, separator, cells) if heading else None)
    width = len(names or _trimmed(cells, 0))
    skipped = [at for at, name in enumerate(names or ()) if name.lower() not in KNOWN_NAMES]
    labels = [at for at, name in enumerate(names or ()) if name.lower() in LABEL_NAMES]

    def numbers() -> Iterator[Line]:
        for number, line in chain([first], lines):
            if line.startswith(_COMMENT):
                continue
            if any(row := _trimmed(_cells(line.partition("#")[0], separator), width)):
                for at in skipped if len(row) == width else ():
                    row[at] = "0"  # it may be a word
                for at in labels if len(row) == width else ():
                    row[at] = row[at] if _CLASS_NUMBER.fullmatch(row[at]) else "nan"
                text = " ".join([cell or "nan" for cell in row])
                # Where something else parts the numbers, a comma is the decimal sign.
                yield number, text if separator == "," else text.replace(",", ".")

    rows = parse_rows(numbers(), path)
    if promised and len(rows) < promised:
        raise cut_short(path, len(rows), promised)
    return read_table(path, "text", rows, names)


def _lines(path: Path) -> Iterator[Line]:
    for number, line in enumerate(text_lines(path), 1):
        if len(line) > _MAX_LINE_CHARACTERS:
            raise InputError(
                f"{path}, line {number} is over {_MAX_LINE_CHARACTERS:,} characters, the limit. "
                "Give each point a line."
            )
        if line := line.strip():
            yield number, _NO_VALUE.sub("nan", line) if "#" in line else line


def _opening(lines: Iterator[Line], path: Path) -> tuple[str | None, int | None, Line]:
    """Return the heading, the number of points, and the first row, even if that is faulty."""
    heading, promised = None, None
    for number, line in islice(lines, _MAX_LEADING_LINES):
        words = _WORD.findall(text := _UNIT.sub("", line).lstrip("#/% "))
        numbers = sum(_LIKE_A_NUMBER.fullmatch(word) is not None for word in words)
        if {"x", "y", "z"} <= {word.lower() for word in words}:
            heading = text
        elif line.isdecimal():
            promised = int(line)
        elif not line.startswith(_COMMENT) and numbers > (1 if heading else len(words) / 2):
            return heading, promised, (number, line)
    raise InputError(f"{path} holds no rows of numbers, and is in no other known format.")


def _separator(row: str) -> str | None:
    """None stands for white space."""
    signs = ";|" if _DECIMAL_COMMA.search(row) else ";|,"
    return next((sign for sign in signs if sign in row), None)


def _cells(line: str, separator: str | None) -> list[str]:
    if separator is None:
        return line.replace('"', " ").replace("'", " ").split()
    if '"' in line:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    else:
        cells = line.split(separator)
    return [cell.strip(" \t\N{NO-BREAK SPACE}'") for cell in cells]


def _trimmed(cells: list[str], width: int) -> list[str]:
    """Drop a spreadsheet's empty columns beyond the table."""
    while len(cells) > width and not cells[-1]:
        cells.pop()
    return cells


def _names(heading: str, separator: str | None, first: list[str]) -> list[str] | None:
    if separator and separator in heading:
        return _trimmed(_cells(heading, separator), 0)
    names = _WORD.findall(heading)
    if len(names) + 1 == len(first) and first[0] == "0":  # pandas gives its index no name
        return ["_", *names]
    return names if len(names) == len(first) else None  # so it is a title
