"""Has a worker note the files that it uses, and take those of a stored run or of a commit."""

import json
import os
from pathlib import Path

from ..core.restored import prefer_restored
from ..core.usage import record_usage
from .overlay import use_overlay

USAGE_VARIABLE = "SAMERUN_WORKER_USAGE"
HANDOVER_VARIABLE = "SAMERUN_HANDOVER"


def watch_files() -> None:
    use_restored_modules()
    use_overlay()
    if folder := os.environ.get(USAGE_VARIABLE):
        record_usage(folder)


def use_restored_modules() -> None:
    path = os.environ.get(HANDOVER_VARIABLE)
    handover = json.loads(Path(path).read_text()) if path else {}
    prefer_restored(handover.get("modules", {}), handover.get("mirror") or "")
