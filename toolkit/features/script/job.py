"""Records the user's command as a run, and with --twice holds a second run against it."""

import json
import os
import stat
import sys
import time
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...core.errors import WorkKilled
from ...core.interrupts import shielded
from ...core.job import Job
from ...core.records import Record
from ...core.usage import CODE, recording
from ...provenance.secrets import masked, masked_command
from ...runs.context import RunContext
from . import rescue
from .config import ScriptConfig
from .curves import Curves
from .foreground import run_in_foreground
from .judge import explained, judge
from .lab import ScriptLab, Trial
from .outputs import FolderSurvey
from .parting import parting_of
from .record import ending, script_record, script_result
from .recording import FOLDER, Facts, Recording
from .result import Judgement, ScriptResult
from .start import Start, recorded_variables, start_of, users_environment
from .suspects import has_fixed_hash_seed, lines_with_sets, with_hash_seed
from .trials import has_reached
from .watch import Watch
from .watcher.orders import Orders

_AFTER_PARTING_S = 10  # the second run goes on for this long, to show how far the runs drift
_HASH_STEPS = 3
_MIN_HASH_SEEDS, _MAX_HASH_SEEDS, _HASH_SEEDS_S = 5, 16, 20


class Recorder(Job[ScriptResult]):
    """What a first run and a rerun share: each is a run of the recipe."""

    def __init__(self, context: RunContext) -> None:
        self.result = ScriptResult()
        self._context = context
        self._unsent: list[tuple[str, float, int]] = []

    def record(self, result: ScriptResult) -> Record:
        record = script_record(result)
        record.metrics += self._unsent
        return record

    def _use_named_scripts(self, words: list[str], folder: Path) -> None:
        """A shell script is opened by no Python, so open it here."""
        with recording(str(self._context.usage.folder)):
            for word in (word for word in words if word.endswith(CODE)):
                with suppress(OSError):
                    (folder / word).open("rb").close()

    def _keep(self, run: Recording, watch: Watch, curves: Curves) -> None:
        self._unsent = curves.unsent()
        self.result = script_result(run)
        shown = replace(run.facts, command=masked_command(run.facts.command))
        replace(run, facts=shown).store(self._context.folder / FOLDER)
        if python := watch.python():
            kept = {key: python[key] for key in ("python", "executable", "packages")}
            self._context.described["script"] = {**kept, "numerics": {}}


class ScriptRun(Recorder):
    def __init__(self, config: ScriptConfig, context: RunContext) -> None:
        super().__init__(context)
        self._config = config

    def run(self) -> ScriptResult:
        context, folder = self._context, self._context.scratch_folder().resolve()
        context.hold(rescue.keeper(folder, context.store))
        watch = Watch(folder / rescue.FIRST)
        with shielded():
            first, asked_to_stop = self._first(watch)
        failure = ending(first.facts.returncode or 0, asked_to_stop)
        if self._config.twice and (asked_to_stop or isinstance(failure, WorkKilled)):
            self.note(reason="the script was stopped, so it was not run a second time")
        elif self._config.twice:
            lab = ScriptLab(folder, context.folder / "logs", context.store, context.caller)
            try:
                with closing(lab):
                    self._twice(first, watch, lab)
            finally:
                self.note(extra_runs=tuple(lab.made), notes=(*self.result.notes, *lab.notes))
        if failure:
            raise failure
        return self.result

    def _first(self, watch: Watch) -> tuple[Recording, bool]:
        config, context = self._config, self._context
        folder, told = context.caller.resolve(), users_environment() | config.assigned
        orders = Orders(
            str(context.usage.folder),
            config.every,
            keep=config.twice,
            private=list(map(str, [context.usage.folder, *context.usage.ignored])),
        )
        environment = watch.order(orders, told | self._for_mlflow() | {"PWD": str(folder)})
        self._use_named_scripts(list(config.words), folder)
        survey = FolderSurvey(
            [folder, *_named_folders(config.words, folder)], context.usage.ignored
        )
        facts = Facts(
            masked_command(config.words), config.program, str(folder), started=time.time()
        )
        rescue.entrust(watch.folder.parent, context.run.id, config, facts)
        curves, stdout = Curves(context.run, watch.steps), 2 if context.options.as_json else None
        with curves.following():
            code, stop_signal = run_in_foreground(config.words, folder, environment, stdout)
            facts = replace(facts, seconds=time.time() - facts.started, returncode=code)
        rescue.entrust(watch.folder.parent, context.run.id, config, facts)
        read = [*config.assigned, *(note["name"] for note in watch.notes("variable"))]
        facts = replace(
            facts,
            variables=recorded_variables(told, read),
            outputs=survey.outputs(watch.notes("changed")),
        )
        first = watch.recording(facts)
        self._keep(first, watch, curves)
        return first, stop_signal is not None

    def _for_mlflow(self) -> dict[str, str]:
        """Any run that the script starts becomes a child of ours."""
        run = self._context.run
        variables = {
            "MLFLOW_TRACKING_URI": run.store.uri,
            "MLFLOW_RUN_CONTEXT": json.dumps({"mlflow.parentRunId": run.id}),
        }
        # By name, which also holds if the script chooses another store.
        return variables | (
            {"MLFLOW_EXPERIMENT_NAME": run.experiment_name()} if run.experiment_id != "0" else {}
        )

    def _twice(self, first: Recording, watch: Watch, lab: ScriptLab) -> None:
        config, usage = self._config, self._context.usage
        sources = {file.path: file.content for file in usage.finish() if file.content is not None}
        facts = replace(first.facts, command=list(config.words))
        facts = replace(facts, variables=facts.variables | config.assigned)
        start = start_of(facts, sources, [], watch.kept)
        lab.protect(start)
        second = _second_run(lab, start, first, config.every)
        found, parting = judge(first, second.recording)
        if found.verdict == "identical" and (other := _under_other_hashes(lab, start, first)):
            second = other
            found, parting = judge(first, second.recording)
        why = unusable(first, second)
        self._judged(Judgement(reason=why, notes=found.notes) if why else found)
        if parting:
            runs = first, second.recording
            found = explained(found, lab, runs, (start, start), parting, (), config.search_budget)
            is_confirmed = found.divergence and found.divergence.confirmed
            if is_confirmed or not why:
                self._judged(found)
            if _is_piped() and not is_confirmed:
                self.note(notes=(*self.result.notes, "only the first run had standard input"))

    def _judged(self, found: Judgement) -> None:
        self.note(**{**vars(found), "curves": found.curves or self.result.curves})


def _second_run(lab: ScriptLab, start: Start, first: Recording, every: int) -> Trial:
    parted: list[float] = []

    def is_enough(so_far: Recording) -> bool:
        done = {place: process.steps for place, process in so_far.processes.items()}
        if not parted and done and done.keys() >= {p for p in first.processes if p <= max(done)}:
            turn = max(done)[0]
            horizon = turn, min(steps for place, steps in done.items() if place[0] == turn)
            parting = parting_of(first, so_far, horizon)
            parted.extend([time.monotonic()] if parting and parting.phase else [])
        return bool(parted) and time.monotonic() > parted[0] + _AFTER_PARTING_S

    return lab.run(start, "the second run", Orders(every=every), is_enough)


def _under_other_hashes(lab: ScriptLab, start: Start, first: Recording) -> Trial | None:
    """Return a short run that differs. A set of two names has the same order in every other run."""
    if has_fixed_hash_seed(start, start) or not lines_with_sets(start):
        return None
    if not first.processes and first.facts.seconds > _AFTER_PARTING_S:
        return None
    horizon = (0, _HASH_STEPS) if first.processes else None
    is_enough = partial(has_reached, horizon, first)
    orders = Orders(algorithm=next((p.algorithm for p in first.processes.values()), None))
    ends = time.monotonic() + _HASH_SEEDS_S
    for seed in range(1, _MAX_HASH_SEEDS + 1):
        if seed > _MIN_HASH_SEEDS and time.monotonic() > ends:
            break
        trial = lab.run(with_hash_seed(start, seed), "another hash seed", orders, is_enough)
        if parting_of(first, trial.recording, horizon) and not unusable(first, trial):
            return trial
    return None


def unusable(first: Recording, second: Trial) -> str | None:
    """A rerun that fails before it differs may lack something in its mirror. It proves nothing."""
    code = second.recording.facts.returncode
    parting = parting_of(first, second.recording)
    if code and code != first.facts.returncode and not (parting and parting.phase):
        return f"the second run failed with exit code {code}: {masked(second.last_words())}"
    return None


def _named_folders(words: tuple[str, ...], folder: Path) -> list[Path]:
    """Return the folders that the command names, and those of the files that it names."""
    paths = (folder / word.rpartition("=")[2] for word in words[1:] if "/" in word)
    named = (path if os.path.isdir(path) else path.parent for path in paths)
    return [path.resolve() for path in named if os.path.isdir(path) and len(path.parts) > 2]


def _is_piped() -> bool:
    with suppress(OSError, ValueError):
        mode = os.fstat(sys.stdin.fileno()).st_mode
        return stat.S_ISFIFO(mode) or stat.S_ISREG(mode)
    return False
