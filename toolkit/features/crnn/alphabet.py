"""The characters that a network can read."""

import os
import re
import string
import unicodedata
from collections.abc import Iterable
from itertools import groupby

from fontTools.unicodedata import script_code

from ...core.errors import InputError
from ...core.files import Locate, text_lines
from .samerun_crnn.decoding import words_in

MAX_CHARACTERS = 100_000
MAX_WORDS_BYTES = 64 * 2**20


def _span(first: int, last: int) -> str:
    return "".join(c for c in map(chr, range(first, last + 1)) if unicodedata.category(c) != "Cn")


_ASCII = _span(32, 126)
_SIGNS = "".join(character for character in _ASCII if not character.isalpha())
NAMED = {
    "alnum": string.digits + string.ascii_letters,
    "ascii": _ASCII,
    "digits": string.digits,
    "latin": _ASCII + "ÀÁÂÃÄÅÆÇÈÉÊËÌÍÎÏÑÒÓÔÕÖØÙÚÛÜßàáâãäåæçèéêëìíîïñòóôõöøùúûüÿŒœ€£¥§°±×©®µ«»¿¡•",
    # These have no Latin letters, many of which look the same as their own.
    "cyrillic": _SIGNS
    + _span(0x410, 0x44F)
    + "\u0401\u0451\u0404\u0454\u0406\u0456\u0407\u0457«»№",
    "greek": _SIGNS + _span(0x388, 0x3CE) + "\u0386«»",
    "hebrew": _SIGNS + _span(0x5D0, 0x5EA),
}


def normalised(text: str) -> str:
    """Compose accents, so that both spellings of é are one character, and tidy the spaces."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def read_alphabet(given: str, locate: Locate) -> str:
    """Take a name, a file, or the characters themselves. A file keeps its order and repeats."""
    if given.lower() in NAMED:
        return NAMED[given.lower()]
    if os.path.isfile(path := locate(given)) or given.lower().endswith(".txt"):
        lines = (unicodedata.normalize("NFC", line) for line in text_lines(path, 2**20))
        alphabet = "".join(_characters_of([line for line in lines if line]))
    elif _may_be_a_name(given):
        raise InputError(
            f"Is --alphabet {given} a name, a file, or these very characters? There is no such "
            f"file, and the names are {', '.join(NAMED)}. For the characters, put them into a file."
        )
    else:
        alphabet = "".join(dict.fromkeys(unicodedata.normalize("NFC", given)))
    if not alphabet.strip():
        raise InputError(f"--alphabet {given!r} holds no characters.")
    if len(alphabet) > MAX_CHARACTERS:
        raise InputError(f"--alphabet has over {MAX_CHARACTERS:,} characters, the limit.")
    return alphabet


def read_words(given: str | None, locate: Locate) -> list[str]:
    """Take every run of letters in the file as a word, so that any list or prose will do."""
    if given is None:
        return []
    lines = text_lines(locate(given), MAX_WORDS_BYTES)
    if not (words := {word for line in lines for word in words_in(normalised(line))}):
        raise InputError(f"--words {given} holds no words.")
    return sorted(words)


def _may_be_a_name(given: str) -> bool:
    """Characters come in order, or in capitals, or at least do not make a word."""
    if script_code(given, None) or re.fullmatch(r"[\w/-]*[a-z]{2}\.[a-z]{2,4}", given):
        return True
    if not re.fullmatch(r"[A-Za-z][a-z]{4,11}", given) or sorted(given) == list(given):
        return False
    return 0.2 <= len(re.findall("(?i)[aeiou]", given)) / len(given) <= 0.6


def _characters_of(lines: list[str]) -> Iterable[str]:
    """In a file of one character a line, spaces around a character are only an editor's."""
    if all(len(line.strip()) <= 1 for line in lines):
        return (line.strip() or line[0] for line in lines)
    return dict.fromkeys("".join(lines))


def named(characters: Iterable[str], most: int = 5) -> str:
    """Return such as "'é' (U+00E9), 'ß' (U+00DF) and 3 more"."""
    ordered = sorted(characters)
    text = ", ".join(f"{character!r} (U+{ord(character):04X})" for character in ordered[:most])
    return text + (f" and {len(ordered) - most} more" if len(ordered) > most else "")


def described(alphabet: str) -> str:
    """Return such as "0-9 A-Z a-z, and no space"."""
    codes = sorted(map(ord, set(alphabet) - {" "}))
    runs = [[chr(c) for _, c in run] for _, run in groupby(enumerate(codes), lambda p: p[1] - p[0])]
    parts = [f"{run[0]}-{run[-1]}" if len(run) > 3 else "".join(run) for run in runs]
    text = " ".join(parts[:30]).replace("!-~", "printable ASCII")
    more = f" and more, {len(codes):,} characters in all" if parts[30:] else ""
    return f"{text}{more}, and {'the' if ' ' in alphabet else 'no'} space"
