"""What `reproduce` tells the process that does the rerun, in a JSON file.

That process may be another release's code, so keys are only ever added.
"""

import json
import os
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path

from ..worker.watching import HANDOVER_VARIABLE

VARIABLE = HANDOVER_VARIABLE


@dataclass(frozen=True)
class Handover:
    folder: str  # the one in which `reproduce` was typed
    files: dict[str, str]  # where each name that an option gives is found now
    trees: dict[str, str] = field(default_factory=dict)  # the user's restored source, by label
    mirror: str | None = None  # under which each of the user's files lies at its original path
    modules: dict[str, list[str]] = field(default_factory=dict)  # the run's `source.modules`
    options: list[str] = field(default_factory=list)  # those that existed when the run was made

    def write(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self)))


def received() -> Handover | None:
    """Return the handover, if this process is a rerun."""
    if not (path := os.environ.get(VARIABLE)):
        return None
    content = json.loads(Path(path).read_text())
    return Handover(**{f.name: content[f.name] for f in fields(Handover) if f.name in content})
