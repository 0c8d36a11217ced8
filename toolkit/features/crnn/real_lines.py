"""Checks a user's labelled lines, and keeps the usable ones in an index on disk."""

import hashlib
import json
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import Any

from PIL import Image

from .alphabet import named
from .labelled import Labelled
from .samerun_crnn.images import BadImage
from .samerun_crnn.lines import Design, Line, frames_needed

MAX_LISTED = 10_000
_HELD_OUT_ONE_IN = 10


@dataclass(frozen=True)
class Skipped:
    image: str
    reason: str  # bad label, unreadable image, unknown characters, or too long to align
    detail: str


@dataclass
class Audit:
    """What was left out, and a digest of all that was not."""

    counts: Counter[str] = field(default_factory=Counter)
    skipped: list[Skipped] = field(default_factory=list)
    digest: "hashlib._Hash" = field(default_factory=hashlib.sha256)

    def skip(self, entry: Labelled, reason: str, detail: str) -> None:
        self.counts[reason] += 1
        if len(self.skipped) < MAX_LISTED:
            self.skipped.append(Skipped(entry.name, reason, detail))

    def usable(
        self, entries: Iterable[Labelled], design: Design, to_learn: bool
    ) -> Iterator[Labelled]:
        return (entry for entry, _ in self.prepared(entries, design, to_learn))

    def prepared(
        self, entries: Iterable[Labelled], design: Design, to_learn: bool
    ) -> Iterator[tuple[Labelled, Line]]:
        """A line that cannot be learnt can still be scored, and counts against the network."""
        known = set(design.alphabet)
        for entry in entries:
            if entry.problem:
                self.skip(entry, "bad label", entry.problem)
                continue
            try:
                data = entry.read()
                line = design.prepare(design.decode(data))
            except BadImage as error:
                self.skip(entry, "unreadable image", str(error))
                continue
            frames = design.frames(design.padded_px(len(line)))
            if to_learn and (unknown := set(design.reordered(entry.text)[0]) - known):
                self.skip(entry, "unknown characters", named(unknown))
            elif to_learn and (needed := frames_needed(entry.text)) > frames:
                self.skip(entry, "too long to align", f"it needs {needed} frames, and has {frames}")
            else:
                self.digest.update(hashlib.sha256(data).digest() + ascii(entry.text).encode())
                yield entry, line

    def fields(self) -> dict[str, Any]:
        """Return its part of a result."""
        is_used = self.digest.digest() != hashlib.sha256().digest()
        return {
            "skipped": tuple(self.skipped),
            "skipped_counts": dict(self.counts),
            "data_sha256": self.digest.hexdigest() if is_used else None,
        }

    def in_full(self) -> str:
        last = self.skipped[-1]
        remedy = " Say where they are with --image-root." * last.detail.startswith("no such file")
        return f"{skipped_text(self.counts)}. For example {last.image}: {last.detail}.{remedy}"


def skipped_text(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} for {reason}" for reason, count in counts.items())


def is_held_out(entry: Labelled) -> bool:
    """Choose by the text, so that the choice outlasts added lines and no text is in both parts."""
    return zlib.crc32(ascii(entry.text).encode()) % _HELD_OUT_ONE_IN == 0


@dataclass(frozen=True)
class LineIndex:
    """A list of labelled lines that takes no memory: JSON lines, and where each one starts."""

    path: Path

    @property
    def _starts(self) -> Path:
        return Path(f"{self.path}.starts")

    def write(self, entries: Iterable[Labelled]) -> "LineIndex":
        with self.path.open("wb") as rows, self._starts.open("wb") as starts:
            for entry in entries:
                starts.write(rows.tell().to_bytes(8))
                rows.write(json.dumps(astuple(entry)).encode() + b"\n")
        return self

    def __len__(self) -> int:
        return self._starts.stat().st_size // 8

    def __iter__(self) -> Iterator[Labelled]:
        with self.path.open("rb") as rows:
            yield from (Labelled(*json.loads(row)) for row in rows)

    def sample(self, index: int, design: Design) -> tuple[Image.Image, str]:
        with self.path.open("rb") as rows, self._starts.open("rb") as starts:
            starts.seek(8 * index)
            rows.seek(int.from_bytes(starts.read(8)))
            entry = Labelled(*json.loads(rows.readline()))
        try:
            return design.decode(entry.read()), entry.text
        except BadImage as error:
            raise BadImage(f"{entry.name} has changed since it was checked: {error}") from error
