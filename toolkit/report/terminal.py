"""Plain-text pieces that every recipe's summary uses."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..backends.config import SidesConfig
from ..parity.batches import Batches

Table = list[list[str]]  # the first row is the heading

_MIN_LAST_COLUMN = 30


def table_lines(rows: Sequence[Sequence[str]]) -> list[str]:
    """Align the first column left and the others right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in rows
    ]


def column_lines(rows: Sequence[Sequence[str]], width: int | None = None) -> list[str]:
    """Align users' texts left, a row to a line. The last column is cut to fit into `width`."""
    cells = [printable([" ".join(cell.split()) for cell in row]) for row in rows]
    widths = [max(map(_columns, column)) + 2 for column in zip(*cells, strict=True)][:-1]
    room = width and max(width - sum(widths), _MIN_LAST_COLUMN)
    lines = []
    for *first, last in cells:
        padded = (cell + " " * (n - _columns(cell)) for cell, n in zip(first, widths, strict=True))
        shown = f"{last[: room - 3]}..." if room and len(last) > room else last
        lines.append(f"{''.join(padded)}{shown}".rstrip())
    return lines


def _columns(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def printable(lines: Sequence[str]) -> list[str]:
    """Take out a terminal's control codes, which a user's or a stored text may hold."""
    return ["".join(c if c.isprintable() or c in "\t\n" else "?" for c in line) for line in lines]


def with_relative_sources(lines: Sequence[str], folder: Path) -> list[str]:
    """Write each `file.py:line` that lies in the folder relative to it."""
    prefix = re.compile(rf"(?<=[ (]){re.escape(str(folder))}/(?=[^:]+\.py:\d)")
    return [prefix.sub("", line) for line in lines]


def figure(value: float | None) -> str:
    """Give three digits, or more where there are more before the point."""
    if value is None:
        return ""
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def ratio_text(ratio: float | None, interval: tuple[float, float] | None) -> str:
    return f"{figure(ratio)} ({' to '.join(map(figure, interval))})" if interval else ""


def sides_text(config: SidesConfig, versions: Mapping[str, str]) -> str:
    return " against ".join(f"{getattr(config, role)} {found}" for role, found in versions.items())


def batch_text(batches: Batches) -> str:
    if batches.real is None:
        return f"input {'×'.join(map(str, (batches.size, *batches.sample_shape)))}"
    files = ", ".join(file.name for file in batches.real.files)
    cut = f"batches of {batches.size}" if batches.real.has_samples else "one batch"
    return f"{cut} from {files}"
