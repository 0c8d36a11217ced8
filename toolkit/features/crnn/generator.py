"""Generated lines. Each depends only on the settings, the seed and its index."""

import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from PIL import Image

from .corpus import Corpus, as_a_line, random_text, read_corpus
from .drawing import draw_line
from .fonts import drawn_by
from .samerun_crnn.bidi import reordered
from .typesetting import set_line

_RANDOM_SHARE = 0.1  # of lines beside a corpus, so that rare characters are learnt too
_NO_TEXT_SHARE = 0.01  # of a document's, so that marks and noise are read as nothing
# Most of a recogniser's mistakes are among these, which differ from others only in their size.
# A drill draws random text from the alphabet and this string together.
_LOOK_ALIKES = "IlO0" * 3 + "1cosuvwxzCSUVWXZ"
_TYPESET = {
    "``": "\N{LEFT DOUBLE QUOTATION MARK}",
    "''": "\N{RIGHT DOUBLE QUOTATION MARK}",
    "`": "\N{LEFT SINGLE QUOTATION MARK}",
    "'": "\N{RIGHT SINGLE QUOTATION MARK}",
    "fi": "\N{LATIN SMALL LIGATURE FI}",
    "fl": "\N{LATIN SMALL LIGATURE FL}",
}
# In a document, where in a text print has another glyph, and how often.
_PRINTED = [
    (re.compile(r'(?<![^\s(\[])"'), "\N{LEFT DOUBLE QUOTATION MARK}", 0.7),
    (re.compile(r'(?<=[^\s(\[])"'), "\N{RIGHT DOUBLE QUOTATION MARK}", 0.7),
    (re.compile(r"(?<![^\s(\[])'"), "\N{LEFT SINGLE QUOTATION MARK}", 0.7),
    (re.compile("'"), "\N{RIGHT SINGLE QUOTATION MARK}", 0.7),
    (re.compile(r"(?<=[\d ])-"), "\N{EN DASH}", 0.5),
    (re.compile(r"-(?=.)"), "\N{EM DASH}", 0.12),
    (re.compile("fi"), "\N{LATIN SMALL LIGATURE FI}", 0.6),
    (re.compile("fl"), "\N{LATIN SMALL LIGATURE FL}", 0.6),
    (re.compile("ff"), "\N{LATIN SMALL LIGATURE FF}", 0.4),
]


@dataclass(frozen=True)
class Generator:
    alphabet: str
    direction: str
    fonts: list[str]
    corpus_paths: list[str]
    lengths: list[int]  # the fewest and the most characters
    degradation: str
    seed: int
    text_order: str = "visual"
    drills_look_alikes: bool = False

    def sample(self, index: int, stream: str = "training") -> tuple[Image.Image, str]:
        rng = random.Random(f"{self.seed} {stream} {index}")
        font = rng.choice(self.fonts)
        is_drill = self.drills_look_alikes and stream == "training"
        text = self._text(rng, font, _LOOK_ALIKES if is_drill else "")
        drawn = reordered(text)[0] if self.text_order == "logical" else text
        if self._sets_documents:
            return set_line(self._printed(drawn, font, rng), font, self.fonts, rng), text
        wear = rng.choice(["print", "scan"]) if self.degradation == "mixed" else self.degradation
        return draw_line(self._typeset(drawn, font, rng), font, self.direction, wear, rng), text

    def texts(self, count: int) -> Iterator[str]:
        """Yield texts like the samples', without drawing them."""
        rng = random.Random(f"{self.seed} texts")
        return (self._text(rng, rng.choice(self.fonts)) for _ in range(count))

    @property
    def _sets_documents(self) -> bool:
        return self.degradation == "document"

    @cached_property
    def corpora(self) -> list[Corpus]:
        read = {path: read_corpus(Path(path)) for path in set(self.corpus_paths)}
        return [read[path] for path in self.corpus_paths]

    @cached_property
    def _drawable(self) -> dict[str, tuple[list[str], frozenset[str]]]:
        sets = {font: drawn_by(font).intersection(self.alphabet) for font in self.fonts}
        return {font: (sorted(known - {" "}), known) for font, known in sets.items()}

    def _typeset(self, text: str, font: str, rng: random.Random) -> str:
        """Print often has another glyph for what a transcript spells in ASCII."""
        is_typeset = self.corpora and self.direction == "horizontal" and rng.random() < 0.7
        for typed, glyph in _TYPESET.items() if is_typeset else ():
            if glyph in drawn_by(font) and glyph not in self.alphabet:
                text = text.replace(typed, glyph)
        return text

    def _printed(self, text: str, font: str, rng: random.Random) -> str:
        draw = rng.random()  # one for all, so that quotes come in pairs
        for typed, glyph, share in _PRINTED:
            if draw < share and glyph in drawn_by(font) and glyph not in self.alphabet:
                text = typed.sub(glyph, text)
        return text

    def _text(self, rng: random.Random, font: str, more_often: str = "") -> str:
        (letters, known), length = self._drawable[font], rng.randint(*self.lengths)
        has_space = " " in self.alphabet
        if self._sets_documents and rng.random() < _NO_TEXT_SHARE:
            return ""
        if self.corpora and rng.random() >= _RANDOM_SHARE / (1 + self._sets_documents):
            corpus = rng.choice(self.corpora)
            is_one_word = corpus.is_word_list and not has_space
            line = corpus.word(rng) if is_one_word else corpus.line(rng, length)
            line = as_a_line(line, rng) if self._sets_documents else line
            if text := " ".join("".join(filter(known.__contains__, line)).split()):
                return text
        if self.corpora and self._sets_documents:
            length = min(length, rng.randint(self.lengths[0], self.lengths[0] + 14))
        return random_text(
            rng, [*letters, *filter(known.__contains__, more_often)], length, has_space
        )
