"""Scores a recogniser on labelled lines, which it takes as a stream."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice

from .samerun_crnn.decoding import Read
from .samerun_crnn.lines import Line

_CHUNK_LINES = 256
_MAX_LISTED = 20
_EXAMPLES = 8

LabelledLine = tuple[str, Line, str]  # its name, its pixels and its text


@dataclass(frozen=True)
class Reading:
    image: str
    text: str
    predicted: str
    confidence: float
    edits: int
    line: Line = field(repr=False, compare=False)


@dataclass(frozen=True)
class Confusion:
    """An empty `text` is an insertion, and an empty `predicted` a deletion."""

    text: str
    predicted: str
    count: int


@dataclass(frozen=True)
class Score:
    samples: int = 0
    cer: float | None = None  # all edits over all the labels' characters
    exact_match: float | None = None
    characters: int = 0
    edits: int = 0
    lines_per_s: float | None = None  # with decoding and scaling
    worst: tuple[Reading, ...] = ()
    confusions: tuple[Confusion, ...] = ()
    examples: tuple[Reading, ...] = field(default=(), repr=False)


def score_lines(
    read: Callable[[list[Line]], Sequence[Read]], samples: Iterable[LabelledLine]
) -> Score:
    from rapidfuzz.distance import Levenshtein  # late, so that a worker does without it

    started, remaining = time.perf_counter(), iter(samples)
    count = exact = characters = edits = 0
    confused: Counter[tuple[str, str]] = Counter()
    worst: list[Reading] = []
    examples: list[Reading] = []
    while chunk := list(islice(remaining, _CHUNK_LINES)):
        readings = []
        answers = read([line for _, line, _ in chunk])
        for (name, line, text), answer in zip(chunk, answers, strict=True):
            predicted, confidence = answer.text, answer.confidence
            changes = Levenshtein.editops(text, predicted)
            readings.append(Reading(name, text, predicted, confidence, len(changes), line))
            confused.update(
                (
                    "" if change.tag == "insert" else text[change.src_pos],
                    "" if change.tag == "delete" else predicted[change.dest_pos],
                )
                for change in changes
            )
        wrong = [reading for reading in readings if reading.edits]
        count, exact = count + len(readings), exact + len(readings) - len(wrong)
        characters += sum(len(reading.text) for reading in readings)
        edits += sum(reading.edits for reading in wrong)
        worst = sorted([*worst, *wrong], key=lambda reading: -reading.edits)[:_MAX_LISTED]
        examples = examples or readings[:_EXAMPLES]
    if not count:
        return Score()
    return Score(
        count,
        edits / max(1, characters),
        exact / count,
        characters,
        edits,
        count / (time.perf_counter() - started),
        tuple(worst),
        tuple(Confusion(*pair, times) for pair, times in confused.most_common(_MAX_LISTED)),
        tuple(examples),
    )
