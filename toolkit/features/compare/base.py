"""A commit as a side: laying it out, and seeing that its own code is what ran."""

import filecmp
import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...backends.proxy import Worker
from ...core.errors import InputError, some
from ...core.usage import CODE
from ...parity.pair import count_parameters
from ...parity.verdict import Parity
from ...provenance.revisions import Commit, Repository
from ...worker.protocols import Layout
from .config import CompareConfig, Revision

UNPAIRED = "the weights do not pair"


class History:
    """The repository of a comparison's model. `original` says where a rerun's file once was."""

    def __init__(
        self, config: CompareConfig, caller: Path, original: Callable[[Path], Path]
    ) -> None:
        files = [model.path for model in config.models if model.path]
        if config.has_graph or len(files) < 2:
            raise InputError(
                "A commit is compared through its own code. Give --model FILE.py:FUNC, and a "
                "backend that runs it without an export."
            )
        self._files = {original(file.resolve()): file for file in files}
        first, today = next(iter(self._files.items()))
        self.repository = Repository.around(first.parent, original(caller))
        mirror = str(today.resolve()).removesuffix(str(first))
        top = self.repository.top
        self._roots = tuple(dict.fromkeys([Path(f"{mirror}{top}"), top]))

    def lay_out(self, commit: Commit, folder: Path, side: int = 0) -> Revision:
        """A model's file that git has never known is today's, with the commit's code around it."""
        repository, folder = self.repository, folder.resolve()
        repository.export(commit, folder)
        file, today = list(self._files.items())[-side]
        if file.is_relative_to(repository.top):
            name = file.relative_to(repository.top)
            if not os.path.exists(folder / name):
                if repository.tracks(file):
                    raise InputError(
                        f"{name} is not in commit {commit}. For older commits, build the model in "
                        "a file that git does not track."
                    )
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(today, folder / name)
        return Revision(commit.id, commit.subject, commit.parents, folder=folder, roots=self._roots)


@dataclass(frozen=True)
class Used:
    changed: tuple[str, ...]
    caveats: list[str]


def files_of_base(config: CompareConfig, reference: Worker) -> Used:
    """Refuse a comparison in which the commit's code cannot have had a part."""
    base, taken = config.base, reference.session.taken()
    assert base and taken
    other = config.head.folder if config.head else base.roots[0]
    linked = [n for n in taken.files if not (base.folder / n).resolve().is_relative_to(base.folder)]
    own = [name for name in taken.files if name not in linked]
    _, changed, missing = filecmp.cmpfiles(base.folder, other, own, shallow=False)
    installed = (
        f"both sides import the installed copy of {some(taken.installed)}, and not the "
        "repository's. Install it with `pip install -e`, or put it on PYTHONPATH"
    )
    if taken.installed and not (changed or missing):
        raise InputError(f"No commit's code was compared: {installed}.")
    if not own:
        raise InputError(f"{config.model} uses no file of commit {base}.")
    caveats = [installed] if taken.installed else []
    if code := [name for name in linked if name.endswith((*CODE, ".so"))]:
        caveats.append(f"git does not keep {some(code)}, so both sides ran today's")
    if not (changed or missing):
        caveats.append(f"no file that the model uses at {base} has changed: {some(own)}")
    return Used(tuple(sorted([*changed, *missing])), caveats)


def unpaired_parity(error: Exception, layouts: Sequence[Layout]) -> Parity:
    """With equally many parameters, it may only be a renaming that could not be inferred."""
    before, after = map(count_parameters, layouts)
    details = " ".join(str(error).split())[:400]
    if before == after:
        return Parity(verdict="inconclusive", reason=f"{UNPAIRED}. {details}")
    counts = f"{before:,} parameters, then {after:,}"
    return Parity(verdict="mismatch", reason=f"{UNPAIRED}: {counts}. {details}")
