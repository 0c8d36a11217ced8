"""From a grey image of one line to what a network takes. It needs no PyTorch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .bidi import reordered
from .images import BadImage, by_contrast, on_white, pages
from .ink import INKED, Ink, ink_of, runs_upwards, without_furniture

CROSS_PX = 32  # a horizontal line's height, and a vertical one's width
MAX_LENGTH_PX = 8192  # along the text, once scaled

Line = NDArray[np.uint8]  # (length, CROSS_PX): the reading axis comes first

_MIN_CONTRAST = 32  # grey levels; less is stretched no further, or paper would turn into ink
# In spreads, the ink's mean distance from its centre line: about 0.3 of the height of an x.
_FARTHEST, _MIN_REACH = 4.7, 2.9
_NARROWING = 0.8  # glyphs need less detail along the line than across it
_STIFFNESS = 30  # keeps a short line level, whose few glyphs say little about its tilt


@dataclass(frozen=True)
class Design:
    """What a network is, besides its weights. Class 0 is the blank, and i is `alphabet[i - 1]`."""

    arch: Literal["compact", "document", "classic"]
    direction: Literal["horizontal", "vertical"]
    alphabet: str
    framing: Literal["whole", "ink"] = "whole"  # what is scaled to CROSS_PX
    text_order: Literal["visual", "logical"] = "visual"  # of right-to-left text

    def frames(self, length_px: int) -> int:
        if self.arch != "classic":
            return length_px // 4
        is_horizontal = self.direction == "horizontal"
        return length_px // 4 - 3 if is_horizontal else (length_px // 4 + 3) // 4 - 1

    def padded_px(self, length_px: int, frames: int = 1) -> int:
        """Return the length that a line is read at, which depends on nothing but the line."""
        step = 1 if self.arch == "classic" else 16
        length_px = -(-length_px // step) * step
        while self.frames(length_px) < frames:
            length_px += step
        return length_px

    def reordered(self, text: str) -> tuple[str, Sequence[int]]:
        """Turn a label into the network's order, or back. Also return each character's source."""
        return reordered(text) if self.text_order == "logical" else (text, range(len(text)))

    def pages(self, data: bytes) -> Iterator[Image.Image]:
        return pages(data, by_contrast if self.framing == "ink" else on_white)

    def decode(self, data: bytes) -> Image.Image:
        return next(self.pages(data))

    @property
    def sees_ink(self) -> bool:
        """Say whether a prepared line is bright ink on black."""
        return self.framing == "ink" or self.arch != "classic"

    def prepare(self, image: Image.Image, ink: Ink | None = None) -> Line:
        """`ink` is that of the image, if it is known already."""
        is_horizontal = self.direction == "horizontal"
        along, across = image.size if is_horizontal else image.size[::-1]
        if (length := max(1, round(along * CROSS_PX / across))) > MAX_LENGTH_PX:
            raise BadImage(f"it is over {MAX_LENGTH_PX // CROSS_PX} times as long as it is thick")
        if self.framing == "ink":
            return self.framed(ink_of(image) if ink is None else ink)
        size = (length, CROSS_PX) if is_horizontal else (CROSS_PX, length)
        scaled = np.asarray(image.resize(size, Image.Resampling.BILINEAR))
        line = np.ascontiguousarray(scaled.T if is_horizontal else scaled)
        if not self.sees_ink:
            return line
        return _stretched(line)

    def framed(self, ink: Ink) -> Line:
        """Cut the text out, level it and scale it, whatever lies around it."""
        if self.direction == "vertical":
            ink = ink.T
        elif runs_upwards(ink):
            ink = np.rot90(ink, -1)
        return np.ascontiguousarray(_band(without_furniture(ink)).T)

    def stack(self, lines: Sequence[Line], length_px: int) -> NDArray[np.float32]:
        """Return (lines, 1, length, CROSS_PX), each line filled up with its background."""
        batch = np.zeros((len(lines), 1, length_px, CROSS_PX), np.float32)
        for row, line in zip(batch[:, 0], lines, strict=True):
            row[: len(line)] = line
            if not self.sees_ink:
                row[len(line) :] = _background(line)
        scaled = batch / 127.5 - 1 if self.arch == "classic" else batch / 255
        return scaled.astype(np.float32, copy=False)


def frames_needed(text: str) -> int:
    """CTC needs a frame for each character, and a blank between equal neighbours."""
    return len(text) + sum(a == b for a, b in zip(text, text[1:], strict=False))  # noqa: RUF007


def _stretched(line: Line) -> Line:
    """Return it as bright ink on black, at full contrast."""
    ink = line.astype(np.float32) - _background(line)
    ink *= 1 if ink.mean() >= 0 else -1
    scaled: Line = (ink * (255 / max(ink.max(), _MIN_CONTRAST))).clip(0, 255).astype(np.uint8)
    return scaled


def _background(line: Line) -> float:
    return float(np.median(np.concatenate([line[0], line[-1], line[:, 0], line[:, -1]])))


def _band(ink: Ink) -> Ink:
    """Return the CROSS_PX rows around the straight line that fits the ink best."""
    rows, columns = np.divmod(np.flatnonzero(ink > INKED), ink.shape[1])
    if not len(rows):
        return np.zeros((CROSS_PX, 16), np.uint8)
    y, x = rows.astype(np.float32), columns.astype(np.float32)
    for _ in range(3):  # each time without the specks and the neighbouring lines' tips
        middle_y, middle_x = float(y.mean()), float(x.mean())
        down, along = y - middle_y, x - middle_x
        slope = float((down * along).sum() / (along**2 + _STIFFNESS * down**2 + 1).sum())
        away = np.abs(down - slope * along)
        spread = max(float(away.mean()), 0.5)
        if (is_near := away <= _FARTHEST * spread).all():
            break
        y, x = y[is_near], x[is_near]
    outermost = len(away) - 1 - len(away) // 500
    reach = max(1.06 * float(np.partition(away, outermost)[outermost]) + 1, _MIN_REACH * spread)
    first, last = int(x.min()), int(x.max()) + 1
    reach = max(reach, (last - first) * CROSS_PX / (MAX_LENGTH_PX - CROSS_PX) / 2)
    margin, height = round(reach / 3), round(2 * reach)
    tops = np.rint(middle_y + 0.5 - height / 2 + slope * (np.arange(first, last) - middle_x))
    band = np.zeros((height, last - first + 2 * margin), np.uint8)
    starts = [0, *(np.flatnonzero(np.diff(tops)) + 1).tolist(), len(tops)]
    for start, stop in zip(starts, starts[1:], strict=False):  # noqa: RUF007
        top = int(tops[start])
        part = ink[max(top, 0) : max(top + height, 0), first + start : first + stop]
        band[max(-top, 0) :][: len(part), margin + start : margin + stop] = part
    length = max(1, round(_NARROWING * band.shape[1] * CROSS_PX / height))
    return np.asarray(Image.fromarray(band).resize((length, CROSS_PX), Image.Resampling.BILINEAR))
