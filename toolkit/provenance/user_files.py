"""The files that a run's options name, and their digests."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

FileKind = Literal["source", "input", "interpreter"]

_SOURCE = (".py", ".sh", ".bash", ".yaml", ".yml")


@dataclass(frozen=True)
class UserFile:
    """Source is in the snapshot. Of an input, only the digest is kept."""

    kind: FileKind
    path: str
    sha256: str | None = None
    snapshot: str | None = None  # its name there


def kind_of(path: Path) -> FileKind:
    is_python = path.is_file() and path.name.startswith("python") and os.access(path, os.X_OK)
    if path.suffix.lower() in _SOURCE and path.is_file():
        return "source"
    if is_python or (path / "bin" / "python").exists():
        return "interpreter"
    return "source" if _is_script(path) else "input"


def _is_script(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4).startswith((b"#!/", b"#! /"))


def digest(path: Path) -> str:
    """Return the SHA-256 of a file, or for a folder that of its files' digests and names."""
    if not path.is_dir():
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    whole = hashlib.sha256()
    for member in sorted(member for member in path.rglob("*") if member.is_file()):
        whole.update(os.fsencode(f"{digest(member)}  {member.relative_to(path).as_posix()}\n"))
    return whole.hexdigest()
