"""Finds, in the traces of one step of two runs, the operator from which their weights differ.

A value is foreign if its digest occurs nowhere in the other trace. That needs no alignment, so
it holds where the runs have other operators or lines. Following foreign values back from the
weights passes by what differs to no effect, such as a logged time.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from .recording import json_lines
from .result import Phase

# empty: memory that was never filled. outside: an argument that no operator made. random: a draw.
# kernel: equal arguments gave another result. other: the other run has no such call.
OriginKind = Literal["empty", "outside", "random", "kernel", "other"]
Entry = dict[str, Any]


@dataclass(frozen=True)
class Origin:
    kind: OriginKind
    operator: str
    module: str | None
    source: str | None
    phase: Phase | None
    index: int


def find_origin(other_trace: Path, trace: Path) -> Origin | None:
    known, calls = set(), set()
    lines = enumerate(json_lines(trace))
    forward = next((index for index, entry in lines if entry.get("phase") == "forward"), 0)
    for entry in json_lines(other_trace):
        known |= {digest for digest, _ in (*entry["reads"], *entry["writes"])}
        calls.add(_call(entry))
    by_storage: dict[int, Origin] = {}
    by_digest: dict[str, Origin] = {}
    latest = None
    for index, entry in enumerate(json_lines(trace)):
        if index < forward and not (entry["phase"] or entry["module"]):
            entry["phase"] = "data"  # such as labels that no loader gives
        foreign = [(digest, storage) for digest, storage in entry["reads"] if digest not in known]
        # Labels in another order are all known one by one, but not as the arguments of one call.
        is_shared = _call(entry) in calls
        odd = foreign or ([] if is_shared else entry["reads"])
        earlier = (by_digest.get(digest) or by_storage.get(storage) for digest, storage in odd)
        origin = min(filter(None, earlier), key=lambda found: found.index, default=None)
        if entry["operator"] is None:  # the weights, after the step
            return origin or latest
        for digest, storage in entry["writes"]:
            if entry["kind"] == "empty" or digest not in known:
                origin = origin or _origin(entry, index, bool(foreign), is_shared)
                if digest:
                    by_digest[digest] = latest = origin
            if storage is not None and origin:
                by_storage[storage] = origin
            elif storage in by_storage and by_storage[storage].kind == "empty" and entry["fills"]:
                del by_storage[storage]
    return latest


def _call(entry: Entry) -> int:
    return hash((entry["operator"], *(digest for digest, _ in entry["reads"])))


def _origin(entry: Entry, index: int, reads_foreign: bool, is_shared: bool) -> Origin:
    kind: Any = entry["kind"] if entry["kind"] == "empty" or not reads_foreign else "outside"
    kind = kind or ("kernel" if is_shared else "other")
    return Origin(kind, entry["operator"], entry["module"], entry["source"], entry["phase"], index)
