"""Runs a recipe's work inside an MLflow run, and keeps what it measured however it ends."""

import logging
import os
import shutil
import tempfile
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

import click

from ...recipes.options.common import RunOptions, located_inputs, typed_settings
from .. import __version__
from ..backends.pool import watching
from ..core.errors import CheckFailed, SamerunError
from ..core.files import replacing, scratch_prefix, write_atomically
from ..core.interrupts import allow_interrupts, shielded
from ..core.job import Job
from ..core.outcome import Outcome, Status
from ..core.records import FINDING_TAG, Record, provenance_tags
from ..core.repeats import Repeats
from ..core.result_file import RESULT_FILE, as_json_text, result_json
from ..provenance.capture import PROVENANCE_FILE, SOURCE_FILE, Provenance, capture
from ..provenance.handover import received
from ..provenance.snapshot import write_zip
from ..report.page import summary_page
from ..report.terminal import printable, where_to_look
from ..tracking.delivery import PendingRun, deliver
from ..tracking.runs import Run, open_run
from ..tracking.status_keeper import keep_status
from ..tracking.store import Store
from ..tracking.tables import Rows, table_files, table_tags
from .context import caller_folder, launcher_pid

log = logging.getLogger("toolkit")

REPORT_FILE = "report.html"
_PARENT = "samerun.parent"

R = TypeVar("R")


@dataclass(frozen=True)
class Plan(Generic[R]):
    """What a recipe hands over: its work, and its views of the result."""

    default_name: str
    config: object
    job: Callable[[Path], Job[R]]  # what it writes under that folder becomes an artifact
    record: Callable[[R], Record]
    summary: Callable[[R], list[str]]  # a title, then the two lines that describe the run
    complaint: Callable[[R], str | None]  # why --check fails, if it does
    report: Callable[[R, Outcome], str] | None = None  # None makes a page of the summary
    failure: Callable[[R], CheckFailed | None] = lambda _: None  # what fails without --check too
    default_experiment: str | None = None
    tables: Callable[[R], Mapping[str, Rows]] = lambda _: {}
    files: Callable[[R], Mapping[str, str | bytes]] = lambda _: {}  # further artifacts, by path
    copies: Mapping[str, Path] = field(default_factory=dict)  # where the user also wants those


def execute(plan: Plan[R], options: RunOptions) -> None:
    """Do the work as a run. Whatever goes wrong is raised once the run has been stored."""
    context, store = click.get_current_context(), Store.locate(caller_folder())

    def start(recipe: str) -> Run:
        run = open_run(
            store,
            recipe,
            options.experiment,
            options.run_name,
            plan.default_name,
            plan.default_experiment,
        )
        context.meta[_PARENT] = run
        return run

    attempt = _Attempt(plan)
    failure = None
    try:
        attempt.perform(start, typed_settings())
        failure = plan.failure(attempt.job.result)
        if not failure and options.check and (complaint := plan.complaint(attempt.job.result)):
            failure = CheckFailed(f"--check failed: {complaint}.")
    finally:
        with shielded():
            if attempt.run and attempt.outcome:
                _show(attempt, attempt.run, attempt.outcome, options.as_json)
                files = plan.files(attempt.job.result) if plan.copies else {}
                for name in plan.copies.keys() & files.keys():
                    write_atomically(plan.copies[name], _encoded(files[name]))
                status = attempt.outcome.status
                overruled = (status == "KILLED" or failure) and launcher_pid() == os.getppid()
                if overruled and attempt.is_stored and not received():
                    keep_status(store, attempt.run.id, status, os.getppid())
    if failure:
        raise failure


def current_run() -> Run:
    """From within a job, return its run."""
    run: Run = click.get_current_context().meta[_PARENT]
    return run


def open_child(recipe: str, name: str) -> Run:
    """From within a job, start a run under the job's."""
    return current_run().open_child(recipe, name)


def execute_child(
    plan: Plan[R], settings: Mapping[str, str]
) -> tuple[Outcome | None, R, Exception | None]:
    """From within a job, do other work as a run under the job's. A failure is returned."""
    attempt = _Attempt(plan)
    try:
        attempt.perform(
            lambda recipe: open_child(recipe, plan.default_name),
            {**typed_settings(), **settings},
        )
    except Exception as failure:
        if not isinstance(failure, (SamerunError, OSError)):
            log.info("%s", traceback.format_exc())
        # Its frames hold the model's weights, which the next model needs room for.
        failure.__cause__ = failure.__context__ = None
        return attempt.outcome, attempt.job.result, failure.with_traceback(None)
    return attempt.outcome, attempt.job.result, None


class _Attempt(Generic[R]):
    """One job and its run. `outcome` and `document` are set once the job has ended."""

    def __init__(self, plan: Plan[R]) -> None:
        self.plan = plan
        self._folder = Path(tempfile.mkdtemp(prefix=scratch_prefix()))
        self.job = plan.job(self._folder)
        self.run: Run | None = None
        self.outcome: Outcome | None = None
        self.document = ""
        self.is_stored = False
        self._provenance: Provenance | None = None

    def perform(self, start: Callable[[str], Run], settings: Mapping[str, str]) -> None:
        recipe = str(click.get_current_context().command.name)
        status: Status = "FINISHED"
        error = None
        with watching() as workers:
            try:
                with shielded():
                    (run := start(recipe)).check_artifacts()
                    self.run = run
                    run.log_options(settings)
                allow_interrupts()
                self._capture(settings)
                self.job.run()
            except KeyboardInterrupt as interrupt:
                status, error = "KILLED", f"Stopped by {interrupt}."
                raise
            except BaseException as failure:
                status, error = "FAILED", str(failure) or type(failure).__name__
                raise
            finally:
                with shielded():
                    if self.run:
                        outcome = Outcome(recipe, self.run.id, status, error, __version__)
                        self._store(self.run, outcome, workers)
                    shutil.rmtree(self._folder, ignore_errors=True)

    def _capture(self, settings: Mapping[str, str]) -> None:
        """Keep the source and the inputs' digests now, before anybody can edit them."""
        files = located_inputs()
        if settings != typed_settings():  # a child run, which names only some of them
            files = {n: p for n, p in files.items() if any(n in s for s in settings.values())}
        repeats = getattr(self.job.result, "repeats", Repeats())
        self._provenance, snapshot = capture(settings, files, caller_folder(), repeats)
        with replacing(self._folder / SOURCE_FILE) as partial:
            write_zip(snapshot.files, partial)

    def _store(self, run: Run, outcome: Outcome, workers: dict[str, Any]) -> None:
        result, folder = self.job.result, self._folder
        try:
            self.document = result_json(outcome, {"config": self.plan.config}, result)
            self.outcome = outcome
            record = self._write_views(outcome, workers)
        except Exception as failure:
            with suppress(SamerunError):
                run.end("FAILED")
                run.log(Record(description=[f"FAILED: {failure}"[:1000]]))
            if (folder / RESULT_FILE).exists():
                log.info("What was measured is kept in %s", folder)
            else:
                shutil.rmtree(folder, ignore_errors=True)
            raise
        pending = PendingRun(run.id, str(run.store), outcome.status, record)
        deliver(run, pending, folder, caller_folder())
        self.is_stored = True

    def _write_views(self, outcome: Outcome, workers: dict[str, Any]) -> Record:
        """Write the artifacts into the job's folder, result.json first, and return the entries."""
        plan, result = self.plan, self.job.result
        write_atomically(self._folder / RESULT_FILE, self.document.encode())
        tables, record = plan.tables(result), plan.record(result)
        summary = plan.summary(result)
        page = plan.report(result, outcome) if plan.report else summary_page(summary, outcome)
        files = {REPORT_FILE: page, **table_files(tables)}
        record.tags |= table_tags(tables)
        if self._provenance:
            provenance = replace(self._provenance, workers=workers)
            files[PROVENANCE_FILE] = as_json_text(provenance)
            record.tags |= provenance_tags(provenance)
        for name, content in {**files, **plan.files(result)}.items():
            write_atomically(self._folder / name, _encoded(content))
        ending = [f"{outcome.status}: {outcome.error[:1000]}"] if outcome.error else []
        record.description = [*ending, *summary[:3]]
        finding = "; ".join(ending or summary[1:3])
        record.tags[FINDING_TAG] = " ".join(finding.split())[:1000]
        return record


def _encoded(content: str | bytes) -> bytes:
    return content.encode(errors="replace") if isinstance(content, str) else content


def _show(attempt: _Attempt[R], run: Run, outcome: Outcome, as_json: bool) -> None:
    link = run.store.link(run.experiment_id, run.id)
    places = where_to_look(outcome, link, run.store.is_server, run.artifact_uri, REPORT_FILE)
    summary = printable(attempt.plan.summary(attempt.job.result))
    click.echo("\n".join(["", *summary, "", *(places if attempt.is_stored else [])]), err=as_json)
    if as_json:
        click.echo(attempt.document, nl=False)
