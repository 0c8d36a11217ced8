"""Says in words what a run used and its provenance.json does not hold."""

import re
from collections.abc import Mapping
from typing import Any

from .inputs import NOT_STORED
from .usage import WRITTEN

_MAX_NAMED = 3
_UNWATCHED = "which files were imported and opened"
# Libraries that open files without Python's knowledge.
_READERS = re.compile(
    rb"(?m)^[ \t]*(?:from|import[\w ,.]*?) (av|cv2|datasets|decord|h5py|lmdb|netCDF4|polars|pyarrow"
    rb"|safetensors|sentencepiece|soundfile|tokenizers|torchaudio|torchvision\.io|transformers)\b"
)


def warnings(provenance: Mapping[str, Any]) -> list[str]:
    """Return what may keep a rerun from being like this run."""
    groups = [group for group in provenance["unrecorded"] if group["reason"] != WRITTEN]
    lines = [f"Not fully recorded: {_described(group, provenance)}" for group in groups]
    if masked := _masked(provenance):
        lines.append(f"A likely secret is replaced in the stored copy of {masked}")
    return lines


def unknowns(provenance: Mapping[str, Any], snapshot: Mapping[str, bytes]) -> list[str]:
    """Return what may have changed unseen. The provenance may be of any release."""
    if not provenance["source"].get("watched"):
        return [_UNWATCHED]
    groups = [g for g in provenance["unrecorded"] if not g["reason"].startswith(NOT_STORED)]
    found = [_described(group, provenance) for group in groups]
    if masked := _masked(provenance):
        found.append(f"the likely secrets in {masked}")
    used = (snapshot.get(key, b"") for key in provenance["source"]["used"] if key.endswith(".py"))
    if readers := sorted({name.decode() for code in used for name in _READERS.findall(code)}):
        found.append(f"any file read by {' or '.join(readers)}, whose native code is not seen")
    return found


def _masked(provenance: Mapping[str, Any]) -> str:
    source = provenance["source"]
    keys = [key for key in source["masked"] if key in source["used"]]
    return _first([key.partition("/")[2] for key in keys], len(keys))


def _described(group: Mapping[str, Any], provenance: Mapping[str, Any]) -> str:
    names = [name.removeprefix(f"{provenance['folder']}/") for name in group["files"]]
    files = _first(names, group["count"]) if names else f"about {group['count']:,} files"
    return f"{files} ({group['reason']})"


def _first(names: list[str], count: int) -> str:
    more = f" and {count - _MAX_NAMED:,} more" if count > _MAX_NAMED else ""
    return ", ".join(names[:_MAX_NAMED]) + more
