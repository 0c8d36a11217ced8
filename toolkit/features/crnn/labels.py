"""Finds labelled lines in a file or a folder, telling the formats of docs/crnn.md apart."""

import os
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

from ...core.errors import InputError
from ...core.files import text_lines
from .labelled import (
    ENDINGS,
    IMAGE_KEY,
    TEXT_KEY,
    LabelFile,
    Labelled,
    database,
    is_image,
    labelled,
)
from .listings import MJSYNTH, parsed, read_listing

MAX_JSON_BYTES = 256 * 2**20

_TABLES = (".json", ".jsonl", ".csv", ".tsv", ".txt")
_LABEL_FILES = (*(f"labels{end}" for end in _TABLES), "gt.txt", "metadata.jsonl", "metadata.csv")
_GT = ".gt.txt"
_BOXES = re.compile(r"(?:[\d.]+,){4}|\d+(?: [01]\.\d+){4}")  # ICDAR's and YOLO's
_TRDG = re.compile(r"(.+)_\d+")


def read_labels(path: Path, image_root: Path | None = None) -> Iterator[Labelled]:
    """Yield every entry, faulty ones too, without opening any image."""
    if path.is_dir():
        entries = _in_folder(path, image_root)
    elif path.suffix.lower() == ".mdb":
        entries = _lmdb(path.parent if path.name == "data.mdb" else path)
    elif path.name.lower().endswith((".zip", ".tar", ".gz", ".tgz")):
        raise InputError(f"{path} is an archive. Unpack it, and give its folder.")
    else:
        read = {".json": _json, ".jsonl": _json_lines}.get(path.suffix.lower(), read_listing)
        entries = read(LabelFile(path, image_root))
    first = list(islice(entries, 100))
    if all(entry.problem for entry in first):
        why = f" ({first[0].name}: {first[0].problem})" if first else ""
        raise InputError(
            f"{path} holds no labels in a known format{why}. The plainest is a text file "
            "with an image's path, a tab and its text on each line."
        )
    return chain(first, entries)


def all_labels(paths: Iterable[Path], image_root: Path | None) -> Iterator[Labelled]:
    return chain.from_iterable(read_labels(path, image_root) for path in paths)


def files_in(folder: Path) -> Iterator[Path]:
    """Yield all that are not hidden, at any depth, by name."""
    for place, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(place, name) for name in sorted(names) if not name.startswith("."))


def _in_folder(folder: Path, image_root: Path | None) -> Iterator[Labelled]:
    if (folder / "data.mdb").exists():
        return _lmdb(folder)
    present = {name.lower(): name for name in os.listdir(folder)}  # noqa: PTH208 - only names
    if lists := [present[name] for name in _LABEL_FILES if name in present]:
        readings = (read_labels(folder / name, image_root) for name in lists)
        if len(lists) == 1 or all(row.count(row[0]) == len(row) for row in zip_longest(*readings)):
            return read_labels(folder / lists[0], image_root)
    elif any(file.name.lower().endswith(_GT) for file in files_in(folder)):
        return _beside_images(folder, _GT)
    else:
        texts = [f for f in islice(files_in(folder), 10_000) if f.suffix.lower() == ".txt"]
        if 2 * sum(bool(_image_of(file, ".txt")) for file in texts) > len(texts):
            return _beside_images(folder, ".txt")
        lists = sorted(name for name in present.values() if name.lower().endswith(_TABLES))
    if lists:
        raise InputError(
            f"Which file in {folder} has the labels? Give one: {', '.join(lists[:5])}."
        )
    return _named_images(folder)


def _image_of(file: Path, ending: str) -> Path | None:
    stem, endings = str(file)[: -len(ending)], (*ENDINGS, "PNG", "JPG", "TIF")
    images = (Path(f"{stem}{kind}.{end}") for kind in ("", ".bin", ".nrm") for end in endings)
    return next(filter(os.path.exists, images), None)


def _beside_images(folder: Path, ending: str) -> Iterator[Labelled]:
    """tesstrain's and OCRopus's X.gt.txt, or X.txt, beside X.png, X.bin.png and the like."""
    for file in files_in(folder):
        if file.name.lower().endswith(ending):
            yield _beside_image(file, ending)
        elif is_image(file.name):
            stem = re.sub(r"\.(bin|nrm)$", "", file.stem)
            if not any(file.with_name(stem + end).exists() for end in (ending, ending.upper())):
                yield Labelled(str(file), "", problem=f"it has no {ending}")


def _beside_image(file: Path, ending: str) -> Labelled:
    try:
        lines = list(filter(str.strip, text_lines(file, 2**20)))
    except InputError as error:
        return Labelled(str(file), "", problem=str(error).removeprefix(f"{file} "))
    if not (image := _image_of(file, ending)):
        return Labelled(str(file), "", problem="it has no image")
    if ending != _GT and (lines[1:] or _BOXES.match("".join(lines))):
        return Labelled(str(file), "", problem="it holds boxes or several lines, not one text")
    return labelled(image, " ".join(lines))


def _named_images(folder: Path) -> Iterator[Labelled]:
    """TRDG's TEXT_ID.jpg, and MJSynth's N_TEXT_ID.jpg."""

    def entry(file: Path) -> Labelled:
        if match := MJSYNTH.fullmatch(file.stem) or _TRDG.fullmatch(file.stem):
            return labelled(file, match[1])
        return Labelled(str(file), "", problem="its name is not TEXT_ID")

    entries = (entry(file) for file in files_in(folder) if is_image(file.name))
    first = list(islice(entries, 10_000))
    texts = [entry.text for entry in first if entry.text]
    words = sorted({text for text in texts if len(text) > 1 and not text.isdigit()})
    if words and 2 * len(set(texts)) <= len(texts):
        raise InputError(
            f"{folder} has no labels: its images are numbered series, such as {words[0]}_N. "
            "If that is really their text, say so in a label file."
        )
    return chain(first, entries)


def _json(file: LabelFile) -> Iterator[Labelled]:
    """docTR's names with their texts, and MMOCR's `data_list`."""
    content = parsed("\n".join(text_lines(file.path, MAX_JSON_BYTES)))
    if isinstance(content, Exception):
        raise InputError(f"{file.path} is not valid JSON: {content}.")
    if isinstance(content, dict) and "data_list" not in content:
        return (labelled(file.find(name), text) for name, text in content.items())
    items = content["data_list"] if isinstance(content, dict) else content
    listed = enumerate(items if isinstance(items, list) else (), 1)
    return (_record(file, f"entry {number}", item) for number, item in listed)


def _json_lines(file: LabelFile) -> Iterator[Labelled]:
    lines = enumerate(text_lines(file.path), 1)
    return (_record(file, f"line {n}", parsed(line)) for n, line in lines if line.strip())


def _record(file: LabelFile, place: str, item: Any) -> Labelled:
    try:
        fields = item | (item["instances"][0] if "instances" in item else {})
        names = [value for key, value in fields.items() if IMAGE_KEY.fullmatch(key) and value]
        names.sort(key=lambda name: not is_image(str(name)))
        (key,) = ["text"] if "text" in fields else filter(TEXT_KEY.fullmatch, fields)
        return labelled(file.find(names[0]), fields[key])
    except (AttributeError, LookupError, TypeError, ValueError):
        return file.fault(place, "it is no image's name with one `text`")


def _lmdb(path: Path) -> Iterator[Labelled]:
    name = str(path.resolve())
    with database(name).begin() as transaction:
        count = transaction.get(b"num-samples", b"").strip()
        if not count.isdigit() or int(count) > database(name).stat()["entries"]:
            raise InputError(f"The LMDB {path} has no right `num-samples`.")
        for number in range(1, int(count) + 1):
            key, label = f"image-{number:09}", transaction.get(f"label-{number:09}".encode())
            try:
                yield labelled(name, label and label.decode(), key)
            except UnicodeError:
                yield Labelled(name, "", key, problem="its label is not UTF-8")
