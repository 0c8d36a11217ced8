"""Markdown tables that also read well as plain text."""

import re
from collections.abc import Sequence

from ..core.job import Outcome

COMMENT_FILE = "comment.md"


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


def comment(
    title: str, rows: Sequence[tuple[str, str]], tables: Sequence[Sequence[Sequence[str]]]
) -> str:
    """Return a heading, a labelled item for each row, and those tables that have any."""
    items = [f"- **{label}:** {escaped(text)}" for label, text in rows]
    parts = [[f"### {escaped(title)}"], items, *map(table_lines, filter(None, tables))]
    return "\n\n".join("\n".join(lines) for lines in parts) + "\n"


def with_ending(text: str, outcome: Outcome) -> str:
    """Put a run's failure before its comment, which has only what was found until then."""
    ending = escaped(f"{outcome.status}: {outcome.error}"[:1000])
    return f"**{ending}**\n\n{text}" if outcome.error else text
