"""The host's side of the watcher: the folder that they share for one run of a command."""

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from .recording import Facts, Recording, json_lines, relative
from .watcher import orders as names
from .watcher.orders import Orders

_SITE = Path(names.__file__).with_name("site")


class Watch:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.steps, self.traces, self.kept = (
            self.folder / name for name in (names.STEPS, names.TRACES, names.KEPT)
        )

    def order(self, orders: Orders, environment: Mapping[str, str]) -> dict[str, str]:
        """Return the environment in which a command gets watched."""
        for folder in (self.steps, self.traces, self.kept):
            folder.mkdir(parents=True)
        (self.folder / names.ORDERS_FILE).write_text(json.dumps(asdict(orders)))
        path = os.pathsep.join(filter(None, [str(_SITE), environment.get("PYTHONPATH")]))
        return {**environment, "PYTHONPATH": path, names.VARIABLE: str(self.folder)}

    def notes(self, kind: str) -> Iterator[dict[str, Any]]:
        if (path := self.folder / names.NOTES_FILE).exists():
            yield from (note for note in json_lines(path) if note["kind"] == kind)

    def python(self) -> dict[str, Any] | None:
        """Describe the interpreter that imported PyTorch, or else the first."""
        trained = {note["executable"] for note in self.notes("torch")}
        return max(self.notes("python"), key=lambda n: n["executable"] in trained, default=None)

    def recording(self, facts: Facts, mirror: str = "") -> Recording:
        """Add to the facts what the watcher has noted."""

        def local(path: str) -> str:
            return relative(path.removeprefix(mirror), facts.folder)

        listings = {
            local(n["path"]): {
                "names": n["names"],
                "order": n["order"],
                "source": local(n["source"]),
            }
            for n in self.notes("listed")
        }
        python = self.python()
        noted = replace(
            facts,
            outputs={local(path): output for path, output in facts.outputs.items()},
            listings=listings,
            imported=sorted({name for note in self.notes("imported") for name in note["names"]}),
            import_path=python["path"] if python else [],
            compiled=any(self.notes("compiled")),
            watched=python is not None,
            faults=sorted({note["text"] for note in self.notes("fault")}),
        )
        return Recording(noted, self.steps)
