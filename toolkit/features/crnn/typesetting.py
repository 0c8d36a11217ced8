"""Sets a line as documents have it, glyph by glyph, and wears it as copiers and scanners do."""

import io
import random
import re
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter
from scipy import ndimage

from .fonts import drawn_by, sized

Pixels = NDArray[np.uint8]

_EM_PX, _SMALL_PX = 40, 30  # the second is for small capitals and indices
_HEIGHT_PX, _BASELINE_PX = 72, 46
_NOISE_PX = 128, 2**13
_KERNED = re.compile(r"[AL][VWTYvwy]|[VWTYPF][Aaeor.,-]|[rvwy][.,]")
_INDEX = re.compile(r"(?<=[^\W\d]|[).,])\d{1,2}(?!\d)")


class Glyph(NamedTuple):
    ink: Pixels
    left: int
    top: int
    advance: float


def set_line(text: str, font: str, others: Sequence[str], rng: random.Random) -> Image.Image:
    """A word now and then is in one of the `others`. An empty text gives marks that are none."""
    ink = _distorted(_composed(text, font, others, rng), rng) if text else _marks(rng)
    for _ in range(rng.randint(1, 6) if rng.random() < 0.15 else 0):
        y, x = rng.randrange(len(ink)), rng.randrange(ink.shape[1])
        ink[y : y + rng.randint(1, 2), x : x + rng.randint(1, 3)] = 255
    image = Image.fromarray(ink)
    if rng.random() < 0.06:  # heavy ink
        image = Image.fromarray(ndimage.maximum_filter(ink, (rng.randint(2, 4), rng.randint(1, 3))))
    if rng.random() < 0.08:
        slant = rng.uniform(-0.22, 0.08)
        matrix = 1, -slant, slant * _HEIGHT_PX / 2, 0, 1, 0
        image = image.transform(
            image.size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR
        )
    return _scanned(image, rng) if rng.random() < 0.68 else _in_grey(image, rng)


@lru_cache(maxsize=2**16)
def _glyph(font: str, size: int, character: str) -> Glyph:
    face = sized(font, size)
    left, top, right, bottom = map(int, face.getbbox(character, anchor="ls"))
    image = Image.new("L", (max(1, right - left), max(1, bottom - top)))
    ImageDraw.Draw(image).text((-left, -top), character, 255, face, anchor="ls")
    return Glyph(np.asarray(image), left, top, face.getlength(character))


def _composed(text: str, font: str, others: Sequence[str], rng: random.Random) -> Pixels:
    tracking = _EM_PX * (rng.gauss(0.003, 0.018) if rng.random() < 0.95 else rng.uniform(0, 0.12))
    own_gap = _glyph(font, _EM_PX, " ").advance
    gap = max(own_gap * rng.uniform(0.6, 1.4), 0.15 * _EM_PX) + 2 * max(tracking, 0)
    gap += _EM_PX * rng.expovariate(4) if rng.random() < 0.45 else 0  # justified
    jitter, mixing = rng.choice([0, 0.2, 0.4, 0.6]), rng.choice([0, 0, 0, 0.08, 0.3])
    has_small_capitals, has_indices = rng.random() < 0.2, rng.random() < 0.2
    placed, x = [], 12.0
    for word in text.split(" "):
        face = rng.choice(others) if rng.random() < mixing else font
        face = face if drawn_by(face).issuperset(word) else font
        indices = {at for m in _INDEX.finditer(word) for at in range(*m.span()) if has_indices}
        lift = rng.choice([-14, 7])
        for at, character in enumerate(word):
            is_small = has_small_capitals and at and character.isupper() and word.isupper()
            glyph = _glyph(face, _SMALL_PX if is_small or at in indices else _EM_PX, character)
            if at and _KERNED.match(word, at - 1) and own_gap < 0.45 * _EM_PX:
                x -= _EM_PX * rng.uniform(0, 0.09)
            shift, rise = (rng.gauss(0, jitter), rng.gauss(0, jitter)) if jitter else (0, 0)
            placed.append((glyph, x + shift, rise + lift * (at in indices)))
            x += glyph.advance + tracking
        x += gap * (rng.uniform(0.9, 1.1) if rng.random() < 0.96 else rng.uniform(1.5, 5))
    width = int(max(x + glyph.advance for glyph, x, _ in placed)) + 16
    ink = np.zeros((_HEIGHT_PX, width), np.uint8)
    bend = rng.gauss(0, 0.7) if width > 500 else 0
    curl, end = rng.gauss(0, 4) if rng.random() < 0.1 else 0, rng.choice([0, width])  # at a binding
    for glyph, x, y in placed:
        y += bend * (4 * x / width - 2) ** 2 / 2 + curl * 0.99 ** abs(x - end)
        _stamp(ink, glyph, x, _BASELINE_PX + y)
    if rng.random() < 0.04 and text[-1].isalpha():  # cut a little too short
        ink[:, width - 16 - int(glyph.advance * rng.uniform(0.1, 0.5)) :] = 0
    if rng.random() < 0.04:  # a blot, or a flake of lost toner
        y, x, size = rng.randint(22, 46), rng.randrange(width), rng.randint(3, 9)
        ink[y : y + size, x : x + rng.randint(3, 9)] = rng.choice([0, 255])
    if rng.random() < 0.08 and len(text) > 12:  # the tips of the line above or below
        y = _BASELINE_PX + rng.choice([-1, 1]) * _EM_PX * rng.uniform(1.05, 1.2)
        tips = np.zeros_like(ink)
        for _, x, _ in placed:
            _stamp(tips, rng.choice(placed)[0], x, y)
        rows = slice(_BASELINE_PX - rng.randint(32, 36), _BASELINE_PX + rng.randint(14, 19))
        np.maximum(ink[rows], tips[rows], out=ink[rows])
    if rng.random() < 0.02 and len(text) > 4:  # underlined
        y, start = _BASELINE_PX + rng.randint(3, 7), rng.choice([10, rng.randrange(width // 2)])
        ink[y : y + rng.randint(2, 3), start : rng.choice([-14, start + width // 3])] = 255
    return ink


def _stamp(ink: Pixels, glyph: Glyph, x: float, baseline: float) -> None:
    top, left = round(baseline) + glyph.top, round(x) + glyph.left
    part = glyph.ink[max(0, -top) :, max(0, -left) :]
    place = ink[max(0, top) :, max(0, left) :][: part.shape[0], : part.shape[1]]
    np.maximum(place, part[: place.shape[0], : place.shape[1]], out=place)


def _distorted(ink: Pixels, rng: random.Random) -> Pixels:
    """Change the proportions: the width, here and there, and the height of ascenders."""
    knots = np.arange(0, ink.shape[1] + 24, 24)
    steps = 24 * rng.gauss(1, 0.08) * (1 + 0.07 * _generator(rng).standard_normal(len(knots)))
    places = np.r_[0, steps[1:].cumsum()]
    columns = np.interp(np.arange(int(places[-1])), places, knots).astype(int)
    heights = np.array([0, _BASELINE_PX - 19, _BASELINE_PX, _HEIGHT_PX - 1])
    moved = heights + np.array([rng.gauss(0, 2.2), rng.gauss(0, 0.8), 0, rng.gauss(0, 2.5)])
    rows = np.rint(np.interp(np.arange(_HEIGHT_PX), moved, heights)).astype(int)
    return np.asarray(ink[rows].take(columns[columns < ink.shape[1]], 1))


def _generator(rng: random.Random) -> np.random.Generator:
    return np.random.default_rng(rng.getrandbits(64))


@cache
def _noise_bank(grain_px: float) -> NDArray[np.float32]:
    white = np.random.default_rng(round(10 * grain_px)).standard_normal(_NOISE_PX, np.float32)
    smooth = ndimage.gaussian_filter(white, grain_px, mode="wrap")
    return np.asarray(smooth / smooth.std(), np.float32)


def _noise(size: tuple[int, int], grain_px: float, rng: random.Random) -> NDArray[np.float32]:
    """Return a piece of one large field, which costs far less than to draw a new one."""
    (width, height), bank = size, _noise_bank(grain_px)
    if width >= bank.shape[1]:
        bank = np.tile(bank, width // bank.shape[1] + 1)
    top, left = rng.randrange(len(bank) - height), rng.randrange(bank.shape[1] - width)
    return bank[top : top + height, left : left + width]


def _marks(rng: random.Random) -> Pixels:
    size = rng.randint(40, 500), rng.randint(30, _HEIGHT_PX)
    field = _noise(size, rng.choice([0.5, 0.8, 1.3, 2.5, 8]), rng)
    return (field > rng.uniform(0, 2.2)).astype(np.uint8) * 255


def _resized(image: Image.Image, scale: float) -> Image.Image:
    size = max(1, round(image.width * scale)), round(image.height * scale)
    return image.resize(size, Image.Resampling.BILINEAR)


def _scanned(image: Image.Image, rng: random.Random) -> Image.Image:
    """A threshold on blurred, noisy ink breaks thin strokes or runs letters together."""
    scale = rng.uniform(0.62, 1) if rng.random() < 0.35 else 1
    blurred = _resized(image, scale).filter(ImageFilter.GaussianBlur(scale * rng.uniform(0.5, 1.7)))
    cover = np.asarray(blurred, np.float32)
    full = max(float(cover.max()), 100)
    # A thin face would vanish at a level that suits a bold one.
    kept = np.cumsum(blurred.histogram()[::-1]) >= 0.72 * cover.sum() / 255
    level = max(0.16, min(rng.gauss(0.39, 0.12), 0.62, (255 - int(kept.argmax())) / full))
    roughness = rng.uniform(0.01, min(0.12, level / 4.2))
    cover += full * roughness * _noise(blurred.size, rng.choice([0.5, 0.8, 1.3]), rng)
    if rng.random() < 0.5:
        cover *= 1 + rng.uniform(0, 0.12) * _noise(blurred.size, rng.choice([2.5, 8]), rng)
    return Image.fromarray((cover < level * full).astype(np.uint8) * 255)


def _in_grey(image: Image.Image, rng: random.Random) -> Image.Image:
    """As a screen, a camera or a grey scan has it."""
    if rng.random() < 0.5:
        image = image.filter(ImageFilter.GaussianBlur(rng.uniform(0.3, 1.5)))
    image = _resized(image, min(1, rng.uniform(0.28, 1.1)))
    cover = (np.asarray(image, np.float32) / 255) ** (2 ** rng.uniform(-0.7, 0.5))
    paper, pigment = rng.uniform(170, 255), rng.uniform(0, 80)
    grain = rng.choice([0, rng.uniform(0, 10)]) * _noise(image.size, rng.choice([0.5, 0.8]), rng)
    grey = Image.fromarray(
        (paper + (pigment - paper) * cover + grain).clip(0, 255).astype(np.uint8)
    )
    if rng.random() < 0.2:
        grey.save(file := io.BytesIO(), "JPEG", quality=rng.randint(25, 85))
        return Image.open(file).copy()
    return grey
