"""The source of a run as it ran: gathered within limits, zipped, and unpacked safely."""

import zipfile
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from ..core.errors import SamerunError
from ..core.usage import CODE
from . import secrets
from .sources import MAX_BYTES, MAX_FILES, OVER_LIMIT, OWN, Tree
from .usage import SECRET

_MAX_LISTED = 200  # of the files left out for each reason

Files = Mapping[str, bytes]  # by "LABEL/relative/name"


@dataclass(frozen=True)
class LeftOut:
    """The first files that were left out for one reason, and how many there were."""

    reason: str
    count: int
    files: list[str]


@dataclass
class Snapshot:
    files: dict[str, bytes] = field(default_factory=dict)
    masked: list[str] = field(default_factory=list)  # files in which a secret was replaced
    omitted: dict[str, str] = field(default_factory=dict)  # the reason, by file


def take_snapshot(trees: Mapping[str, Tree]) -> Snapshot:
    snapshot, size = Snapshot(), 0
    entries = [
        (label, name, content)
        for label, tree in trees.items()
        for name, content in {**tree.listed, **tree.used}.items()
    ]
    # What the run used of every tree comes before the rest of any.
    entries.sort(key=lambda entry: entry[0] != OWN and entry[1] not in trees[entry[0]].used)
    for label, name, content in entries:
        key = f"{label}/{name}"
        if isinstance(content, str):
            snapshot.omitted[key] = content
        elif label != OWN and secrets.holds_private_key(content):
            snapshot.omitted[key] = SECRET
        elif not name.isprintable():  # a zip cannot hold every name that a disk can
            snapshot.omitted[key] = "an unprintable name"
        elif size + len(content) >= MAX_BYTES or len(snapshot.files) >= MAX_FILES:
            snapshot.omitted[key] = OVER_LIMIT
        else:
            safe = content if label == OWN else masked_file(name, content)
            snapshot.files[key], size = safe, size + len(safe)
            if safe != content:
                snapshot.masked.append(key)
    return snapshot


def masked_file(name: str, content: bytes) -> bytes:
    is_code = name.endswith(CODE) and not name.endswith(".sh")
    # With escapes for what is not UTF-8, any encoding survives.
    text = content.decode(errors="surrogateescape")
    return secrets.masked(text, is_code).encode(errors="surrogateescape")


def by_reason(reasons: Iterable[tuple[str, str]]) -> list[LeftOut]:
    """Group pairs of a file and its reason."""
    groups: dict[str, list[str]] = {}
    for name, reason in reasons:
        groups.setdefault(reason, []).append(name)
    return [LeftOut(reason, len(names), names[:_MAX_LISTED]) for reason, names in groups.items()]


def write_zip(files: Files, path: Path) -> None:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in files.items():
            archive.writestr(name, content)


def read_zip(path: Path) -> dict[str, bytes]:
    """Read a stored snapshot, which anybody with access to the store may have written."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            if len(members) > MAX_FILES or sum(m.file_size for m in members) > 2 * MAX_BYTES:
                raise SamerunError("The run's source.zip is larger than any that samerun writes.")
            return {inside(member.filename): archive.read(member) for member in members}
    except (zipfile.BadZipFile, zlib.error) as error:
        raise SamerunError(f"The run's source.zip is damaged ({error}).") from error


def unpack(files: Files, folder: Path) -> None:
    """Write plain files only, so that no link can lead out of the folder."""
    for name, content in files.items():
        path = folder / inside(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def inside(name: str) -> str:
    """Return a stored relative name, unless it would lead out of its folder."""
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise SamerunError(
            f"The run's snapshot names {name!r}, outside its folder. It was not used."
        )
    return name
