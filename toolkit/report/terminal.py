"""Plain-text pieces that every recipe's summary uses."""

from collections.abc import Mapping, Sequence

from ..backends.config import SidesConfig
from ..parity.batches import Batches

Table = list[list[str]]  # the first row is the heading


def table_lines(rows: Sequence[Sequence[str]]) -> list[str]:
    """Align the first column left and the others right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in rows
    ]


def printable(lines: Sequence[str]) -> list[str]:
    """Take out a terminal's control codes, which a user's or a stored text may hold."""
    return ["".join(c if c.isprintable() or c in "\t\n" else "?" for c in line) for line in lines]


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
