"""The host's side of `core/usage.py`: reads what a run's processes used, and hashes the data."""

import hashlib
import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..core.usage import BEGAN, LOG, OVERFLOW, OVERFLOW_SLOTS, parse_log, stamp_of
from .secrets import is_secret_file

MAX_HASHED_BYTES = 4 * 1024**3  # some seconds of one core
PATIENCE_S = 10.0  # for the hashing that is left when a run ends
_POLL_S = 0.2
_CHUNK_BYTES = 1024 * 1024

SECRET = "likely a secret"
CHANGED = "changed while the run lasted"
WRITTEN = "written while the run lasted, so taken for its own output"
_PAST_LIMIT = "past the limit for hashing"


@dataclass
class UsedFile:
    """A file as it was at its first use. `gap` says why that is not all there is to know."""

    path: Path
    kind: str  # code, settings or data
    stamp: str
    content: bytes | None = None
    sha256: str | None = None
    gap: str | None = None


class Usage:
    """What the processes that were given `folder` have imported and opened.

    With a `mirror`, the run finds /a/b.py at MIRROR/a/b.py, and is recorded as using the first.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.ignored: list[Path] = []  # files and folders that are no inputs
        self.digested: list[Path] = []  # those whose data the caller has hashed itself
        self.mirror: Path | None = None
        self.scratch_prefix: str | None = None  # of the host's own temporary folders
        self._files: dict[str, UsedFile] = {}
        self._made: set[str] = set()
        self._modules: dict[tuple[str, str], None] = {}
        self._waiting: deque[UsedFile] = deque()
        self._offset, self._room, self._others_unlisted = 0, MAX_HASHED_BYTES, 0
        self._others_watched, self._deadline = False, math.inf
        self._lock, self._ended = threading.Lock(), threading.Event()
        self._thread: threading.Thread | None = None

    def start(self, on_source: Callable[[Path], object] = lambda _: None) -> None:
        """Hash in the background. `on_source` hears of code and settings soon after their use."""

        def work() -> None:
            told: set[Path] = set()
            while not self._ended.wait(_POLL_S):
                if self._catch_up():
                    for path in {f.path for f in self._inputs() if f.kind != "data"} - told:
                        told.add(path)
                        on_source(path)
                self._hash_waiting()

        self._thread = threading.Thread(target=work, name="samerun-usage", daemon=True)
        self._thread.start()

    def finish(self, patience_s: float = PATIENCE_S) -> list[UsedFile]:
        """Return the inputs, by the paths that the run saw, in the order of their first use."""
        self._deadline = time.monotonic() + patience_s
        self._ended.set()
        if self._thread:
            self._thread.join(patience_s + 1)  # a dead network disk can hold it for good
        self._catch_up()
        self._hash_waiting()
        return [file for file in self._inputs() if not self._is_digested(file)]

    def close(self) -> None:
        self._deadline = 0
        self._ended.set()

    def absorb(self, other: "Usage") -> None:
        """Add what a run under this one has used."""
        files = other.finish()
        with self._lock:
            self._files = {str(file.path): file for file in files} | self._files
            self._modules |= other._modules
        self._others_unlisted += other.unlisted()
        self._others_watched |= other.is_watched()

    def read_paths(self) -> set[Path]:
        """Return the real paths of the inputs that have been read so far."""
        self._catch_up()
        return {Path(os.path.realpath(f.path)) for f in self._inputs() if f.gap != WRITTEN}

    def made_paths(self) -> set[Path]:
        """Return the files and folders that Python code of the run has created or emptied."""
        self._catch_up()
        with self._lock:
            return set(map(Path, self._made))

    def modules(self) -> list[tuple[str, Path]]:
        """Return each top-level module with its file or folder."""
        with self._lock:
            found = [(n, Path(path)) for n, path in self._modules if not self._is_ignored(path)]
            # Generated code is made anew by a rerun.
            return [(n, p) for n, p in found if self._made.isdisjoint(map(str, (p, *p.parents)))]

    def unlisted(self) -> int:
        """Return about how many files were read after the log was full."""
        try:
            marked = (self.folder / OVERFLOW).read_bytes().count(1)
        except FileNotFoundError:
            marked = 0
        # Linear counting (Whang et al., 1990), which allows for paths that share a slot.
        free = max(1, OVERFLOW_SLOTS - marked) / OVERFLOW_SLOTS
        return round(-OVERFLOW_SLOTS * math.log(free)) + self._others_unlisted

    def is_watched(self) -> bool:
        """Say whether any process has recorded at all."""
        return self._others_watched or (self.folder / BEGAN).exists()

    def original(self, path: Path) -> Path:
        return Path(self._original(str(path)))

    def _original(self, path: str) -> str:
        if self.mirror and f"{path}/".startswith(f"{self.mirror}/"):
            return path.removeprefix(str(self.mirror)) or "/"
        return path

    def _is_ignored(self, path: str) -> bool:
        original = self._original(path)
        if self.scratch_prefix and original.startswith(self.scratch_prefix):
            return True
        return self._is_under(original, self.ignored)

    def _is_digested(self, file: UsedFile) -> bool:
        return file.kind != "code" and self._is_under(self._original(str(file.path)), self.digested)

    def _is_under(self, original: str, places: list[Path]) -> bool:
        # The mirror itself may be among them, which says nothing of what it mirrors.
        starts = (f"{self._original(str(place))}/" for place in places if place != self.mirror)
        return f"{original}/".startswith(tuple(starts))

    def _inputs(self) -> list[UsedFile]:
        with self._lock:
            return [file for path, file in self._files.items() if not self._is_ignored(path)]

    def _catch_up(self) -> bool:
        """Read the new records, and say whether there is code or settings among them."""
        with self._lock, suppress(FileNotFoundError), (self.folder / LOG).open("rb") as log:
            log.seek(self._offset)
            records, length = parse_log(log.read())
            self._offset += length
            for record in records:
                with suppress(ValueError):  # cut short by a full disk
                    self._take(*record)
            return any(kind in ("code", "settings") for kind, _, _ in records)
        return False

    def _take(self, kind: str, stamp: str, path: str) -> None:
        if kind == "module":
            self._modules[stamp, path] = None
        elif kind == "made":
            self._made.add(path)
        elif first := self._files.get(path):
            is_same = first.stamp == stamp or (first.content or b"") == self._copy(stamp)
            if not (is_same or first.gap):
                first.gap = CHANGED
        elif path not in self._made:
            _, modified_ns, changed_ns, _ = map(int, stamp.split("_"))
            is_new = min(modified_ns, changed_ns) > self._began_ns
            if is_new and not self._made.isdisjoint(map(str, Path(path).parents)):
                return
            file = self._files[path] = UsedFile(Path(path), kind, stamp)
            if kind != "data" and (content := self._copy(stamp)) is not None:
                file.content, file.sha256 = content, hashlib.sha256(content).hexdigest()
            elif is_new:  # as by torch.save, in C++
                file.gap = WRITTEN
            elif is_secret_file(file.path):  # a digest would let a short one be guessed
                file.gap = SECRET
            else:
                self._waiting.append(file)

    @cached_property
    def _began_ns(self) -> int:
        return (self.folder / BEGAN).stat().st_mtime_ns  # by the clock that files get

    def _copy(self, stamp: str) -> bytes | None:
        with suppress(OSError):
            return (self.folder / stamp).read_bytes()
        return None

    def _hash_waiting(self) -> None:
        with suppress(IndexError):
            while file := self._waiting.popleft():
                if self._is_ignored(str(file.path)) or self._is_digested(file):
                    continue
                try:
                    gap = self._hash(file)
                except OSError:
                    gap = "deleted or unreadable before it was hashed"
                file.gap = file.gap or gap

    def _hash(self, file: UsedFile) -> str | None:
        """Set the digest, or return why there is none."""
        if stamp_of(status := file.path.stat()) != file.stamp:
            return "changed before it was hashed"
        if status.st_size > self._room:
            return _PAST_LIMIT
        self._room -= status.st_size
        whole = hashlib.sha256()
        with file.path.open("rb", buffering=0) as stream:
            while chunk := stream.read(_CHUNK_BYTES):
                if time.monotonic() > self._deadline:
                    return _PAST_LIMIT
                whole.update(chunk)
        if stamp_of(file.path.stat()) != file.stamp:
            return "changed before it was hashed"
        file.sha256 = whole.hexdigest()
        return None
