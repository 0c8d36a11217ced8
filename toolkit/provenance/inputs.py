"""Sorts the files that a run used into source to store, data to name, and what is unknown."""

import hashlib
import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from ..core.usage import CODE, MAX_RECORDS
from . import git
from .secrets import is_secret_file
from .snapshot import LeftOut, by_reason
from .usage import SECRET, WRITTEN, Usage

_MAX_SETTINGS_IN_A_FOLDER = 32  # more are a data set's annotations
_SOURCE = (*CODE, ".pyc", ".so", ".toml", ".yaml", ".yml")  # where a digest is a second best
NOT_STORED = "hashed, but not stored"


class Places:
    """Gives a file one name, by whatever way the run reached it.

    Links within the project stay in the name, because a rerun looks for the file there.
    """

    def __init__(self, folder: Path, usage: Usage) -> None:
        self._project, self._usage = git.top_folder(folder) or folder, usage
        self._real = cache(os.path.realpath)

    def of(self, path: Path) -> Path:
        if ".." in path.parts:
            path = Path(self._real(path.parent), path.name)
        original = self._usage.original(path)
        if original != path or path.is_relative_to(self._project):
            return original
        return self._usage.original(Path(self._real(path.parent), path.name))


@dataclass
class Inputs:
    source: dict[Path, bytes]
    opened: dict[Path, str | None] = field(default_factory=dict)
    gaps: dict[Path, str] = field(default_factory=dict)
    modules: dict[str, list[str]] = field(default_factory=dict)
    roots: list[Path] = field(default_factory=list)
    unlisted: int = 0

    def leave_out(self, path: Path, reason: str) -> None:
        """Keep only the digest of a file of source, and of a secret not even that."""
        content = self.source.pop(path)
        self.opened[path] = None if reason == SECRET else hashlib.sha256(content).hexdigest()
        self.gaps[path] = reason if reason == SECRET else f"{NOT_STORED}: {reason}"

    def unrecorded(self) -> list[LeftOut]:
        groups = by_reason((str(path), reason) for path, reason in self.gaps.items())
        reason = f"past the limit of {MAX_RECORDS['data']:,} data files"
        return [*groups, LeftOut(reason, self.unlisted, [])] if self.unlisted else groups


def gather_inputs(
    usage: Usage, places: Places, named: Mapping[Path, bytes], patience_s: float
) -> Inputs:
    """`named` is the source that options name, which the host may be alone in reading."""
    files = {places.of(file.path): file for file in reversed(usage.finish(patience_s))}
    inputs = Inputs(dict(named), unlisted=usage.unlisted())
    crowds = Counter(path.parent for path, file in files.items() if file.kind == "settings")
    # The first in use decides which tree is `project`. The others get an order that repeats.
    for path in dict.fromkeys([*list(files)[-1:], *sorted(files)]):
        file = files[path]
        if file.gap:
            inputs.gaps[path] = file.gap
        is_data = file.kind == "settings" and crowds[path.parent] > _MAX_SETTINGS_IN_A_FOLDER
        if file.content is not None and (path in named or not is_data):
            inputs.source[path] = file.content
            if is_secret_file(path):
                inputs.leave_out(path, SECRET)
        elif path not in named and file.gap != WRITTEN:
            inputs.opened[path] = file.sha256
            if not (file.gap or file.sha256):
                inputs.gaps[path] = "not hashed in time"
            elif not (file.gap or is_data) and path.name.endswith(_SOURCE):
                inputs.gaps[path] = f"{NOT_STORED}: compiled, or past a limit"
    for name, seen in usage.modules():
        place = places.of(seen)
        if str(place) not in inputs.modules.setdefault(name, []):
            inputs.modules[name].append(str(place))
        if place.name.partition(".")[0] == name and place.parent not in inputs.roots:
            inputs.roots.append(place.parent)
    return inputs
