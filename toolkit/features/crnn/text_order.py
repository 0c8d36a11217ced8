"""Tells whether right-to-left labels are in reading order, or reversed as they are printed."""

from collections.abc import Iterable
from itertools import islice
from typing import Literal

import numpy as np

from ...core.errors import InputError
from .labelled import Labelled
from .samerun_crnn.bidi import has_right_to_left
from .samerun_crnn.images import BadImage
from .samerun_crnn.lines import Design

_LOOKED_AT, _END_PX, _SHUFFLES = 400, 24, 50
_CLEAR = 6.0  # standard deviations of chance


def find_text_order(entries: Iterable[Labelled], design: Design) -> Literal["visual", "logical"]:
    """Lines that start with one letter look alike at one end. Which end that is, tells."""
    ends, letters = [], []
    usable = (e for e in entries if e.text and all(map(has_right_to_left, e.text[0] + e.text[-1])))
    for entry in islice(usable, _LOOKED_AT):
        try:
            line = design.prepare(design.decode(entry.read()))
        except BadImage:
            continue
        if len(line) >= 2 * _END_PX:
            ends.append([line[:_END_PX].ravel(), line[-_END_PX:].ravel()])
            letters.append([ord(entry.text[0]), ord(entry.text[-1])])
    if len(ends) > 4:
        (left, right), (first, last) = np.swapaxes(ends, 0, 1), np.transpose(letters)
        visual = _likeness(left, first) + _likeness(right, last)
        logical = _likeness(right, first) + _likeness(left, last)
        if abs(logical - visual) > _CLEAR:
            return "logical" if logical > visual else "visual"
    raise InputError(
        "Are the right-to-left labels in reading order, as they are typed, or reversed? The images "
        "do not show it. Give --text-order logical for the first, or visual for the second."
    )


def _likeness(pictures: np.ndarray, letters: np.ndarray) -> float:
    """Return how much more alike those of one letter are than by chance, in its deviations."""
    centred = pictures - pictures.mean(0)
    products, rng = centred @ centred.T, np.random.default_rng(0)
    np.fill_diagonal(products, 0)
    orders = [letters, *(rng.permutation(letters) for _ in range(_SHUFFLES))]
    found, *by_chance = (products[order[:, None] == order].sum() for order in orders)
    return float((found - np.mean(by_chance)) / (np.std(by_chance) + 1e-9))
