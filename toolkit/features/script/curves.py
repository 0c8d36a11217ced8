"""Logs a script's losses and rates to MLflow while it trains."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ...core.errors import SamerunError
from ...core.records import Record
from ...tracking.runs import Run

DENSE_STEPS = 10_000  # all these are logged, then every 10th up to ten times as many, and so on
_INTERVAL_S = 2.0
_CHUNK_BYTES = 1 << 18  # some 500 steps, and so about one request
_PROGRESS_FILE = "logged.json"


class Curves:
    """It keeps on disk how far it has come, so that another process can go on."""

    def __init__(self, run: Run, steps_folder: Path) -> None:
        self._run, self._folder = run, steps_folder
        self._progress = steps_folder / _PROGRESS_FILE
        # By file: the offset, and the metrics' prefix (None for a later rank).
        self._files: dict[str, dict[str, Any]] = {}
        with suppress(OSError, ValueError):
            self._files = json.loads(self._progress.read_bytes())

    @contextmanager
    def following(self) -> Iterator[None]:
        ended = threading.Event()

        def follow() -> None:
            while not ended.wait(_INTERVAL_S):
                self.send()

        thread = threading.Thread(target=follow, name="samerun-curves", daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()
            self.send()

    def send(self) -> None:
        """What the store does not take now is left for the next time, or for `unsent`."""
        with suppress(SamerunError, OSError):
            for record in self._chunks():
                self._run.log(record)
            self._progress.write_text(json.dumps(self._files))

    def unsent(self) -> list[tuple[str, float, int]]:
        return [metric for record in self._chunks() for metric in record.metrics]

    def _chunks(self) -> Iterator[Record]:
        for path in sorted(self._folder.glob("*.jsonl")):
            with path.open("rb") as file:
                while True:
                    state = dict(self._files.get(path.name, {"offset": 0, "prefix": None}))
                    file.seek(state["offset"])
                    lines = [line for line in file.readlines(_CHUNK_BYTES) if line.endswith(b"\n")]
                    if not lines:
                        break
                    if (record := self._record(lines, state)).metrics:
                        yield record
                    state["offset"] += sum(map(len, lines))
                    self._files[path.name] = state

    def _record(self, lines: list[bytes], state: dict[str, Any]) -> Record:
        record = Record()
        for row in map(json.loads, lines):
            if row.get("rank") == 0:
                earlier = sum(bool(known["prefix"]) for known in self._files.values())
                state["prefix"] = f"train_{earlier + 1}" if earlier else "train"
            elif state["prefix"] and "rates" in row and _is_logged(row["step"]):
                suffix = f"_{row['optimizer'] + 1}" if row["optimizer"] else ""
                record.add(f"{state['prefix']}/loss{suffix}", row["loss"], row["step"])
                record.add(f"{state['prefix']}/lr{suffix}", row["rates"][0], row["step"])
        return record


def _is_logged(step: int) -> bool:
    """Neighbours are kept in pairs, so that two optimizers which take turns both show."""
    return step < DENSE_STEPS or step % (2 * 10 ** len(str(step // DENSE_STEPS))) < 2
