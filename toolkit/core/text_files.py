"""Reads a user's text file line by line, however it was saved."""

import codecs
from collections.abc import Iterator
from pathlib import Path

from .errors import InputError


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
