"""The texts of generated lines: random characters, words from a list, or stretches of prose."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ...core.errors import InputError
from ...core.files import text_lines
from .alphabet import normalised

MAX_BYTES = 64 * 2**20

_WORD_CHARACTERS = 30  # a file of such short lines without spaces is a list of words
# How a word list is dressed up as running text: a pattern, and its weight.
_FORMS = {
    "{}": 160,
    **dict.fromkeys(("{},", "{}."), 12),
    **dict.fromkeys(("{}-", "{}-{}", "({})"), 4),
    **dict.fromkeys(("({}", "{})", "{}:", "{}.,"), 2),
    **dict.fromkeys(("{};", "[{}]", "``{}", "{}''", "{}/{}", "{}?", "{}%", "{} &", "{} = {}"), 1),
}


@dataclass(frozen=True)
class Corpus:
    text: str  # separated by single spaces
    is_word_list: bool

    def line(self, rng: random.Random, length: int) -> str:
        """Return about `length` characters, in whole words if the language has spaces."""
        if not self.is_word_list:
            start = self._word_start(rng)
            stretch = self.text[start : start + length + 1]
            return stretch.rpartition(" ")[0] or stretch[:length]
        words = [self._dressed(rng)]
        while len(" ".join([*words, word := self._dressed(rng)])) <= length:
            words.append(word)
        return " ".join(words)

    def word(self, rng: random.Random) -> str:
        start = self._word_start(rng)
        return self.text[start : start + _WORD_CHARACTERS].partition(" ")[0]

    def _word_start(self, rng: random.Random) -> int:
        at = rng.randrange(len(self.text))
        space = self.text.rfind(" ", max(0, at - _WORD_CHARACTERS), at)
        return space + 1 if space >= 0 or at < _WORD_CHARACTERS else at

    def _dressed(self, rng: random.Random) -> str:
        def one() -> str:
            kind, word = rng.random(), self.word(rng)
            if kind < 0.12:
                number = str(rng.randrange(10 ** rng.randint(1, 4)))
                decimal = f"{number}.{rng.randrange(100)}"
                return decimal if kind < 0.03 else number
            if kind < 0.16:
                return f"{word[:1].upper()}."  # an initial
            return word.upper() if kind < 0.23 else word.capitalize() if kind < 0.4 else word

        (form,) = rng.choices(list(_FORMS), list(_FORMS.values()))
        return form.format(one(), one())


def read_corpus(path: Path) -> Corpus:
    """Read a text file, or all the files of a folder as one."""
    files = sorted(f for f in path.rglob("[!.]*") if f.is_file()) if path.is_dir() else [path]
    if sum(file.stat().st_size for file in files if file.exists()) > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES // 2**20} MB, the limit for --corpus.")
    lines = [text for file in files for line in text_lines(file) if (text := normalised(line))]
    if not lines:
        raise InputError(f"The corpus {path} holds no text.")
    words = sum(" " not in line and len(line) <= _WORD_CHARACTERS for line in lines)
    return Corpus(" ".join(lines), words >= 0.9 * len(lines))


def random_text(rng: random.Random, characters: Sequence[str], length: int, has_space: bool) -> str:
    """Spaces come singly and never at an end, where no image could show them."""
    drawn = rng.choices(characters, k=length)
    for place in range(1, length - 1) if has_space else ():
        if drawn[place - 1] != " " and rng.random() < 0.15:
            drawn[place] = " "
    return "".join(drawn)


def as_a_line(text: str, rng: random.Random) -> str:
    """A line of a page may be a heading, and may start or end within a word."""
    words, case = text.split(" "), rng.random()
    if rng.random() < 0.2 and len(words[-1]) > 5 and words[-1].isalpha():
        words[-1] = words[-1][: rng.randint(2, len(words[-1]) - 3)] + "-"
    if rng.random() < 0.15 and len(words[0]) > 5 and words[0].islower():
        words[0] = words[0][rng.randint(2, len(words[0]) - 3) :]
    if case < 0.1:
        words = [word[:1].upper() + word[1:] if len(word) > 3 else word for word in words]
    return " ".join(words).upper() if case > 0.92 else " ".join(words)
