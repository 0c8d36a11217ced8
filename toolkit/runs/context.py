"""What a command was told, where its files are, and what it holds open."""

import os
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from ..core.errors import InputError
from ..core.files import can_write_in, nearest_existing, scratch, scratch_prefix
from ..core.interrupts import shielded
from ..core.result_file import RESULT_FILE
from ..provenance.handover import Handover, received
from ..provenance.usage import Usage
from ..tracking.store import Store, local_folder

if TYPE_CHECKING:  # they take NumPy and MLflow, which --help must do without
    from ..backends.pool import Pool
    from ..tracking.runs import Run

PID_VARIABLE = "SAMERUN_LAUNCHER_PID"  # set by the commands of MLproject
_STORE_FOLDERS = ("mlruns", "mlartifacts", "samerun-pending")


def launcher_pid() -> int | None:
    """Return that of `mlflow run`, which starts a command in the project's folder, as its child."""
    text = os.environ.get(PID_VARIABLE, "")
    return int(text) if text.isdecimal() else None


@dataclass(frozen=True)
class RunOptions:
    """The options that say how a run is stored and shown, and do not bear on its result."""

    experiment: str | None = None
    run_name: str | None = None
    check: bool = False
    as_json: bool = False


@dataclass
class RunContext:
    recipe: str
    settings: dict[str, str] = field(default_factory=dict)  # as the user spelled them
    located: dict[str, Path] = field(default_factory=dict)  # the files that those name
    options: RunOptions = field(default_factory=RunOptions)
    config_file: Path | None = None
    handover: Handover | None = field(default_factory=received)  # if this process is a rerun
    parent: "Run | None" = None
    described: dict[str, object] = field(default_factory=dict)  # workers that are not the pool's
    run: "Run" = field(init=False)  # once the harness has opened it
    _held: ExitStack = field(default_factory=ExitStack, init=False)

    @cached_property
    def caller(self) -> Path:
        """The folder in which the user typed the command."""
        if self.handover:
            return Path(self.handover.folder)
        if pid := launcher_pid():
            with suppress(psutil.Error):
                return Path(psutil.Process(pid).cwd())
        return Path.cwd()

    @cached_property
    def store(self) -> Store:
        return Store.locate(self.caller)

    @cached_property
    def folder(self) -> Path:
        """What is written there becomes an artifact. A result that is still there is kept."""
        folder = Path(tempfile.mkdtemp(prefix=scratch_prefix()))
        remove = partial(shutil.rmtree, folder, ignore_errors=True)
        self._held.callback(lambda: (folder / RESULT_FILE).exists() or remove())
        return folder

    @cached_property
    def pool(self) -> "Pool":
        from ..backends.pool import Pool

        pool = Pool(self.folder / "logs", usage_folder=self.usage.folder)
        return self._held.enter_context(closing(pool))

    @cached_property
    def usage(self) -> Usage:
        """What the run's processes import and open."""
        usage = self._held.enter_context(closing(Usage(self.scratch_folder())))
        usage.scratch_prefix = str(usage.folder.with_name(scratch_prefix()))
        usage.ignored += [self.caller / name for name in _STORE_FOLDERS]
        usage.ignored += filter(None, [self.store.file, local_folder(self.store.uri)])
        usage.ignored += [self.store.file.with_name("mlruns")] if self.store.file else []
        if self.handover and self.handover.mirror:
            usage.mirror = Path(self.handover.mirror)
        return usage

    def close(self) -> None:
        with shielded():
            self._held.close()

    def child(self, settings: Mapping[str, str]) -> "RunContext":
        """Return the context of a run under this one's, which differs in these settings."""
        settings = {**self.settings, **settings}
        named = {n: p for n, p in self.located.items() if any(n in s for s in settings.values())}
        child = RunContext(self.recipe, settings, named, parent=self.run)
        child._held.callback(self.pool.described.update, child.pool.described)
        child._held.callback(self.usage.absorb, child.usage)
        return child

    def find(self, name: str, *also: Path) -> Path:
        """Find a user's file: in the caller's folder, then in the project's, then in `also`."""
        if self.handover and name in self.handover.files:
            return Path(self.handover.files[name])
        relative = os.path.expanduser(name)
        paths = [folder / relative for folder in (self.caller, Path.cwd(), *also)]
        return next(filter(os.path.exists, paths), paths[0])

    def locate(self, name: str) -> Path:
        """Find a file that an option names, also beside --config, and note it for provenance."""
        path = self.find(name, *([self.config_file.parent] if self.config_file else []))
        if os.path.exists(path):
            self.located[name] = path
        return path

    def hold(self, manager: AbstractContextManager[object]) -> None:
        """Stay within it for as long as the command lasts."""
        self._held.enter_context(manager)

    def scratch_folder(self) -> Path:
        """Return a new folder that lasts as long as the command."""
        return self._held.enter_context(scratch())

    def output_file(self, name: str, option: str) -> Path:
        """Check now, and not after the work, that the file can be written."""
        path = self.caller / os.path.expanduser(name)
        if os.path.isdir(path) or not (os.path.isdir(path.parent) and can_write_in(path.parent)):
            raise InputError(f"{option} takes a file in a folder that can be written, not {path}.")
        return path

    def output_folder(self, name: str, option: str) -> Path:
        """The same for a folder, which need not exist yet."""
        if not can_write_in(folder := self.caller / os.path.expanduser(name)):
            raise InputError(
                f"{option}: {nearest_existing(folder)} is no folder that can be written."
            )
        return folder
