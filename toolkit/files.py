"""Checks a file before the work that needs it, and writes one safely."""

import os
from pathlib import Path

from toolkit.errors import InputError


def write_atomically(path: Path, content: bytes) -> None:
    """The file is whole or as it was, whenever the process dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def readable(path: Path, what: str) -> Path:
    try:
        path.open("rb").close()
    except OSError as error:
        raise InputError(f"Cannot read {what} {path.absolute()}: {error.strerror}.") from error
    return path.absolute()
