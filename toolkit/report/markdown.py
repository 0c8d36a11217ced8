"""Markdown tables that also read well as plain text."""

import re
from collections.abc import Sequence


def escaped(text: str) -> str:
    """Keep text from becoming markup, a link or a mention. `a_b` needs nothing."""
    plain = " ".join(text.split()).replace("&", "&amp;").replace("<", "&lt;")
    return re.sub(r"([\\`*\[\]|~#]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", plain).replace("@", "&#64;")


def table_lines(rows: Sequence[Sequence[str]], left: int = 1) -> list[str]:
    """The first row is the heading. The first `left` columns are aligned left, the rest right."""
    cells = [[escaped(cell) for cell in row] for row in rows]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    rule = ["-" * (width - 1) + "-:"[index >= left] for index, width in enumerate(widths)]
    return [
        "| "
        + " | ".join(
            cell.ljust(width) if index < left else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        + " |"
        for row in [cells[0], rule, *cells[1:]]
    ]
