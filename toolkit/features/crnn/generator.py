"""Generated lines. Each depends only on the settings, the seed and its index."""

import random
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from PIL import Image

from .corpus import Corpus, random_text, read_corpus
from .drawing import draw_line
from .fonts import drawn_by

_RANDOM_SHARE = 0.1  # of lines beside a corpus, so that rare characters are learnt too
_TYPESET = {
    "``": "\N{LEFT DOUBLE QUOTATION MARK}",
    "''": "\N{RIGHT DOUBLE QUOTATION MARK}",
    "`": "\N{LEFT SINGLE QUOTATION MARK}",
    "'": "\N{RIGHT SINGLE QUOTATION MARK}",
    "fi": "\N{LATIN SMALL LIGATURE FI}",
    "fl": "\N{LATIN SMALL LIGATURE FL}",
}


@dataclass(frozen=True)
class Generator:
    alphabet: str
    direction: str
    fonts: list[str]
    corpus_paths: list[str]
    lengths: list[int]  # the fewest and the most characters
    degradation: str
    seed: int

    def sample(self, index: int, stream: str = "training") -> tuple[Image.Image, str]:
        rng = random.Random(f"{self.seed} {stream} {index}")
        font = rng.choice(self.fonts)
        text = self._text(rng, font)
        wear = rng.choice(["print", "scan"]) if self.degradation == "mixed" else self.degradation
        return draw_line(self._typeset(text, font, rng), font, self.direction, wear, rng), text

    @cached_property
    def corpora(self) -> list[Corpus]:
        return [read_corpus(Path(path)) for path in self.corpus_paths]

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

    def _text(self, rng: random.Random, font: str) -> str:
        (letters, known), length = self._drawable[font], rng.randint(*self.lengths)
        has_space = " " in self.alphabet
        if self.corpora and rng.random() >= _RANDOM_SHARE:
            corpus = rng.choice(self.corpora)
            is_one_word = corpus.is_word_list and not has_space
            line = corpus.word(rng) if is_one_word else corpus.line(rng, length)
            if text := " ".join("".join(filter(known.__contains__, line)).split()):
                return text
        return random_text(rng, letters, length, has_space)
