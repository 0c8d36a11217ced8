"""Makes extra runs of a script: each in a fresh mirror, and with what it changed taken back."""

import logging
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from ...core.errors import SamerunError, some
from ...core.interrupts import shielded
from ...tracking.store import Store
from . import shelter
from .foreground import dying_with_us
from .mirror import Mirror
from .outputs import FolderSurvey
from .recording import Facts, Recording
from .result import ExtraRun
from .start import THREAD_VARIABLES, Start, users_environment
from .watch import Watch
from .watcher.orders import ASIDE_PREFIX, Orders

log = logging.getLogger(__name__)

MIRROR = "mirror"
RUN_PREFIX = "extra-"
_POLL_S = 0.02
_POLL_SHARE = 0.05  # of our time goes into reading what it has written so far
_PINNED_VARIABLES = {
    "hash_seed": {"PYTHONHASHSEED": "0"},
    "threads": dict.fromkeys(THREAD_VARIABLES, "1"),
    "nondeterministic_kernel": {"CUBLAS_WORKSPACE_CONFIG": ":4096:8"},
}


class Inconclusive(SamerunError):
    """An extra run failed, or there is no time for it."""


@dataclass(frozen=True)
class Trial:
    """An extra run that has been made."""

    start: Start
    pins: frozenset[str]
    traced_step: int | None
    recording: Recording
    watch: Watch
    log: Path

    def last_words(self) -> str:
        with self.log.open("rb") as file:
            file.seek(max(0, self.log.stat().st_size - 2000))
            lines = file.read().decode(errors="replace").strip().splitlines()
        return lines[-1][:300] if lines else "it printed nothing"


class ScriptLab:
    """`folder` is scratch, and each run's output goes into `logs`."""

    def __init__(self, folder: Path, logs: Path, store: Store, caller: Path) -> None:
        self._folder, self._logs, self._store, self._caller = folder.resolve(), logs, store, caller
        self.mirror = self._folder / MIRROR
        self.made: list[ExtraRun] = []
        self.notes: list[str] = []
        self._spares = shelter.Spares(self._folder / "spares")
        self._traces: dict[str, Path | None] = {}
        self._is_set_aside = False

    def protect(self, start: Start) -> None:
        """Name a run whose outputs the extra runs must neither find nor harm."""
        self._traces |= shelter.traces_of(start)
        self._spares.take(start)

    def close(self) -> None:
        with shielded():
            target = self._caller / shelter.SPARES_FOLDER / time.strftime("%Y%m%d-%H%M%S")
            if changed := self._spares.hand_over(target):
                self.notes.append(
                    f"{some(changed)} changed during the extra runs, by them or by another "
                    f"program. The earlier content is in {target}"
                )

    def run(
        self,
        start: Start,
        purpose: str,
        orders: Orders,
        is_enough: Callable[[Recording], bool] = lambda _: False,
    ) -> Trial:
        """Run it until it ends, or until `is_enough` says so of its steps so far."""
        log.info("Extra run %d: %s", len(self.made) + 1, purpose)
        traces = self._traces
        if not self._is_set_aside:
            trial = self._attempt(start, purpose, replace(orders, outputs=list(traces)), is_enough)
            # One that does nothing may have found its work done, by a test that raises no event.
            is_idle = not (trial.recording.processes or trial.recording.facts.outputs)
            if not (traces and (is_idle or any(trial.watch.notes("met")))):
                return trial
            self.made.pop()
            self._is_set_aside = True
            log.info("During each extra run, %s* holds %s", ASIDE_PREFIX, some(list(traces)))
        try:
            shelter.set_aside(traces, self._folder)
            return self._attempt(start, purpose, orders, is_enough)
        finally:
            with shielded():
                shelter.bring_back(self._folder)

    def _attempt(
        self, start: Start, purpose: str, orders: Orders, is_enough: Callable[[Recording], bool]
    ) -> Trial:
        shutil.rmtree(self.mirror, ignore_errors=True)
        database = self._store.file
        mirror = Mirror(self.mirror, start, [database] if database else [])
        watch = Watch(self._folder / f"{RUN_PREFIX}{time.time_ns()}")
        orders = replace(
            orders,
            keep=True,
            mirror=mirror.root,
            host_pid=os.getpid(),
            import_roots=list(map(start.path, start.import_roots)),
        )
        # What the script logs to MLflow goes into a copy of the store, or else an empty one.
        own_store = mirror.of(database) if database else self._folder / "mlflow.db"
        environment = _environment(start, orders.pins, mirror) | {
            "MLFLOW_TRACKING_URI": Store.named(str(own_store)).uri,
            "MLFLOW_REGISTRY_URI": Store.named(str(own_store)).uri,
            "WANDB_MODE": "disabled",
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        folder = mirror.of(Path(start.folder))
        survey = FolderSurvey(
            [self.mirror], [own_store, folder / "mlruns", self._caller / "mlruns"]
        )
        facts = Facts(list(start.command), start.program, start.folder, dict(start.variables))
        output = self._logs / f"{RUN_PREFIX}{len(self.made) + 1}.log"
        output.parent.mkdir(parents=True, exist_ok=True)
        started = time.time()
        with output.open("wb") as file:
            try:
                process = subprocess.Popen(
                    [_program(start, mirror), *map(mirror.redirect, start.command[1:])],
                    cwd=folder,
                    env=watch.order(orders, environment | {"PWD": str(folder)}),
                    stdin=subprocess.DEVNULL,
                    stdout=file,
                    stderr=file,
                    start_new_session=True,
                    preexec_fn=dying_with_us(),
                )
            except OSError as error:
                raise Inconclusive(f"{start.command[0]} cannot be run: {error.strerror}") from error
        try:
            code = _wait(process, lambda: is_enough(Recording(facts, watch.steps)))
            facts = replace(facts, started=started, seconds=time.time() - started, returncode=code)
            if code is not None:
                facts = replace(facts, outputs=survey.outputs(watch.notes("changed"), mirror.root))
        finally:
            with shielded():
                _end_all(process)
                shelter.undo(watch, mirror.root)
        self.made.append(ExtraRun(purpose, round(facts.seconds, 1)))
        recording = watch.recording(facts, mirror.root)
        return Trial(start, frozenset(orders.pins), orders.traced_step, recording, watch, output)


def _environment(start: Start, pins: Iterable[str], mirror: Mirror) -> dict[str, str]:
    recorded = {name: text and mirror.redirect(text) for name, text in start.variables.items()}
    merged = users_environment() | recorded
    for pin in pins:
        merged |= _PINNED_VARIABLES.get(pin, {})
    merged.pop("MLFLOW_RUN_CONTEXT", None)
    # So that the `python` of a shell script is the one beside the recorded program.
    if "/" not in start.command[0] and shutil.which(start.command[0]) != start.program:
        merged["PATH"] = f"{Path(start.program).parent}{os.pathsep}{merged.get('PATH')}"
    return {name: text for name, text in merged.items() if text is not None}


def _program(start: Start, mirror: Mirror) -> str:
    if not os.path.exists(program := mirror.redirect(start.path(start.program))):
        return start.command[0]
    return program if not Path(start.program).is_symlink() else start.program


def _wait(process: subprocess.Popen[bytes], is_enough: Callable[[], bool]) -> int | None:
    pause_s = _POLL_S
    while True:
        with suppress(subprocess.TimeoutExpired):
            return process.wait(pause_s)
        began = time.monotonic()
        if is_enough():
            return None
        pause_s = max(_POLL_S, (time.monotonic() - began) / _POLL_SHARE)


def _end_all(process: subprocess.Popen[bytes]) -> None:
    """End its session and its descendants: `torchrun` gives each rank a session of its own."""
    members = set()
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if os.getsid(pid) == process.pid:
                members |= {member := psutil.Process(pid), *member.children(recursive=True)}
    for member in members:
        with suppress(psutil.Error):
            if "resource_tracker" not in " ".join(member.cmdline()):  # it tidies up, and then ends
                member.kill()
    process.kill()
    process.wait()
