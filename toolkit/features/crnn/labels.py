"""Finds labelled lines in a file or a folder, telling the formats of docs/crnn-data.md apart."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

import lmdb

from ...core.errors import InputError
from ...core.files import text_lines
from .alphabet import normalised
from .samerun_crnn.lines import BadImage

MAX_JSON_BYTES = 256 * 2**20
MAX_IMAGE_BYTES = 64 * 2**20

_ENDINGS = ("png", "jpg", "jpeg", "tif", "tiff", "bmp", "webp", "gif", "pbm", "pgm", "ppm")
_LABEL_FILES = ("labels.json", "labels.jsonl", "labels.csv", "labels.tsv", "labels.txt", "gt.txt")
_IMAGE_FOLDERS = ("", "images", "imgs", "..")
_MAX_CELL_LINES = 20
_GT = ".gt.txt"
_ENTRY = re.compile(rf'(?i)("?)(.{{1,1000}}?\.(?:{"|".join(_ENDINGS)}))\1(?: *([\t,;])| +|$)(.*)')
_HEADING = re.compile(
    r'(?i)sep=.|\W*(?:file_?\s?name|image|path)\W+(?:words|text|label)"?([\t,;].*)?'
)
_MJSYNTH = re.compile(r"\d+_(.+)_(\d+)")
_TRDG = re.compile(r"(.+)_\d+")


@dataclass(frozen=True)
class Labelled:
    """`image` is a file, or with a `key` an LMDB. With a `problem` it says where that is."""

    image: str
    text: str
    key: str | None = None
    problem: str | None = None

    @property
    def name(self) -> str:
        return f"{self.image}:{self.key}" if self.key else self.image

    def read(self) -> bytes:
        if self.key:
            with _database(self.image).begin() as transaction:
                if (data := transaction.get(self.key.encode())) is None:
                    raise BadImage("the database lacks it")
                return bytes(data)
        try:
            if (path := Path(self.image)).stat().st_size > MAX_IMAGE_BYTES or not path.is_file():
                raise BadImage(f"it is no file of up to {MAX_IMAGE_BYTES // 2**20} MB")
            return path.read_bytes()
        except OSError as error:
            raise BadImage(str(error.strerror).lower()) from error


def read_labels(path: Path) -> Iterator[Labelled]:
    """Yield every entry, faulty ones too, without opening any image."""
    if path.is_dir():
        entries = _in_folder(path)
    elif path.suffix.lower() == ".mdb":
        entries = _lmdb(path.parent if path.name == "data.mdb" else path)
    elif path.name.lower().endswith((".zip", ".tar", ".gz", ".tgz")):
        raise InputError(f"{path} is an archive. Unpack it, and give its folder.")
    else:
        entries = {".json": _json, ".jsonl": _json_lines}.get(path.suffix.lower(), _listing)(path)
    first = list(islice(entries, 100))
    if all(entry.problem for entry in first):
        why = f" ({first[0].name}: {first[0].problem})" if first else ""
        raise InputError(
            f"{path} holds no labelled lines in a known format{why}. The plainest is a text file "
            "with an image's path, a tab and its text on each line."
        )
    return chain(first, entries)


def _entry(image: Path | str, text: Any, key: str | None = None) -> Labelled:
    if not isinstance(text, str):
        return Labelled(str(image), "", key, "its label is no text")
    clean = normalised(text)
    return Labelled(str(image), clean, key, None if clean else "its label is empty")


def _located(label_file: Path, name: str) -> Path:
    folders = (label_file.parent / folder for folder in (*_IMAGE_FOLDERS, label_file.stem))
    places = [folder / name.strip().replace("\\", "/").replace("\0", "") for folder in folders]
    return next(filter(os.path.exists, places), places[0])


def _in_folder(folder: Path) -> Iterator[Labelled]:
    if (folder / "data.mdb").exists():
        return _lmdb(folder)
    present = {name.lower(): name for name in os.listdir(folder)}  # noqa: PTH208 - only names
    if found := next((present[name] for name in _LABEL_FILES if name in present), None):
        return read_labels(folder / found)
    if any(file.name.lower().endswith(_GT) for file in _files(folder)):
        return _beside_images(folder)
    if lists := sorted(
        n
        for n in present.values()
        if n.lower().endswith((".txt", ".csv", ".json", ".jsonl", ".tsv"))
    ):
        raise InputError(
            f"Which file in {folder} has the labels? Give one: {', '.join(lists[:5])}."
        )
    return _named_images(folder)


def _files(folder: Path) -> Iterator[Path]:
    for place, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(place, name) for name in sorted(names) if not name.startswith("."))


def _is_image(file: Path) -> bool:
    return file.suffix[1:].lower() in _ENDINGS


def _beside_images(folder: Path) -> Iterator[Labelled]:
    """tesstrain and OCRopus: X.gt.txt beside X.png, X.bin.png and the like."""
    endings = [
        f"{kind}.{e}" for kind in ("", ".bin", ".nrm") for e in (*_ENDINGS, "PNG", "JPG", "TIF")
    ]
    for file in _files(folder):
        if file.name.lower().endswith(_GT):
            images = (Path(f"{str(file)[: -len(_GT)]}{ending}") for ending in endings)
            try:
                text = " ".join(text_lines(file, 2**20))
            except InputError as error:
                yield Labelled(str(file), "", problem=str(error).removeprefix(f"{file} "))
                continue
            image = next(filter(Path.exists, images), None)
            yield (
                _entry(image, text)
                if image
                else Labelled(str(file), text, problem="it has no image")
            )
        elif _is_image(file):
            stem = re.sub(r"\.(bin|nrm)$", "", file.stem)
            if not any(file.with_name(stem + end).exists() for end in (_GT, _GT.upper())):
                yield Labelled(str(file), "", problem=f"it has no {_GT}")


def _named_images(folder: Path) -> Iterator[Labelled]:
    """TRDG's TEXT_ID.jpg, and MJSynth's N_TEXT_ID.jpg."""

    def entry(file: Path) -> Labelled:
        if match := _MJSYNTH.fullmatch(file.stem) or _TRDG.fullmatch(file.stem):
            return _entry(file, match[1])
        return Labelled(str(file), "", problem="its name is not TEXT_ID")

    entries = map(entry, filter(_is_image, _files(folder)))
    first = list(islice(entries, 10_000))
    if len(first) > 2 and len({entry.text for entry in first}) == 1 and first[0].text:
        raise InputError(
            f"{folder} has no label file, and all its images are named {first[0].text}_N."
        )
    return chain(first, entries)


def _listing(path: Path) -> Iterator[Labelled]:
    """PaddleOCR, ICDAR, MJSynth, EasyOCR, TRDG and MMOCR: an image, a separator, the text."""
    padding = ""  # a spreadsheet's empty columns
    for number, whole in _rows(path):
        if heading := _HEADING.fullmatch(whole[:100]):
            if (padding := heading[1] or "").strip(",;"):
                raise InputError(f"{path} has more than two columns. Keep the image and the text.")
            continue
        if not (line := whole.removesuffix(padding)).strip(",; "):
            continue
        if several := re.fullmatch(r'(\[\s*".*?"\s*\])\s+(.*)', line):
            names = _parsed(several[1])
            if isinstance(names, list):
                yield from (_entry(_located(path, str(name)), several[2]) for name in names)
                continue
        if not (match := _ENTRY.fullmatch(line)):
            yield Labelled(f"{path}, line {number}", "", problem="it names no image")
            continue
        quote, name, separator, text = match.groups()
        if separator == "\t" and "\t" in text.strip():
            yield Labelled(f"{path}, line {number}", "", problem="it has more than two columns")
            continue
        yield _entry(_located(path, name), _label_text(name, separator, text, bool(quote)))


def _rows(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the numbered lines. Those of one quoted cell come as one, joined by CR."""
    held: list[tuple[int, str]] = []
    for number, line in enumerate(map(str.strip, text_lines(path)), 1):
        if held and (_ENTRY.fullmatch(line) or len(held) > _MAX_CELL_LINES):
            yield from held  # so the quote was text
            held = []
        is_odd = line.count('"') % 2
        if held and is_odd:
            yield held[0][0], "\r".join([*(text for _, text in held), line])
            held = []
        elif held or (is_odd and re.search(r'[\t,;]"', line)):
            held.append((number, line))
        else:
            yield number, line
    yield from held


def _label_text(name: str, separator: str | None, text: str, is_all_quoted: bool) -> str:
    if (own := _MJSYNTH.fullmatch(Path(name).stem)) and text.strip() in (own[2], ""):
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


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        return error


def _json(path: Path) -> Iterator[Labelled]:
    """docTR's names with their texts, and MMOCR's `data_list`."""
    content = _parsed("\n".join(text_lines(path, MAX_JSON_BYTES)))
    if isinstance(content, Exception):
        raise InputError(f"{path} is not valid JSON: {content}.")
    if isinstance(content, dict) and "data_list" not in content:
        return (_entry(_located(path, name), text) for name, text in content.items())
    items = content["data_list"] if isinstance(content, dict) else content
    listed = enumerate(items if isinstance(items, list) else (), 1)
    return (_record(path, f"entry {number}", item) for number, item in listed)


def _json_lines(path: Path) -> Iterator[Labelled]:
    lines = enumerate(text_lines(path), 1)
    return (_record(path, f"line {n}", _parsed(line)) for n, line in lines if line.strip())


def _record(path: Path, place: str, item: Any) -> Labelled:
    try:
        name = item.get("img_path") or item["filename"]
        text = item["instances"][0]["text"] if "instances" in item else item["text"]
        return _entry(_located(path, name), text)
    except (AttributeError, LookupError, TypeError):
        return Labelled(f"{path}, {place}", "", problem="it is no image's name with a text")


@cache
def _database(path: str) -> Any:
    try:
        return lmdb.open(
            path, subdir=Path(path).is_dir(), readonly=True, lock=False, readahead=False
        )
    except lmdb.Error as error:
        raise InputError(f"{path} is no LMDB that can be read ({error}).") from error


def _lmdb(path: Path) -> Iterator[Labelled]:
    name = str(path.resolve())
    with _database(name).begin() as transaction:
        count = transaction.get(b"num-samples", b"").strip()
        if not count.isdigit() or int(count) > _database(name).stat()["entries"]:
            raise InputError(f"The LMDB {path} has no right `num-samples`.")
        for number in range(1, int(count) + 1):
            key, label = f"image-{number:09}", transaction.get(f"label-{number:09}".encode())
            try:
                yield _entry(name, label and label.decode(), key)
            except UnicodeError:
                yield Labelled(name, "", key, "its label is not UTF-8")
