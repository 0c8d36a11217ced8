"""From a line's probabilities, frame by frame, to its text."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .language import Language

Chances = NDArray[np.float32]  # (frames, classes)

_WIDTH = 8
_MIN_CHANCE = 0.004  # of a class in a frame, to be tried
_MIN_SHARE = 1e-3  # of the best hypothesis, to be kept
_WEIGHT, _USUAL_COST = 0.35, 2.5  # of the language model, and nats of a character
_LISTED = 30.0  # how much likelier a word on the user's list is taken to be
_WORD = re.compile(r"[^\W\d_]+")


@dataclass(frozen=True)
class Read:
    text: str
    confidence: float  # the text's probability, summed over all its alignments
    characters: tuple[float, ...] = ()  # each one's probability in its best frame


class Path(NamedTuple):
    """A text, as the classes of its characters and the frame at which each starts."""

    classes: tuple[int, ...]
    frames: tuple[int, ...]

    def confidences(self, chances: Chances) -> list[float]:
        ends = (*self.frames[1:], len(chances))
        spans = zip(self.classes, self.frames, ends, strict=False)
        return [float(chances[start:stop, number].max()) for number, start, stop in spans]


def words_in(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def best_path(chances: Chances) -> Path:
    best = chances.argmax(1)
    starts = np.flatnonzero((best != 0) & (best != np.r_[0, best[:-1]]))
    return Path(tuple(best[starts].tolist()), tuple(starts.tolist()))


@dataclass(frozen=True)
class BeamSearch:
    """A beam search that weighs the network's doubts by a language model and a list of words."""

    alphabet: str
    language: Language | None
    words: Collection[str]

    def __call__(self, chances: Chances) -> Path:
        # By text: its weight if the last frame was a blank, and if it was its last character.
        beam, paths = {"": [1.0, 0.0]}, {"": Path((), ())}
        choices = self._choices(chances)
        for frame, tried in enumerate(choices):
            if frame and len(tried) == 1 and tried == choices[frame - 1]:
                continue  # a certain class that lasts changes nothing
            grown: dict[str, list[float]] = {}
            for text, (closed, open_) in beam.items():
                for number, chance in tried:
                    if number == 0:
                        grown.setdefault(text, [0.0, 0.0])[0] += (closed + open_) * chance
                        continue
                    longer, weight = text + self.alphabet[number - 1], closed + open_
                    if text[-1:] == longer[-1]:
                        grown.setdefault(text, [0.0, 0.0])[1] += open_ * chance
                        weight = closed
                    if weight:
                        # What is common to all hypotheses decides nothing.
                        weight *= self._liking(longer) if len(beam) + len(tried) > 2 else 1
                        grown.setdefault(longer, [0.0, 0.0])[1] += weight * chance
                        if longer not in beam:
                            classes, frames = paths[text]
                            paths[longer] = Path((*classes, number), (*frames, frame))
            beam = _pruned(grown) if len(grown) > 1 else grown
        return paths[max(beam, key=lambda text: sum(beam[text]) * self._listing(text))]

    def _choices(self, chances: Chances) -> list[list[tuple[int, float]]]:
        """Within a number or a code, the network's best class is the only one."""
        is_tried = chances >= _MIN_CHANCE
        classes, frames = best_path(chances)
        for token in re.finditer(r"\S+", "".join(self.alphabet[n - 1] for n in classes)):
            is_capitals = token[0].isupper() and len(token[0]) > 1 and not self.words
            if is_capitals or any(map(str.isdigit, token[0])):
                is_tried[max(0, frames[token.start()] - 1) : frames[token.end() - 1] + 2] = False
        is_tried[np.arange(len(chances)), chances.argmax(1)] = True
        shares = chances / (chances * is_tried).max(1, keepdims=True)
        choices: list[list[tuple[int, float]]] = [[] for _ in chances]
        places = (axis.tolist() for axis in np.nonzero(is_tried))
        for frame, number, share in zip(*places, shares[is_tried].tolist(), strict=True):
            choices[frame].append((number, share))
        return choices

    def _liking(self, text: str) -> float:
        cost = self.language.cost(text) if self.language else _USUAL_COST
        listing = 1.0 if text[-1].isalpha() else self._listing(text[:-1])
        return math.exp(_WEIGHT * (_USUAL_COST - cost)) * listing

    def _listing(self, text: str) -> float:
        if not (self.words and text[-1:].isalpha()):
            return 1.0
        word = words_in(text[-100:])[-1]
        # Else a long word would gain by being split into short ones.
        return _LISTED ** min(1, len(word) / 5) if word in self.words else 1.0


def _pruned(grown: dict[str, list[float]]) -> dict[str, list[float]]:
    ranked = sorted(grown.items(), key=lambda item: -sum(item[1]))[:_WIDTH]
    best = sum(ranked[0][1])
    return {text: [a / best, b / best] for text, (a, b) in ranked if a + b >= _MIN_SHARE * best}
