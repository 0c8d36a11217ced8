"""What the host tells the watcher, and where the watcher answers."""

from __future__ import annotations

from dataclasses import dataclass, field

VARIABLE = "SAMERUN_WATCH"  # the folder of all these files
ORDERS_FILE = "orders.json"
NOTES_FILE = "notes.jsonl"
STEPS, TRACES, KEPT = "steps", "traces", "kept"
ASIDE_PREFIX = ".samerun-kept-"  # of a folder that holds outputs which have been set aside


@dataclass(frozen=True)
class Orders:
    usage: str | None = None  # the folder for `record_usage`
    every: int = 1
    algorithm: str | None = None  # of the digests. None is the quickest that the script has.
    keep: bool = False  # copy a file before it is changed
    private: list[str] = field(default_factory=list)  # samerun's own folders

    # Of an extra run:
    mirror: str | None = None
    host_pid: int | None = None
    import_roots: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)  # of the first run, which it must not meet
    pins: list[str] = field(default_factory=list)
    traced_step: int | None = None
