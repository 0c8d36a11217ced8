"""Tells ink from paper, and text from the frames and rules around it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops, ImageFilter, ImageOps
from scipy import ndimage

Ink = NDArray[np.uint8]  # (rows, columns): 0 is paper, and 255 full ink
Mask = NDArray[np.bool_]

INKED = 90  # more than this counts as a stroke

_TILE_PX = 48, 160  # the paper may change its shade from one to the next
_FAINTEST = 14  # grey levels between paper and ink
_SPANNING = 0.8  # of the width of all the ink, for a frame or a rule
_AROUND = np.ones((3, 3), bool)


@dataclass(frozen=True)
class Blobs:
    """The connected pieces of ink. Blob i has the value i + 1 in `labels`."""

    labels: NDArray[np.integer]
    top: NDArray[np.int64]
    bottom: NDArray[np.int64]
    left: NDArray[np.int64]
    right: NDArray[np.int64]

    @classmethod
    def of(cls, mask: Mask) -> "Blobs":
        labels, _ = ndimage.label(mask, _AROUND)
        boxes = [(y.start, y.stop, x.start, x.stop) for y, x in ndimage.find_objects(labels)]
        return cls(labels, *np.array(boxes, np.int64).reshape(-1, 4).T)

    @property
    def height(self) -> NDArray[np.int64]:
        return self.bottom - self.top

    @property
    def width(self) -> NDArray[np.int64]:
        return self.right - self.left

    def box(self, blob: int) -> tuple[slice, slice]:
        return slice(self.top[blob], self.bottom[blob]), slice(self.left[blob], self.right[blob])


def usual_height(heights: NDArray[np.int64]) -> float:
    """Return the median, weighted by the heights themselves so that specks count for little."""
    ordered = np.sort(heights)
    sums = ordered.cumsum()
    return float(ordered[np.searchsorted(sums, sums[-1] / 2)])


def widened(mask: Mask) -> Mask:
    """Add a pixel all around, which takes in the soft edge of a stroke."""
    return np.asarray(ndimage.maximum_filter(mask, 3), bool)


def ink_of(grey: Image.Image) -> Ink:
    """Take the paper away, whether it is light or dark, even or not. Noise alone leaves nothing."""
    tiles = _tiles(grey)
    noise = _noise(grey, tiles)
    ordered, count = np.sort(tiles), tiles.shape[2]
    # Ink is the rarer side of the median.
    apart = tiles - ordered[..., count // 2, None]
    is_dark = (apart * apart * apart).sum() <= 0
    # Ink may cover most of a tile, so start from its cleanest tenth, and allow for the noise.
    edge, towards_ink = ordered[..., count * (9 if is_dark else 1) // 10], -1 if is_dark else 1
    paper = (edge + towards_ink * noise).clip(0, 255).astype(np.uint8)
    if noise > 12:
        grey, noise = grey.filter(ImageFilter.GaussianBlur(0.7)), 0.55 * noise
    shade = Image.fromarray(paper).resize(grey.size, Image.Resampling.BILINEAR)
    ink = ImageChops.subtract(shade, grey) if is_dark else ImageChops.subtract(grey, shade)
    floor = min(255, max(_FAINTEST, round(5 * noise)))
    counts = np.array(ink.histogram())
    if counts[floor:].sum() < 3:
        return np.zeros(grey.size[::-1], np.uint8)
    amounts = np.cumsum(counts[floor:] * np.arange(floor, 256))
    full = floor + int(np.searchsorted(amounts, 0.68 * amounts[-1]))
    haze = int(np.searchsorted(counts.cumsum(), counts.sum() / 2))  # what is left of a shadow
    clean = min(max(1.5 * noise, haze), full / 3)
    levels = (np.arange(256) - clean) * 255 / (full - clean)
    return _off_its_plate(levels.clip(0, 255).astype(np.uint8).take(np.asarray(ink)))


def runs_upwards(ink: Ink) -> bool:
    """Say whether it is one line on its side. A column of numbers has wider gaps."""
    if len(ink) < 2 * ink.shape[1]:
        return False
    mask = ink > INKED
    lengths = np.diff(np.flatnonzero(np.diff(mask.any(1), prepend=False, append=False)))
    glyphs, gaps, thickness = lengths[::2], lengths[1::2], mask.any(0).sum()
    if len(gaps) < 5 or lengths.sum() < 5 * thickness:
        return False
    return bool(np.median(gaps) < min(0.3 * float(np.median(glyphs)), 0.2 * thickness))


def without_furniture(ink: Ink) -> Ink:
    """Erase frames, underlines and dark edges, and keep the glyphs that touch them."""
    columns = np.flatnonzero(ink.max(0) > INKED)
    gaps = np.flatnonzero(np.diff(columns) > 1)
    unbroken = np.diff(gaps, prepend=-1, append=len(columns) - 1).max()
    if not len(columns) or unbroken < _SPANNING * (columns[-1] - columns[0]):
        return ink
    blobs = Blobs.of(ink > INKED)
    is_wide = blobs.width >= _SPANNING * (blobs.right.max() - blobs.left.min())
    if is_wide.all() or not is_wide.any():
        return ink
    heights, ink = blobs.height[~is_wide], ink.copy()
    glyph = usual_height(heights)
    for blob in np.flatnonzero(is_wide).tolist():
        width, box = blobs.width[blob], blobs.box(blob)
        own = np.pad(blobs.labels[box] == blob + 1, 1)
        is_long = width >= 3 * glyph and blobs.width[~is_wide].sum() >= 0.4 * width
        if not (is_long or _frames(own, np.pad(blobs.labels[box] > 0, 1))):
            continue
        straight = _runs(own, 1, min(3 * glyph, 0.7 * width))
        if has_sides := np.median((own[1:] & ~own[:-1]).sum(0)) >= 2:  # a top and a bottom
            straight |= _runs(own, 0, 1.15 * heights.max() + 2)
        rest, least = Blobs.of(own & ~straight), glyph / 2 if has_sides else 3
        is_glyph = np.r_[False, (rest.height >= least) & (rest.width > 2)]
        erased = widened(own) & ~widened(is_glyph[rest.labels])
        others = (blobs.labels[box] > 0) & ~own[1:-1, 1:-1]
        ink[box][erased[1:-1, 1:-1] & ~others] = 0
    return ink


def _tiles(grey: Image.Image) -> NDArray[np.float32]:
    """Return (rows, columns, samples of that tile)."""
    tile = int(np.clip(1.4 * min(grey.size), *_TILE_PX))
    counts = [max(1, round(size / tile)) for size in grey.size]
    across, down = (min(24, size) for size in grey.size)
    small = grey.resize((counts[0] * across, counts[1] * down), Image.Resampling.NEAREST)
    tiles = np.asarray(small, np.float32).reshape(counts[1], down, counts[0], across)
    return tiles.swapaxes(1, 2).reshape(counts[1], counts[0], -1)


def _noise(grey: Image.Image, tiles: NDArray[np.float32]) -> float:
    """Return about its deviation. In a close crop the samples differ by their ink as well."""
    columns = np.asarray(grey)[:, :: grey.width // 32 + 1].astype(np.int16)
    apart, adjacent = np.abs(np.diff(tiles)), np.abs(np.diff(columns, axis=0))
    return min(_middle(apart), 2 * _middle(adjacent))


def _middle(values: np.ndarray) -> float:
    return float(np.sort(values, axis=None)[values.size // 2]) if values.size else 0.0


def _off_its_plate(ink: Ink) -> Ink:
    """A label on a darker or lighter ground looks like one blob, whose holes are the text."""
    mask = ink > INKED
    rows, columns = np.flatnonzero(mask.any(1)), np.flatnonzero(mask.any(0))
    if not len(rows):
        return ink
    box = slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)
    if mask[box].mean() < 0.6 or (plate := ndimage.binary_fill_holes(mask[box])).mean() < 0.8:
        return ink
    if ndimage.label(plate & ~mask[box])[1] < 3:  # a bold B has two
        return ink
    text = np.zeros_like(ink)
    text[box] = (255 - ink[box]) * ndimage.binary_erosion(plate, _AROUND, 2)
    return np.asarray(ImageOps.autocontrast(Image.fromarray(text)))


def _frames(blob: Mask, everything: Mask) -> bool:
    """Say whether it is an oblong around other ink. A square one may be a character, as in 回."""
    if blob.shape[1] < 1.3 * blob.shape[0]:
        return False
    inside = ndimage.binary_fill_holes(blob)
    return bool(inside[1:-1, 1:-1].mean() > 0.7 and (inside & everything & ~blob).any())


def _runs(mask: Mask, axis: int, length: float) -> Mask:
    """Return the pixels of straight strokes of that length, which may be slightly tilted."""
    thick, size = ndimage.maximum_filter1d(mask, 3, 1 - axis), int(length) | 1
    cores = ndimage.minimum_filter1d(thick, size, axis, mode="constant")
    return np.asarray(ndimage.maximum_filter(cores, (size, 3) if axis == 0 else (3, size)), bool)
