"""Between the order in which right-to-left text is typed and that in which it is printed.

Unicode's algorithm only goes one way, and does not say where each character went. This one is
its own inverse, and agrees with it on words, numbers and brackets without control characters.
"""

import re
import unicodedata

_KINDS = {"R": "R", "AL": "R", "L": "L", "EN": "9", "AN": "9", "ET": "%", "CS": ".", "ES": "."}
_NUMBER = r"%*9+(?:\.9+)*%*"
_MIRRORED = str.maketrans("()[]{}<>«»", ")(][}{><»«")


def has_right_to_left(text: str) -> bool:
    return not text.isascii() and "R" in _kinds(text)


def reordered(text: str) -> tuple[str, list[int]]:
    """Return the text in the other order, and where each of its characters was."""
    places = list(range(len(text)))
    if not has_right_to_left(text):
        return text, places
    kinds, turns = _kinds(text), [0] * len(text)
    if kinds.count("R") >= kinds.count("L"):
        outer, inner = r".+", rf"(?:{_NUMBER})?L(?:[^R]*L)?(?:{_NUMBER})?|{_NUMBER}"
    else:
        outer, inner = r"R(?:[^L]*R)?", _NUMBER
    for whole in re.finditer(outer, kinds):
        parts = re.compile(inner).finditer(kinds, *whole.span())
        for start, stop in (match.span() for match in (*parts, whole)):
            places[start:stop] = places[start:stop][::-1]
            turns[start:stop] = [count + 1 for count in turns[start:stop]]
    moved = (text[at].translate(_MIRRORED) if turns[at] % 2 else text[at] for at in places)
    return "".join(moved), places


def _kinds(text: str) -> str:
    return "".join(_KINDS.get(unicodedata.bidirectional(character), " ") for character in text)
