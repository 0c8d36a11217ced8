"""What is known of one run of a script: its facts, and a file of steps for each process."""

import gzip
import json
import os
import shutil
import zlib
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from ...core.errors import InputError, SamerunError
from ...core.files import replacing, write_atomically
from ...core.result_file import as_json_text
from ...tracking.stored import read_document

FOLDER = "recording"  # among a run's artifacts
_FACTS_FILE = "recording.json"
_VERSION = 1
_MAX_LINE_BYTES = 1 << 20

Row = dict[str, Any]


@dataclass(frozen=True)
class Output:
    """A file or folder that the script made, changed or deleted."""

    existed: bool
    seen: bool  # by the watcher. If not, it may have been another program's work.
    is_folder: bool = False
    sha256: str | None = None


@dataclass(frozen=True)
class Facts:
    """The keys of recording.json. A path under `folder` is relative to it."""

    command: list[str]
    program: str
    folder: str
    variables: dict[str, str | None] = field(default_factory=dict)  # None where it was not set
    started: float = 0  # seconds since 1970
    seconds: float = 0
    returncode: int | None = None  # None if it was not seen to end
    outputs: dict[str, Output] = field(default_factory=dict)
    listings: dict[str, dict[str, Any]] = field(default_factory=dict)
    imported: list[str] = field(default_factory=list)
    import_path: list[str] = field(default_factory=list)
    compiled: bool = False
    watched: bool = False
    faults: list[str] = field(default_factory=list)
    recording_version: int = _VERSION


def relative(path: str, folder: str) -> str:
    return path.removeprefix(f"{folder}/")


def json_lines(path: Path) -> Iterator[dict[str, Any]]:
    """Yield the whole lines. The last may be cut, if its process is writing or was killed."""
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            while (line := file.readline(_MAX_LINE_BYTES)).endswith(b"\n"):
                yield json.loads(line)
            if len(line) == _MAX_LINE_BYTES:
                raise ValueError("a line of over 1 MB")
    except (ValueError, EOFError, gzip.BadGzipFile, zlib.error, RecursionError) as error:
        raise SamerunError(f"The run's {path.name} is damaged ({error}).") from error


class RecordedProcess:
    """One that took optimizer steps. Its file has a heading, and then a row for each step."""

    def __init__(self, path: Path) -> None:
        self.path = path
        heading = next(json_lines(path))
        self.rank: int = heading["rank"]
        self.algorithm: str = heading["algorithm"]

    def rows(self) -> Iterator[Row]:
        lines = json_lines(self.path)
        next(lines)
        held = None
        for row in lines:
            if held and "final" in row:  # digests of the last step, which `--every` had skipped
                held |= row["final"]
                continue
            if held:
                yield held
            held = row
        if held:
            yield held

    @cached_property
    def first(self) -> Row:
        return next(self.rows())

    @cached_property
    def last(self) -> Row:
        return deque(self.rows(), maxlen=1)[0]

    @property
    def steps(self) -> int:
        return int(self.last["step"]) + 1


Place = tuple[int, int]  # of a process: how many of its rank came before it, and that rank


@dataclass(frozen=True)
class Recording:
    facts: Facts
    steps_folder: Path

    @cached_property
    def processes(self) -> dict[Place, RecordedProcess]:
        files = sorted(self.steps_folder.glob("*.jsonl*"))  # named by the time of their first step
        found = [RecordedProcess(path) for path in files if sum(1 for _ in _two_lines(path)) == 2]
        if len({process.rank for process in found}) < len(found) and _overlap(found):
            # Which of two at once is the quicker is chance, so go by what they began with.
            found.sort(key=lambda p: [str(p.first.get(key)) for key in ("before", "weights")])
        earlier: Counter[int] = Counter()
        placed = {}
        for process in found:
            placed[earlier[process.rank], process.rank] = process
            earlier[process.rank] += 1
        return dict(sorted(placed.items()))

    @property
    def leaders(self) -> list[RecordedProcess]:
        """The first rank of each training that the command ran."""
        return list({turn: p for (turn, _), p in reversed(self.processes.items())}.values())[::-1]

    @property
    def steps(self) -> int:
        return sum(process.steps for process in self.leaders)

    def store(self, folder: Path) -> None:
        for process in self.processes.values():
            with (
                replacing(folder / f"{process.path.name}.gz") as partial,
                process.path.open("rb") as rows,
                gzip.open(partial, "wb", compresslevel=3) as packed,
            ):
                shutil.copyfileobj(rows, packed)
        write_atomically(folder / _FACTS_FILE, as_json_text(self.facts).encode())

    @classmethod
    def stored(cls, folder: Path, run_id: str) -> Self:
        if not os.path.exists(folder / _FACTS_FILE):
            raise InputError(f"Run {run_id} has no recording: its script never started.")
        content = read_document(folder / _FACTS_FILE, "recording_version", _VERSION)
        try:
            outputs = {name: Output(**output) for name, output in content["outputs"].items()}
            return cls(Facts(**{**content, "outputs": outputs}), folder)
        except (KeyError, TypeError, AttributeError) as error:
            raise SamerunError(f"The run's {_FACTS_FILE} is damaged ({error!r}).") from error


def _two_lines(path: Path) -> Iterator[object]:
    return zip(range(2), json_lines(path), strict=False)


def _overlap(processes: list[RecordedProcess]) -> bool:
    ended: dict[int, float] = {}
    for process in processes:
        if process.first["time"] < ended.get(process.rank, 0):
            return True
        ended[process.rank] = process.last["time"]
    return False
