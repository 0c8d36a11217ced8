"""Gathers a run's provenance around its work. Its fields are the keys of provenance.json."""

import hashlib
import os
import platform
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from ..core.job import Repeats
from ..core.packages import installed_packages
from ..core.usage import MAX_CODE_BYTES
from . import machine, sources
from .git import Checkout
from .inputs import Inputs, Places, gather_inputs
from .secrets import is_secret_file, masked_settings
from .snapshot import LeftOut, Snapshot, by_reason, take_snapshot
from .usage import PATIENCE_S, Usage
from .user_files import UserFile, digest, kind_of

PROVENANCE_FILE = "provenance.json"
SOURCE_FILE = "source.zip"
PROVENANCE_VERSION = 1


@dataclass(frozen=True)
class SourceTrees:
    folders: dict[str, str]  # where each tree of the snapshot was, by label
    git: dict[str, Checkout]
    masked: list[str]
    left_out: list[LeftOut]
    used: list[str]  # the files of the snapshot that were named, imported or opened
    import_roots: list[str]
    modules: dict[str, list[str]]  # the file or folder of each top-level module
    watched: bool  # whether any process has recorded what it used
    mirror: str | None


@dataclass(frozen=True)
class Provenance:
    settings: dict[str, str]  # the options as typed
    user: str | None
    host: str
    folder: str
    image: str | None
    hardware: machine.Hardware
    variables: dict[str, str]
    python: str
    executable: str
    packages: dict[str, str]
    files: dict[str, UserFile]  # by the name that an option gave
    source: SourceTrees
    repeats: Repeats
    workers: Mapping[str, object]
    opened: dict[str, str | None]  # the digests of what was read and not stored, by path
    unrecorded: list[LeftOut]  # what the run used, and no later run can be compared with
    provenance_version: int = PROVENANCE_VERSION

    def tags(self) -> dict[str, str]:
        """Return what is worth filtering runs by."""
        tags = {"samerun.host": self.host}
        for label, checkout in self.source.git.items():
            changes = " with changes" if checkout.dirty else ""
            tags[f"git.{label}"] = (checkout.commit or "no commit") + changes
        return tags | ({"samerun.image": self.image} if self.image else {})


class Capture:
    """Made before the work, when nobody can have edited anything, and finished after it.

    `located` has the files that the settings name, and `folder` is the caller's. `restored` has
    the trees that were unpacked for a rerun, by label.
    """

    def __init__(
        self, located: Mapping[str, Path], folder: Path, usage: Usage, restored: Mapping[str, Path]
    ) -> None:
        is_in_mirror = usage.mirror and Path.cwd().is_relative_to(usage.mirror)
        self._folder = usage.original(Path.cwd() if is_in_mirror else folder)
        self._usage, self._places = usage, Places(self._folder, usage)
        self._own = sources.own_tree()
        self._restored = {
            label: sources.restored_tree(place, usage.original(place), restored.values())
            for label, place in restored.items()
        }
        self._repositories = None if usage.mirror or restored else sources.Repositories()
        self._packages = installed_packages()
        self._named: dict[Path, bytes] = {}
        self._files = {name: self._describe(path.absolute()) for name, path in located.items()}
        usage.start(self._look_around)

    def finish(
        self,
        settings: Mapping[str, str],
        repeats: Repeats,
        workers: Mapping[str, object],
        patience_s: float = PATIENCE_S,
    ) -> tuple[Provenance, Snapshot]:
        inputs = gather_inputs(self._usage, self._places, self._named, patience_s)
        users = sources.user_trees(inputs.source, inputs.roots, self._repositories, self._restored)
        made = {self._places.of(path) for path in self._usage.made_paths()}
        for tree in users.values():
            outputs = [name for name in tree.listed if made and tree.folder / name in made]
            tree.listed.update(dict.fromkeys(outputs, "written by the run"))
        trees = {sources.OWN: self._own, **users}
        snapshot = take_snapshot(trees)
        keys = {t.folder / n: f"{label}/{n}" for label, t in users.items() for n in t.used}
        for path, key in list(keys.items()):
            if reason := snapshot.omitted.get(key):
                inputs.leave_out(path, reason)
                del keys[path]
        refusals = [(str(t.folder), f"no commit: {t.refusal}") for t in trees.values() if t.refusal]
        provenance = Provenance(
            settings=masked_settings(settings),
            user=machine.user_name(),
            host=machine.host_name(),
            folder=str(self._folder),
            image=os.environ.get(machine.IMAGE_VARIABLE),
            hardware=machine.describe_hardware(),
            variables=machine.named_variables(),
            python=platform.python_version(),
            executable=sys.executable,
            packages=self._packages,
            files={name: self._placed(file, keys, inputs) for name, file in self._files.items()},
            source=SourceTrees(
                {label: str(tree.folder) for label, tree in trees.items()},
                {label: tree.checkout for label, tree in trees.items() if tree.checkout},
                snapshot.masked,
                by_reason(snapshot.omitted.items()),
                sorted(keys.values()),
                list(map(str, inputs.roots)),
                inputs.modules,
                self._usage.is_watched(),
                str(self._usage.mirror) if self._usage.mirror else None,
            ),
            repeats=repeats,
            workers=workers,
            opened={str(path): sha256 for path, sha256 in sorted(inputs.opened.items())},
            unrecorded=[*inputs.unrecorded(), *by_reason(refusals)],
        )
        return provenance, snapshot

    def _describe(self, path: Path) -> UserFile:
        file = UserFile(kind_of(path), str(self._usage.original(path)))
        if file.kind == "interpreter":
            return file
        if file.kind == "input" or path.stat().st_size > MAX_CODE_BYTES or is_secret_file(path):
            self._usage.digested.append(path)
            return replace(file, kind="input", sha256=digest(path))
        self._named[self._places.of(path)] = path.read_bytes()
        self._look_around(path)
        return file

    def _look_around(self, path: Path) -> None:
        if self._repositories:
            self._repositories.around(self._places.of(path))

    def _placed(self, file: UserFile, keys: Mapping[Path, str], inputs: Inputs) -> UserFile:
        if file.kind != "source":
            return file
        path = self._places.of(Path(file.path))
        sha256 = hashlib.sha256(inputs.source.get(path, self._named[path])).hexdigest()
        kind = file.kind if path in keys else "input"
        return UserFile(kind, file.path, sha256, keys.get(path))
