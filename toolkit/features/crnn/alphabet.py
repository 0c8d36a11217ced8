"""The characters that a network can read."""

import os
import string
import unicodedata
from collections.abc import Iterable

from ...core.errors import InputError
from ...core.files import Locate, text_lines

MAX_CHARACTERS = 100_000
NAMED = {
    "alnum": string.digits + string.ascii_letters,
    "ascii": "".join(map(chr, range(32, 127))),
    "digits": string.digits,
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
    else:
        alphabet = "".join(dict.fromkeys(unicodedata.normalize("NFC", given)))
    if not alphabet.strip():
        raise InputError(f"--alphabet {given!r} holds no characters.")
    if len(alphabet) > MAX_CHARACTERS:
        raise InputError(f"--alphabet has over {MAX_CHARACTERS:,} characters, the limit.")
    return alphabet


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
