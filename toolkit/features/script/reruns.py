"""`diff` and `reproduce`, for runs of a script."""

import os
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ...core.errors import InputError, SamerunError
from ...core.files import scratch
from ...core.job import Job
from ...core.records import Record
from ...provenance.secrets import MASK
from ...provenance.sources import OWN
from ...runs.context import RunContext
from ...runs.harness import Plan, execute_child
from ...runs.rerun.causes import changes
from ...runs.rerun.explanation import unrecorded_notes
from ...runs.rerun.reproduction import ReproduceConfig
from ...runs.rerun.staging import foreign_origin, rebuilt_python
from ...runs.rerun.values import Difference
from ...tracking.store import Store
from ...tracking.stored import StoredRun, fetch_folder, read_run
from . import report, rescue
from .config import RECIPE
from .curves import Curves
from .job import Recorder, unusable
from .judge import explained, judge
from .lab import ScriptLab, Trial
from .parting import Parting
from .record import ending
from .recording import FOLDER, Recording
from .result import Judgement, ScriptExplanation, ScriptResult
from .start import THREAD_VARIABLES, Start, stored_start
from .watcher.orders import Orders


def is_script(run: StoredRun) -> bool:
    return run.result.get("recipe") == RECIPE


def diff(
    store: Store, before: StoredRun, after: StoredRun, rerun: bool | None, budget_s: float
) -> ScriptExplanation:
    """Without `rerun`, extra runs are made only of the user's own runs on this machine."""
    with ExitStack() as held:
        folder = held.enter_context(scratch()).resolve()
        runs = _recording(store, before, folder), _recording(store, after, folder)
        found, parting = judge(*runs, may_resume=True)
        if parting and (refusal := _refusal((before, after), parting, rerun)):
            found = replace(found, notes=(*found.notes, f"no cause was looked for: {refusal}"))
        elif parting:
            held.enter_context(rescue.keeper(folder, store))
            starts = stored_start(before, runs[0].facts), stored_start(after, runs[1].facts)
            with closing(lab := ScriptLab(folder, folder / "logs", store, Path.cwd())):
                for start in starts:
                    lab.protect(start)
                found = explained(
                    found, lab, runs, starts, parting, _changes(before, after), budget_s
                )
            found = replace(found, extra_runs=tuple(lab.made), notes=(*found.notes, *lab.notes))
    return _explanation(before, after, found)


def _refusal(runs: tuple[StoredRun, StoredRun], parting: Parting, rerun: bool | None) -> str | None:
    if rerun is False:
        return "--no-rerun"
    if not all(run.provenance for run in runs):
        return "a run has no stored source"
    if not parting.phase and any(run.result["status"] == "KILLED" for run in runs):
        return "a run was killed"
    if not rerun and (origin := next(filter(None, map(foreign_origin, runs)), None)):
        return f"a run is by {origin}. If you trust its code, add --rerun"
    return None


class ScriptReproduction(Job[ScriptExplanation]):
    def __init__(self, config: ReproduceConfig, context: RunContext, budget_s: float) -> None:
        if config.in_image or "device" in config.overrides:
            raise InputError("A script's run takes neither --in-image nor --device.")
        self.result = ScriptExplanation(config.original.id)
        self._config, self._context, self._budget_s = config, context, budget_s

    def run(self) -> ScriptExplanation:
        context, original = self._context, self._config.original
        folder = context.scratch_folder().resolve()
        context.hold(rescue.keeper(folder, context.store))
        first = _recording(context.store, original, folder)
        recorded = stored_start(original, first.facts)
        if not os.path.isdir(recorded.folder):
            recorded = replace(recorded, folder=str(context.caller.resolve()))
        start = self._as_asked(recorded)
        with closing(
            lab := ScriptLab(folder, context.folder / "logs", context.store, context.caller)
        ):
            lab.protect(start)
            rerun, second = self._rerun(lab, start, first)
            if why := unusable(first, second):
                hint = (
                    " A secret in its command was not stored."
                    if MASK in " ".join(start.command)
                    else ""
                )
                raise SamerunError(f"The rerun could not be done: {why}.{hint}")
            runs = first, second.recording
            found, parting = judge(*runs)
            self.result = _explanation(original, rerun, found)
            if parting:
                changed = _changes(original, rerun)
                found = explained(
                    found, lab, runs, (recorded, start), parting, changed, self._budget_s
                )
        found = replace(found, extra_runs=tuple(lab.made), notes=(*found.notes, *lab.notes))
        self.result = _explanation(original, rerun, found)
        return self.result

    def _as_asked(self, start: Start) -> Start:
        config, caller = self._config, self._context.caller.resolve()
        if config.current_code:
            if all(os.path.isfile(caller / name) for name in start.sources):  # maybe another clone
                start = replace(start, folder=str(caller))
            paths = {name: Path(start.path(name)) for name in start.sources}
            start = replace(
                start, sources={n: p.read_bytes() for n, p in paths.items() if p.is_file()}
            )
        if threads := config.overrides.get("threads"):
            told = dict.fromkeys(THREAD_VARIABLES, threads)
            start = replace(start, variables={**start.variables, **told})
        if config.rebuild_env:
            recorded = config.original.provenance["workers"].get("script")
            if not recorded or not Path(start.program).name.startswith("python"):
                raise InputError("--rebuild-env needs a command that begins with python.")
            start = replace(start, program=str(rebuilt_python(recorded, "recorded script")))
        return start

    def _rerun(self, lab: ScriptLab, start: Start, first: Recording) -> tuple[StoredRun, Trial]:
        original = self._config.original
        context = RunContext(
            RECIPE, dict(original.provenance["settings"]), parent=self._context.run
        )
        context.caller, context.usage.mirror = Path(start.folder), lab.mirror
        config = original.result["config"]
        algorithm = next((process.algorithm for process in first.processes.values()), None)
        orders = Orders(str(context.usage.folder), config["every"], algorithm)
        job = _Rerun(context, lab, start, replace(orders, private=[str(context.usage.folder)]))
        title = f"{original.name} (rerun)"

        def record(result: ScriptResult) -> Record:
            return replace(
                made := job.record(result), tags=made.tags | {"samerun.reproduces": original.id}
            )

        views = partial(report.summary_lines, title), report.complaint, partial(report.page, title)
        outcome, failure = execute_child(context, Plan(title, config, job, record, *views))
        if outcome is None or job.trial is None:
            raise failure or SamerunError("The rerun could not be done.")
        self.note(after_run_id=outcome.run_id)
        return read_run(self._context.store, outcome.run_id), job.trial


@dataclass
class _Rerun(Recorder):
    context: RunContext
    lab: ScriptLab
    start: Start
    orders: Orders
    trial: Trial | None = None

    def __post_init__(self) -> None:
        super().__init__(self.context)

    def run(self) -> ScriptResult:
        self.trial = trial = self.lab.run(self.start, "the rerun", self.orders)
        self._use_named_scripts(
            list(self.start.command), Path(f"{self.lab.mirror}{self.start.folder}")
        )
        (curves := Curves(self.context.run, trial.watch.steps)).send()
        self._keep(trial.recording, trial.watch, curves)
        if failure := ending(trial.recording.facts.returncode or 0):
            raise failure
        return self.result


def _recording(store: Store, run: StoredRun, folder: Path) -> Recording:
    (place := folder / run.id).mkdir(exist_ok=True)
    return Recording.stored(fetch_folder(store, run.id, FOLDER, place), run.id)


def _changes(before: StoredRun, after: StoredRun) -> list[Difference]:
    """samerun's own code, options and packages have no part in a script's result."""

    def of_script(run: StoredRun) -> StoredRun:
        result = run.result | {"config": {"command": run.result["config"]["command"]}}
        if not run.provenance:
            return replace(run, result=result)
        script = run.provenance["workers"].get("script", {"python": None, "packages": {}})
        source = {key: text for key, text in run.source.items() if not key.startswith(f"{OWN}/")}
        checkouts = {n: c for n, c in run.provenance["source"]["git"].items() if n != OWN}
        provenance = run.provenance | {"source": run.provenance["source"] | {"git": checkouts}}
        provenance |= {"python": script["python"], "packages": script["packages"], "workers": {}}
        return replace(run, result=result, source=source, provenance=provenance | {"variables": {}})

    return changes(of_script(before), of_script(after))


def _explanation(before: StoredRun, after: StoredRun, found: Judgement) -> ScriptExplanation:
    found = replace(found, notes=(*found.notes, *unrecorded_notes(before, after)))
    differences = tuple(_changes(before, after))
    return ScriptExplanation(before.id, after.id, differences=differences, **vars(found))
