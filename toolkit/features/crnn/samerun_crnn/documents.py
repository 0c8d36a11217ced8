"""Reads a whole image file: one line, or the lines of each of its pages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from PIL import Image

from .decoding import Read
from .ink import Ink, ink_of, runs_upwards
from .layout import Box, PageLayout
from .lines import Design, Line

_DOUBTFUL = 0.8  # a line's mean confidence of a character


@dataclass(frozen=True)
class PlacedLine:
    page: int  # counted from 1
    box: Box
    text: str
    confidence: float
    characters: list[float]  # the confidence of each


@dataclass
class Document:
    lines: list[PlacedLine] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # each continues "IMAGE: "

    @property
    def text(self) -> str:
        return "\n".join(line.text for line in self.lines)

    @property
    def confidence(self) -> float:
        """Return that of its least certain line."""
        return min((line.confidence for line in self.lines), default=0.0)


def read_document(
    design: Design, read: Callable[[list[Line]], Sequence[Read]], data: bytes, is_line: bool = False
) -> Document:
    document = Document()
    for number, page in enumerate(design.pages(data), 1):
        found, note = ([_whole(design, page)], None) if is_line else _lines_of(design, page)
        document.notes += [note] if note and note not in document.notes else []
        for (box, _), one in zip(found, read([line for _, line in found]), strict=True):
            if one.text or design.framing == "whole":
                placed = PlacedLine(number, box, one.text, one.confidence, list(one.characters))
                document.lines.append(placed)
    doubts = sum(sum(one.characters) < _DOUBTFUL * len(one.text) for one in document.lines)
    if not document.text.strip():
        document.notes.append("no text was found")
    elif doubts:
        document.notes.append(
            f"{doubts} of {len(document.lines)} lines are doubtful. They may be pictures, turned, "
            "or in a script that the model does not know"
        )
    return document


def _whole(design: Design, page: Image.Image, ink: Ink | None = None) -> tuple[Box, Line]:
    return (0, 0, *page.size), design.prepare(page, ink)


def _lines_of(design: Design, page: Image.Image) -> tuple[list[tuple[Box, Line]], str | None]:
    """A single line is prepared from the whole image, as it is in training."""
    if design.direction == "vertical":
        return [_whole(design, page)], None
    if runs_upwards(ink := ink_of(page)) or not (layout := PageLayout(ink)):
        return [_whole(design, page, ink)], None
    if design.framing == "whole":
        note = "it seems to have several lines, and this model reads it as one"
        return [_whole(design, page)], note if len(layout) > 1 else None
    if len(lines := layout.lines()) == 1:
        return [(lines[0][0], design.prepare(page, ink))], None
    note = "it seems to have columns or a table, and each line is read straight across them"
    return [(box, design.framed(own)) for box, own in lines], note if layout.has_columns() else None
