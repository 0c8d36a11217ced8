"""Checks, reads and safely writes files, and makes scratch folders."""

import codecs
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import InputError

Locate = Callable[[str], Path]  # finds a file that an option names


def readable(path: Path, what: str) -> Path:
    try:
        path.open("rb").close()
    except OSError as error:
        raise InputError(f"Cannot read {what} {path.absolute()}: {error.strerror}.") from error
    return path.absolute()


def nearest_existing(path: Path) -> Path:
    return next(place for place in (path, *path.absolute().parents) if os.path.exists(place))


def can_write_in(folder: Path) -> bool:
    """Say whether the folder can be written, or else made."""
    nearest = nearest_existing(folder)
    return nearest.is_dir() and os.access(nearest, os.W_OK)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a file to write. `path` is whole or as it was, whenever the process dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name[:60]}.{os.getpid()}.partial")
    try:
        yield partial
        with partial.open("rb") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:  # a full disk names no file
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


def scratch_prefix(pid: int | None = None) -> str:
    """A scratch folder names its process, so that `doctor` can find those of a killed one."""
    return f"samerun-{pid or os.getpid()}-"


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix=scratch_prefix()) as folder:
        yield Path(folder)


def text_lines(path: Path, max_bytes: int | None = None) -> Iterator[str]:
    """Yield the lines without their ends. The file is UTF-8, or UTF-16 with a BOM."""
    try:
        if max_bytes and path.stat().st_size > max_bytes:
            raise InputError(f"{path} is over {max_bytes // 2**20} MB, the limit for such a file.")
        with path.open("rb") as head:
            is_wide = head.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        with path.open(encoding="utf-16" if is_wide else "utf-8-sig") as file:
            for line in file:
                if "\0" in line:
                    raise UnicodeError
                yield line.removesuffix("\n").lstrip("\ufeff")  # files get joined by `cat`
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
