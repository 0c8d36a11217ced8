"""Gathers a run's provenance before its work starts. Its fields are the keys of provenance.json."""

import os
import platform
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..core.job import Repeats
from ..core.packages import installed_packages
from . import handover, machine, sources
from .git import Checkout
from .secrets import masked
from .snapshot import LeftOut, Snapshot, take_snapshot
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
    workers: Mapping[str, object] = field(default_factory=dict)  # known once they have run
    provenance_version: int = PROVENANCE_VERSION

    def tags(self) -> dict[str, str]:
        """Return what is worth filtering runs by."""
        tags = {"samerun.host": self.host}
        for label, checkout in self.source.git.items():
            changes = " with changes" if checkout.dirty else ""
            tags[f"git.{label}"] = (checkout.commit or "no commit") + changes
        return tags | ({"samerun.image": self.image} if self.image else {})


def capture(
    settings: Mapping[str, str], located: Mapping[str, Path], folder: Path, repeats: Repeats
) -> tuple[Provenance, Snapshot]:
    """`located` has the files that the settings name, and `folder` is the caller's."""
    kinds = {name: kind_of(path) for name, path in located.items()}
    # The folder is resolved, as git gives it. The file may be a link, and keeps its name.
    code = {n: p.parent.resolve() / p.name for n, p in located.items() if kinds[n] == "source"}
    trees = [sources.own_tree(), *_user_trees(list(code.values()))]
    snapshot = take_snapshot(trees)
    files = {}
    for name, path in located.items():
        file = UserFile(kinds[name], str(path.absolute()))
        stored = (
            f"{tree.label}/{code[name].relative_to(tree.folder).as_posix()}"
            for tree in trees[1:]
            if name in code and code[name].is_relative_to(tree.folder)
        )
        if key := next((key for key in stored if key in snapshot.files), None):
            file = replace(file, snapshot=key)
        elif file.kind == "source":  # too large for the snapshot
            file = replace(file, kind="input")
        files[name] = file if file.kind == "interpreter" else replace(file, sha256=digest(path))
    provenance = Provenance(
        settings={name: masked(text) for name, text in settings.items()},
        user=machine.user_name(),
        host=machine.host_name(),
        folder=str(folder),
        image=os.environ.get(machine.IMAGE_VARIABLE),
        hardware=machine.describe_hardware(),
        variables=machine.named_variables(),
        python=platform.python_version(),
        executable=sys.executable,
        packages=installed_packages(),
        files=files,
        source=SourceTrees(
            {tree.label: str(tree.folder) for tree in trees},
            {tree.label: tree.checkout for tree in trees if tree.checkout},
            snapshot.masked,
            snapshot.left_out,
        ),
        repeats=repeats,
    )
    return provenance, snapshot


def _user_trees(files: list[Path]) -> list[sources.Tree]:
    rerun = handover.received()
    if not (rerun and rerun.trees):
        return sources.user_trees(files)
    return [sources.restored_tree(label, Path(folder)) for label, folder in rerun.trees.items()]
