"""The source of a run as it ran: gathered within limits, zipped, and unpacked safely."""

import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from ..core.errors import SamerunError
from . import secrets
from .sources import MAX_FILE_BYTES, OWN, Tree

MAX_BYTES = 4 * 1024 * 1024  # which takes half a second to check and compress
MAX_FILES = 2000
_MAX_LISTED = 200  # of the files left out for each reason
_MAX_SETTINGS_BYTES = 64 * 1024  # a larger table or text is data

_CODE = (".py", ".pyi", ".pyx", ".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".sh")
_SETTINGS = (".cfg", ".ini", ".json", ".toml", ".yaml", ".yml")
_OWN_DATA = (".html", ".js", ".txt", ".typed")
# What `--json > FILE` leaves in the user's folder. The file is empty while its run lasts.
_RESULT = re.compile(rb'\Z|\{\s*"schema_version": \d+,\s*"recipe"')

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
    left_out: list[LeftOut] = field(default_factory=list)


def take_snapshot(trees: Sequence[Tree]) -> Snapshot:
    snapshot, size = Snapshot(), 0
    omitted = [
        ("ignored by git", f"{tree.label}/{name}") for tree in trees for name in tree.ignored
    ]
    entries = [(tree, name) for tree in trees for name in tree.names]
    # What the run needs of every tree comes before the rest of any.
    entries.sort(key=lambda entry: entry[0].label != OWN and entry[1] not in entry[0].needed)
    for tree, name in entries:
        key, room = f"{tree.label}/{name}", MAX_BYTES - size
        content = _content(tree, name, room if len(snapshot.files) < MAX_FILES else 0)
        if isinstance(content, str):
            omitted.append((content, key))
            continue
        # Latin-1 maps bytes to characters one to one, so any encoding survives.
        safe = secrets.masked(content.decode("latin-1"), name.endswith(_CODE)).encode("latin-1")
        snapshot.files[key], size = safe, size + len(safe)
        if safe != content:
            snapshot.masked.append(key)
    for reason, count in Counter(reason for reason, _ in omitted).items():
        files = [key for why, key in omitted if why == reason][:_MAX_LISTED]
        snapshot.left_out.append(LeftOut(reason, count, files))
    return snapshot


def _content(tree: Tree, name: str, room: int) -> bytes | str:
    """Return the file's bytes, or the reason to leave it out."""
    path, needed = tree.folder / name, name in tree.needed
    if secrets.is_secret_file(path) and not needed:
        return "likely a secret"
    is_code = name.endswith(_CODE) or (tree.label == OWN and name.endswith(_OWN_DATA))
    if not (needed or is_code or name.endswith(_SETTINGS)):
        return "not source"
    try:
        if not path.is_file() or (path.is_symlink() and not needed):
            return "a link, or deleted"
        size = path.stat().st_size
        if size > (MAX_FILE_BYTES if needed or is_code else _MAX_SETTINGS_BYTES):
            return "too large a file"
        if size >= room:
            return "over the snapshot's limit"
        content = path.read_bytes()
    except OSError:
        return "unreadable"
    if name.endswith(".json") and not needed and _RESULT.match(content):
        return "not source"
    if not name.isprintable():  # a zip cannot hold every name that a disk can
        return "an unprintable name"
    return "likely a secret" if secrets.holds_private_key(content) else content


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
