"""Label files of one image a row: plain lists, tables with a heading, boxes, and IAM's."""

import csv
import json
import math
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from ...core.errors import InputError
from ...core.files import text_lines
from .labelled import ENDINGS, IMAGE_KEY, TEXT_KEY, LabelFile, Labelled, is_image, labelled

Row = tuple[int, str]  # with its number

MJSYNTH = re.compile(r"\d+_(.+)_(\d+)")

_MAX_CELL_LINES = 20
_LOOKED_AT = 100  # rows, to tell the layout
_ENTRY = re.compile(rf'(?i)("?)(.{{1,1000}}?\.(?:{"|".join(ENDINGS)}))\1(?: *([\t,;])| +|$)(.*)')
_IAM = re.compile(r"(([a-z]\d\d)-\d+[a-z]?)(?:-\d+){1,2}(?= (ok|err)(?: \S+){6} (.+))")
_NO_TEXT = re.compile(r"(?i)split|set|fold|id|index|width|height|score|confidence|unnamed: 0")
_NAME_THEM = "Add a first row that names the columns, such as `filename,text`."


def read_listing(file: LabelFile) -> Iterator[Labelled]:
    rows = (row for row in _rows(file.path) if not re.fullmatch(r'(?i)[,;\s]*|"?sep=."?', row[1]))
    first = list(islice(rows, _LOOKED_AT))
    if any(_IAM.match(line) for _, line in first):
        return (_iam(file, row) for row in chain(first, rows) if not row[1].startswith("#"))
    start = next((at for at, (_, line) in enumerate(first) if _ENTRY.search(line)), 0)
    if not (start and (table := _table(file, first[start - 1][1], first[start][1]))):
        _refuse_further_columns(file.path, first)
        return chain.from_iterable(_listed(file, row) for row in chain(first, rows))
    separator, image, text, width = table
    body = chain(first[start:], rows)  # what is above the heading is a title
    if (image, text) != (0, 1) or width > 2:
        return (_tabled(file, row, *table) for row in body)
    # With two columns the text needs no quotes. A spreadsheet may have added empty ones.
    heading = first[start - 1][1]
    padding = heading[len(heading.rstrip(separator)) :]
    return chain.from_iterable(_listed(file, (n, line.removesuffix(padding))) for n, line in body)


def parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        return error


def _rows(path: Path) -> Iterator[Row]:
    """Yield the numbered lines. Those of one quoted cell come as one, joined by CR."""
    held: list[Row] = []
    for number, whole in enumerate(text_lines(path), 1):
        line = whole.rstrip().lstrip(" ")
        entry = held and _ENTRY.fullmatch(line)
        if (entry and entry[4]) or len(held) > _MAX_CELL_LINES:
            yield from held  # so the quote was text
            held = []
        is_odd = line.count('"') % 2
        if held and is_odd:
            yield held[0][0], "\r".join([*(text for _, text in held), line])
            held = []
        elif held or (is_odd and re.search(r'(?:^|[\t,;])"', line)):
            held.append((number, line))
        else:
            yield number, line
    yield from held


def _cells(line: str, separator: str) -> list[str]:
    """A row that is no valid CSV has none."""
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        return []


def _table(file: LabelFile, heading: str, row: str) -> tuple[str, int, int, int] | None:
    """Return the separator, the columns of image and text, and how many there are."""
    separator = max(
        "\t,; ", key=lambda mark: (mark in heading and mark != " ", heading.count(mark))
    )
    names = [name.strip() for name in _cells(heading.rstrip(separator), separator)]
    cells = _cells(row, separator) or row.split(separator)
    images = [at for at, cell in enumerate(cells[: len(names)]) if is_image(cell)]
    named = [at for at, name in enumerate(names) if name and IMAGE_KEY.fullmatch(name)]
    if not (images := [at for at in images if at in named] or images or named):
        return None
    others = [at for at, name in enumerate(names) if name and at != images[0]]
    texts = [at for at in others if TEXT_KEY.fullmatch(names[at])]
    if not others or (separator == " " and not texts):
        return None
    if len(texts := texts or [at for at in others if not _NO_TEXT.fullmatch(names[at])]) != 1:
        choices = ", ".join(repr(names[at]) for at in (texts or others)[:8])
        raise InputError(
            f"Which column of {file.path} is the text: {choices}? Name that one alone `text`."
        )
    return separator, images[0], texts[0], len(names)


def _tabled(
    file: LabelFile, row: Row, separator: str, image: int, text: int, width: int
) -> Labelled:
    cells = _cells(row[1], separator)
    if separator == "\t" and (not cells or '""' not in row[1]) and not row[1].startswith('"'):
        cells = row[1].split("\t")  # there, a quote is mostly text
    if len(cells) <= max(image, text) or any(map(str.strip, cells[width:])):
        return file.fault(f"line {row[0]}", f"it does not have the heading's {width} columns")
    return labelled(file.find(cells[image]), cells[text])


def _refuse_further_columns(path: Path, rows: list[Row]) -> None:
    """Without a heading, `a.png,Route66,train` may be a text with a comma, or three columns."""
    matches = [match for _, line in rows if (match := _ENTRY.fullmatch(line)) and match[3]]
    counts = {len(_cells(match[4].rstrip(match[3]), match[3])) for match in matches}
    if len(counts) == 1 and min(counts) > 1 and not re.match(r'\[\s*{| +"', matches[0][4]):
        raise InputError(
            f"Has {path} more than two columns, or is {matches[0][4][:60]!r} one text? {_NAME_THEM}"
        )


def _listed(file: LabelFile, row: Row) -> list[Labelled]:
    """PaddleOCR, ICDAR, MJSynth, EasyOCR, TRDG and MMOCR: an image, a separator, the text."""
    place, line = f"line {row[0]}", row[1].strip()
    several = re.fullmatch(r'(\[\s*".*?"\s*\])\s+(.*)', line)
    if several and isinstance(names := parsed(several[1]), list):
        return [labelled(file.find(str(name)), several[2]) for name in names]
    if not (match := _ENTRY.fullmatch(line)):
        return [file.fault(place, "it names no image")]
    quote, name, separator, text = match.groups()
    if separator == "\t" and "\t" in text.strip():
        return [file.fault(place, "it has more than two columns")]
    text = _label_text(name, separator, text, bool(quote))
    if re.match(r'\s*\[\s*{.*"(?:points|transcription)"', text):
        boxes = parsed(text)
        return [_boxed(file, place, name, box) for box in (boxes if type(boxes) is list else [0])]
    return [labelled(file.find(name), text)]


def _label_text(name: str, separator: str | None, text: str, is_all_quoted: bool) -> str:
    if (own := MJSYNTH.fullmatch(Path(name).stem)) and text.strip() in (own[2], ""):
        return own[1]
    if not (separator and (quoted := re.fullmatch(r'( *)"(.*)"', text))):
        return text
    has_break = "\r" in text
    if separator == "\t" and not (is_all_quoted or has_break or '""' in quoted[2]):
        return text
    if quoted[1] or '\\"' in quoted[2]:  # ICDAR
        return re.sub(r'\\(["\\])', r"\1", quoted[2])
    # A spreadsheet quotes only where it must, and EasyOCR never: there quotes are text.
    needed = is_all_quoted or separator in quoted[2] or '""' in quoted[2] or has_break
    return quoted[2].replace('""', '"') if needed else text


def _boxed(file: LabelFile, place: str, name: str, box: Any) -> Labelled:
    """PaddleOCR's labels for detection. A polygon gives the box around it."""
    try:
        xs, ys = ([float(point[axis]) for point in box["points"]] for axis in (0, 1))
        if len(xs) != 4:
            xs, ys = [min(xs), max(xs), max(xs), min(xs)], [min(ys), min(ys), max(ys), max(ys)]
        corners = [value for point in zip(xs, ys, strict=True) for value in point]
        if all(map(math.isfinite, corners)):
            return labelled(file.find(name), box["transcription"], corners=corners)
    except (LookupError, TypeError, ValueError, OverflowError):
        pass
    return file.fault(place, "it is no list of boxes with `points` and a `transcription`")


def _iam(file: LabelFile, row: Row) -> Labelled:
    if not (match := _IAM.match(row[1])):
        return file.fault(f"line {row[0]}", "it is no row of IAM's")
    name, (form, writer, state, text) = f"{match[0]}.png", match.groups()
    image = file.find(name, *(f"{top}{writer}/{form}/{name}" for top in ("", f"{file.path.stem}/")))
    if state == "err":
        return Labelled(str(image), "", problem="it is marked `err`, as badly cut")
    return labelled(image, text.replace("|", " "))
