"""Finds the lines of a page of one column, from top to bottom."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from .ink import INKED, Blobs, Ink, usual_height, widened

Box = tuple[int, int, int, int]  # left, top, right and bottom, the last two just outside

_SLOPES = np.tan(np.radians(sorted(np.arange(-60, 61) / 10, key=abs)))
_MAX_BLOBS = 200_000  # more are a photograph or noise
# In glyphs of the line. A taller blob is two glyphs of two lines that touch, and then a picture.
_TALLEST, _PICTURE = 2.8, 5.5


@dataclass
class _Row:
    """Heights are along the page's tilt, so that all of a line's glyphs have about the same."""

    centre: float
    size: float  # the usual height of its glyphs
    blobs: list[int]
    shared: list[int] = field(default_factory=list)  # with the line above or below


class PageLayout:
    def __init__(self, ink: Ink) -> None:
        self._ink, self._blobs = ink, Blobs.of(ink > INKED)
        self._rows: list[_Row] = []
        blobs = self._blobs
        if not 0 < (blobs.height >= 4).sum() <= len(blobs.top) <= _MAX_BLOBS:
            return
        heights = blobs.height[blobs.height >= 4]
        self._glyph = usual_height(heights[heights <= 4 * np.percentile(heights, 90)])
        if self._glyph < 8 and usual_height(blobs.height) < 4:  # specks, of which some touch
            return
        self._is_rule = blobs.width > np.maximum(12 * blobs.height, 6 * self._glyph)
        self._is_glyph = (blobs.height >= max(4, 0.3 * self._glyph)) & ~self._is_rule
        self._x = (blobs.left + blobs.right) / 2
        self._slope = self._tilt()
        self._y = (blobs.top + blobs.bottom) / 2 - self._slope * self._x
        self._rows = sorted(filter(self._is_text, self._candidates()), key=lambda row: row.centre)
        self._attach_the_rest()

    def __len__(self) -> int:
        return len(self._rows)

    def lines(self) -> list[tuple[Box, Ink]]:
        """Return each line's box, and its ink without that of its neighbours."""
        return [self._cut(row) for row in self._rows]

    def has_columns(self) -> bool:
        """Say whether a white strip runs down between several lines' worth of text."""
        cover = np.zeros(self._ink.shape[1], int)
        for row in self._rows:
            inked, reach = np.zeros(len(cover), bool), round(0.7 * row.size)
            lean = self._slope * row.centre
            for blob in row.blobs:
                left, right = self._blobs.left[blob] + lean, self._blobs.right[blob] + lean
                inked[max(0, int(left) - reach) : max(0, int(right) + reach)] = True
            cover += inked
        sides = np.minimum(np.maximum.accumulate(cover), np.maximum.accumulate(cover[::-1])[::-1])
        return bool(((sides >= 5) & (cover <= 0.15 * sides)).any())

    def _tilt(self) -> float:
        """Return the slope at which the most glyphs stand on common baselines."""
        x, y = self._x[self._is_glyph], self._blobs.bottom[self._is_glyph]

        def sharpness(slope: float) -> float:
            heights = (y - slope * x) * 8 / self._glyph
            counts = np.bincount((heights - heights.min(initial=0)).astype(int), minlength=1)
            return float((np.convolve(counts, [1, 2, 1]) ** 2).sum())

        return float(max(_SLOPES, key=sharpness))

    def _candidates(self) -> list[_Row]:
        """Take the height that the most ink crosses, with all that crosses it, and so on."""
        blobs, free = self._blobs, self._is_glyph.copy()
        rows: list[_Row] = []
        lowest = (self._y - blobs.height / 2).min()
        # Only their middles count, so that no row falls between two lines whose glyphs overlap.
        top, bottom = ((self._y + side * blobs.height / 4 - lowest).astype(int) for side in (-1, 1))
        weights, size = np.minimum(blobs.width, 4 * self._glyph), bottom.max() + 2
        while free.any():
            steps = np.bincount(top[free], weights[free], size)
            level = np.cumsum(steps - np.bincount(bottom[free] + 1, weights[free], size)).argmax()
            crosses = self._is_glyph & (np.abs(self._y - lowest - level) <= blobs.height / 2)
            glyph = float(np.median(blobs.height[crosses & free]))
            own = crosses & free & (blobs.height <= _TALLEST * glyph)
            shared = crosses & (blobs.height > _TALLEST * glyph) & (blobs.height < _PICTURE * glyph)
            free &= ~crosses
            row = _Row(float(np.median(self._y[own])), glyph, _listed(own), _listed(shared))
            # Otherwise it is the commas, the quotes or the superscripts of a line.
            if all(abs(row.centre - other.centre) > 0.7 * (glyph + other.size) for other in rows):
                rows += [row] if glyph < 6 * self._glyph or len(row.blobs) >= 3 else []
        return rows

    def _is_text(self, row: _Row) -> bool:
        """Specks are not, nor the tips of a line that the image's edge has cut off."""
        if row.size >= 0.75 * self._glyph:
            return True
        top, bottom = self._blobs.top[row.blobs], self._blobs.bottom[row.blobs]
        is_cut = ((top == 0) | (bottom == len(self._ink))).mean() > 0.5
        extent = self._blobs.right[row.blobs].max() - self._blobs.left[row.blobs].min()
        is_dense = self._blobs.width[row.blobs].sum() > 0.2 * extent
        return len(row.blobs) >= 3 and is_dense and not is_cut

    def _attach_the_rest(self) -> None:
        if not self._rows:
            return
        is_left = ~self._is_rule
        for row in self._rows:
            is_left[row.blobs + row.shared] = False
        centres = np.array([row.centre for row in self._rows])
        nearest = np.searchsorted((centres[1:] + centres[:-1]) / 2, self._y)
        for number, row in enumerate(self._rows):
            start, stop = self._blobs.left[row.blobs].min(), self._blobs.right[row.blobs].max()
            is_near = (np.abs(self._y - row.centre) < 1.4 * row.size) & (nearest == number)
            is_near &= (self._x > start - 3 * row.size) & (self._x < stop + 3 * row.size)
            row.blobs += _listed(is_near & is_left & (self._blobs.height <= _TALLEST * row.size))

    def _cut(self, row: _Row) -> tuple[Box, Ink]:
        blobs, members = self._blobs, row.blobs + row.shared
        left, top = max(0, blobs.left[members].min() - 1), max(0, blobs.top[members].min() - 1)
        box = (
            slice(top, blobs.bottom[members].max() + 1),
            slice(left, blobs.right[members].max() + 1),
        )
        labels = blobs.labels[box] - 1
        y, x = np.ogrid[top : top + labels.shape[0], left : left + labels.shape[1]]
        is_level = np.abs(y - self._slope * x - row.centre) <= 1.15 * row.size
        mask = np.isin(labels, row.blobs) | (np.isin(labels, row.shared) & is_level)
        ys, xs = np.flatnonzero(mask.any(1)) + top, np.flatnonzero(mask.any(0)) + left
        found = int(xs[0]), int(ys[0]), int(xs[-1]) + 1, int(ys[-1]) + 1
        return found, self._ink[box] * (widened(mask) & (mask | (labels < 0)))


def _listed(chosen: NDArray[np.bool_]) -> list[int]:
    return [int(index) for index in np.flatnonzero(chosen)]
