"""A label with its image, and where a label file's images are looked for."""

import io
import math
import os
import re
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from PIL import Image

from ...core.errors import InputError
from .alphabet import normalised
from .samerun_crnn.images import MAX_PIXELS, BadImage, pages

MAX_IMAGE_BYTES = 64 * 2**20
ENDINGS = ("png", "jpg", "jpeg", "tif", "tiff", "bmp", "webp", "gif", "pbm", "pgm", "ppm")
# The names of a table's columns, or of a record's keys.
IMAGE_KEY = re.compile(r"(?i)(?:image|img|file)?[ _]?(?:name|path|file)?")
TEXT_KEY = re.compile(r"(?i)words?|text|label|identity|transcript(?:ion)?|gt|ground[ _]?truth")

_UNREADABLE = "###"  # ICDAR's and PaddleOCR's mark


@dataclass(frozen=True)
class Labelled:
    """`image` is a file, or with a `key` an LMDB. With a `problem` it says where that is."""

    image: str
    text: str
    key: str | None = None
    corners: list[float] | None = None  # x and y of its box in the image, clockwise from top left
    problem: str | None = None

    @property
    def name(self) -> str:
        place = self.key or (self.corners and "{:g},{:g}".format(*self.corners))
        return f"{self.image}:{place}" if place else self.image

    def read(self) -> bytes:
        if self.corners:
            return _cut(_page(self.image), self.corners)
        if self.key:
            with database(self.image).begin() as transaction:
                if (data := transaction.get(self.key.encode())) is None:
                    raise BadImage("the database lacks it")
                return bytes(data)
        try:
            if (path := Path(self.image)).stat().st_size > MAX_IMAGE_BYTES or not path.is_file():
                raise BadImage(f"it is no file of up to {MAX_IMAGE_BYTES // 2**20} MB")
            return path.read_bytes()
        except OSError as error:
            raise BadImage(str(error.strerror).lower()) from error


@dataclass(frozen=True)
class LabelFile:
    path: Path
    image_root: Path | None = None

    def find(self, *names: str) -> Path:
        """Return the first of these that is in a usual place, or else where the first should be."""
        here = self.path.absolute().parent
        near = (self.path.parent / name for name in ("", "images", "imgs", "..", self.path.stem))
        folders = [self.image_root] if self.image_root else [*near, *here.parents[1:3]]
        clean = [name.strip().replace("\\", "/").replace("\0", "") for name in names]
        places = [folder / name for folder in folders for name in clean]
        return next(filter(os.path.exists, places), places[0])

    def fault(self, place: str, problem: str) -> Labelled:
        return Labelled(f"{self.path}, {place}", "", problem=problem)


def labelled(
    image: Path | str, text: Any, key: str | None = None, corners: list[float] | None = None
) -> Labelled:
    if not isinstance(text, str):
        return Labelled(str(image), "", key, corners, "its label is no text")
    if (clean := normalised(text)) in ("", _UNREADABLE):
        problem = f"it is marked {_UNREADABLE}, as unreadable" if clean else "its label is empty"
        return Labelled(str(image), "", key, corners, problem)
    return Labelled(str(image), clean, key, corners)


def is_image(name: str) -> bool:
    return name.strip().lower().rpartition(".")[2] in ENDINGS and "." in name


@cache
def database(path: str) -> Any:
    import lmdb  # late, so that a worker needs it only for such data

    try:
        return lmdb.open(
            path, subdir=Path(path).is_dir(), readonly=True, lock=False, readahead=False
        )
    except lmdb.Error as error:
        raise InputError(f"{path} is no LMDB that can be read ({error}).") from error


@lru_cache(maxsize=1)
def _page(path: str) -> Image.Image:
    return next(pages(Labelled(path, "").read(), lambda image: image.convert("RGBA")))


def _cut(page: Image.Image, corners: list[float]) -> bytes:
    """Return the box, made upright, as an image file."""
    a, b, c, d = zip(corners[::2], corners[1::2], strict=True)
    size = round(math.dist(a, b)), round(math.dist(a, d))
    if not 0 < size[0] * size[1] <= MAX_PIXELS:
        raise BadImage("its box is empty or too large")
    line = page.transform(size, Image.Transform.QUAD, (*a, *d, *c, *b), Image.Resampling.BILINEAR)
    line.save(file := io.BytesIO(), "PNG", compress_level=0)
    return file.getvalue()
