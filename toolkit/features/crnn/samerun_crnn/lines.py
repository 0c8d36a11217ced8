"""From an image file's bytes to what a network takes. It needs no PyTorch."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

CROSS_PX = 32  # a horizontal line's height, and a vertical one's width
MAX_LENGTH_PX = 8192  # along the text, once scaled
MAX_PIXELS = 50_000_000

Line = NDArray[np.uint8]  # (length, CROSS_PX): the reading axis comes first

_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP", "GIF", "PPM")  # not EPS, which runs Ghostscript
_MIN_CONTRAST = 32  # grey levels; less is stretched no further, or paper would turn into ink


class BadImage(ValueError):
    """The bytes are no line that can be read. The message says why."""


@dataclass(frozen=True)
class Design:
    """What a network is, besides its weights. Class 0 is the blank, and i is `alphabet[i - 1]`."""

    arch: Literal["compact", "classic"]
    direction: Literal["horizontal", "vertical"]
    alphabet: str

    def frames(self, length_px: int) -> int:
        if self.arch == "compact":
            return length_px // 4
        is_horizontal = self.direction == "horizontal"
        return length_px // 4 - 3 if is_horizontal else (length_px // 4 + 3) // 4 - 1

    def padded_px(self, length_px: int, frames: int = 1) -> int:
        """Return the length that a line is read at, which depends on nothing but the line."""
        step = 16 if self.arch == "compact" else 1
        length_px = -(-length_px // step) * step
        while self.frames(length_px) < frames:
            length_px += step
        return length_px

    def prepare(self, image: Image.Image) -> Line:
        """Scale a grey image. For the compact network, also make it bright ink on black."""
        is_horizontal = self.direction == "horizontal"
        along, across = image.size if is_horizontal else image.size[::-1]
        if (length := max(1, round(along * CROSS_PX / across))) > MAX_LENGTH_PX:
            raise BadImage(f"it is over {MAX_LENGTH_PX // CROSS_PX} times as long as it is thick")
        size = (length, CROSS_PX) if is_horizontal else (CROSS_PX, length)
        scaled = np.asarray(image.resize(size, Image.Resampling.BILINEAR))
        line = np.ascontiguousarray(scaled.T if is_horizontal else scaled)
        if self.arch == "classic":
            return line
        ink = line.astype(np.float32) - _background(line)
        ink *= 1 if ink.mean() >= 0 else -1
        stretched: Line = (
            (ink * (255 / max(ink.max(), _MIN_CONTRAST))).clip(0, 255).astype(np.uint8)
        )
        return stretched

    def stack(self, lines: Sequence[Line], length_px: int) -> NDArray[np.float32]:
        """Return (lines, 1, length, CROSS_PX), each line filled up with its background."""
        batch = np.zeros((len(lines), 1, length_px, CROSS_PX), np.float32)
        for row, line in zip(batch[:, 0], lines, strict=True):
            row[: len(line)] = line
            if self.arch == "classic":
                row[len(line) :] = _background(line)
        scaled = batch / 127.5 - 1 if self.arch == "classic" else batch / 255
        return scaled.astype(np.float32, copy=False)


def decode(data: bytes) -> Image.Image:
    """Return the image in grey and upright, with white behind whatever is transparent."""
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as opened:
            if opened.width * opened.height > MAX_PIXELS:
                raise BadImage(f"it has over {MAX_PIXELS:,} pixels")
            image = ImageOps.exif_transpose(opened)
        if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255
            values = np.nan_to_num(np.asarray(image, np.float32))
            return Image.fromarray((values * 255 / (values.max() or 1)).clip(0).astype(np.uint8))
        if image.has_transparency_data:
            paper = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(paper, image.convert("RGBA"))
        return image.convert("L")
    except BadImage:
        raise
    except UnidentifiedImageError:
        raise BadImage(f"it is not an image in {', '.join(_FORMATS)}") from None
    except Exception as error:  # Pillow's decoders raise many kinds
        raise BadImage(f"it is damaged or too large ({error})") from error


def frames_needed(text: str) -> int:
    """CTC needs a frame for each character, and a blank between equal neighbours."""
    return len(text) + sum(a == b for a, b in zip(text, text[1:], strict=False))  # noqa: RUF007


def _background(line: Line) -> float:
    return float(np.median(np.concatenate([line[0], line[-1], line[:, 0], line[:, -1]])))
