"""Writes `result.json`."""

import json
import math
from dataclasses import fields, is_dataclass
from pathlib import Path

SCHEMA_VERSION = 1
RESULT_FILE = "result.json"


def plain(value: object) -> object:
    """Return the value as JSON data. Strict JSON has no NaN or infinity, so they become null.

    A field that is left out of its dataclass's repr, such as a user's arrays, is left out here.
    """
    if is_dataclass(value):
        return {f.name: plain(getattr(value, f.name)) for f in fields(value) if f.repr}
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value


def result_json(*parts: object) -> str:
    """Merge dataclasses into one versioned document."""
    document: dict[str, object] = {"schema_version": SCHEMA_VERSION}
    for part in map(plain, parts):
        assert isinstance(part, dict)
        document |= part
    return as_json_text(document)


def as_json_text(value: object) -> str:
    return json.dumps(plain(value), indent=1, allow_nan=False) + "\n"
