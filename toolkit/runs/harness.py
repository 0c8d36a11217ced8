"""Runs a recipe's work inside an MLflow run, and keeps what it measured however it ends."""

import logging
import os
import shutil
import sys
import traceback
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

from .. import __version__
from ..backends.config import WorkerConfig
from ..core.errors import CheckFailed, SamerunError, WorkKilled
from ..core.files import replacing, write_atomically
from ..core.interrupts import allow_interrupts, shielded
from ..core.job import Job, Outcome, Repeats, Status
from ..core.records import FINDING_TAG, Record
from ..core.result_file import RESULT_FILE, as_json_text, plain, result_json
from ..provenance import gaps
from ..provenance.capture import PROVENANCE_FILE, SOURCE_FILE, Capture, Provenance
from ..provenance.secrets import masked, masked_settings
from ..provenance.snapshot import write_zip
from ..provenance.usage import PATIENCE_S
from ..report.markdown import COMMENT_FILE, escaped, with_ending
from ..report.page import summary_page
from ..report.terminal import printable, with_relative_sources
from ..tracking.delivery import PendingRun, deliver
from ..tracking.runs import Run, open_run
from ..tracking.status_keeper import keep_status
from ..tracking.store import local_folder
from ..tracking.tables import Rows, table_files, table_tags
from .context import RunContext, launcher_pid

log = logging.getLogger(__name__)

REPORT_FILE = "report.html"
_KILLED_PATIENCE_S = 1.0  # for hashing: whoever stopped the run is waiting

R = TypeVar("R")


@dataclass(frozen=True)
class Plan(Generic[R]):
    """What a recipe hands over: its work, and its views of the result."""

    default_name: str
    config: object
    job: Job[R]
    record: Callable[[R], Record]
    summary: Callable[[R], list[str]]  # a title, then the two lines that describe the run
    complaint: Callable[[R], str | None]  # why --check fails, if it does
    report: Callable[[R, Outcome], str] | None = None  # None makes a page of the summary
    failure: Callable[[R], CheckFailed | None] = lambda _: None  # what fails without --check too
    default_experiment: str | None = None
    tables: Callable[[R], Mapping[str, Rows]] = lambda _: {}
    files: Callable[[R], Mapping[str, str | bytes]] = lambda _: {}  # further artifacts, by path
    comment: Callable[[R], str] | None = None  # for a pull request
    copies: Mapping[str, Path] = field(default_factory=dict)  # where the user also wants those
    owns_stdout: bool = True  # if not, the summary goes to standard error

    def further_files(self, outcome: Outcome, caller: Path) -> dict[str, str | bytes]:
        files = dict(self.files(self.job.result))
        if self.comment:
            text = with_ending(self.comment(self.job.result), outcome)
            (files[COMMENT_FILE],) = with_relative_sources([text], Path(escaped(str(caller))))
        return files


def execute(context: RunContext, plan: Plan[R]) -> None:
    """Do the work as a run. Whatever goes wrong is raised once the run has been stored."""
    attempt, failure = _Attempt(context, plan), None
    try:
        attempt.perform()
        failure = plan.failure(plan.job.result)
        if not failure and context.options.check and (why := plan.complaint(plan.job.result)):
            failure = CheckFailed(f"--check failed: {why}.")
    finally:
        with shielded():
            if outcome := attempt.outcome:
                attempt.show(outcome)
                files = plan.further_files(outcome, context.caller) if plan.copies else {}
                for name in plan.copies.keys() & files.keys():
                    write_atomically(plan.copies[name], _encoded(files[name]))
                status = outcome.status
                overruled = (status == "KILLED" or failure) and launcher_pid() == os.getppid()
                if overruled and attempt.is_stored and not context.handover:
                    keep_status(context.store, outcome.run_id, status, os.getppid())
    if failure:
        raise failure


def execute_child(context: RunContext, plan: Plan[R]) -> tuple[Outcome | None, Exception | None]:
    """From within a job, do other work as a run under the job's. A failure is returned."""
    attempt = _Attempt(context, plan)
    try:
        with closing(context):
            attempt.perform()
    except Exception as failure:
        if not isinstance(failure, (SamerunError, OSError)):
            log.info("%s", traceback.format_exc())
        # Its frames hold the model's weights, which the next model needs room for.
        failure.__cause__ = failure.__context__ = None
        return attempt.outcome, failure.with_traceback(None)
    return attempt.outcome, None


class _Attempt(Generic[R]):
    """One job and its run. `outcome` is set once the job has ended."""

    def __init__(self, context: RunContext, plan: Plan[R]) -> None:
        self._context, self._plan, self._folder = context, plan, context.folder
        self._capture: Capture | None = None
        self.outcome: Outcome | None = None
        self.is_stored = False

    def perform(self) -> None:
        context, is_open, error = self._context, False, None
        status: Status = "FINISHED"
        try:
            with shielded():
                context.run, is_open = self._open(), True
                context.run.log_options(masked_settings(context.settings))
            allow_interrupts()
            trees = context.handover.trees if context.handover else {}
            restored = {label: Path(folder) for label, folder in trees.items()}
            self._capture = Capture(context.located, context.caller, context.usage, restored)
            self._plan.job.run()
        except KeyboardInterrupt as interrupt:
            status, error = "KILLED", f"Stopped by {interrupt}."
            raise
        except BaseException as failure:
            status = "KILLED" if isinstance(failure, WorkKilled) else "FAILED"
            error = masked(str(failure), is_code=True) or type(failure).__name__
            raise
        finally:
            with shielded():
                context.pool.close()
                if is_open:
                    self._store(Outcome(context.recipe, context.run.id, status, error, __version__))

    def show(self, outcome: Outcome) -> None:
        as_json = self._context.options.as_json
        lines = self._plan.summary(self._plan.job.result)
        summary = printable(with_relative_sources(lines, self._context.caller))
        places = _where_to_look(self._context.run, outcome) if self.is_stored else []
        stream = sys.stdout if self._plan.owns_stdout and not as_json else sys.stderr
        print("", *summary, "", *places, sep="\n", file=stream, flush=True)
        if as_json:
            print(self._document, end="", flush=True)

    def _open(self) -> Run:
        context, plan, options = self._context, self._plan, self._context.options
        if context.parent:
            run = context.parent.open_child(context.recipe, plan.default_name)
        else:
            names = options.experiment, options.run_name, plan.default_name, plan.default_experiment
            run = open_run(context.store, context.recipe, *names)
        run.check_artifacts(REPORT_FILE, "<p>This run has not stored its results yet.</p>")
        return run

    def _write_source(self, capture: Capture, outcome: Outcome) -> Provenance:
        context, repeats = self._context, getattr(self._plan.job.result, "repeats", Repeats())
        workers = {**context.pool.described, **context.described}
        patience_s = _KILLED_PATIENCE_S if outcome.status == "KILLED" else PATIENCE_S
        provenance, snapshot = capture.finish(context.settings, repeats, workers, patience_s)
        with replacing(self._folder / SOURCE_FILE) as partial:
            write_zip(snapshot.files, partial)
        for line in printable(gaps.warnings(cast(dict[str, Any], plain(provenance)))):
            log.info("%s", line)
        return provenance

    def _store(self, outcome: Outcome) -> None:
        run, plan = self._context.run, self._plan
        try:
            self._document = result_json(outcome, {"config": plan.config}, plan.job.result)
            self.outcome = outcome
            record = self._write_views(outcome)
        except Exception as failure:
            with suppress(SamerunError):
                run.end("FAILED")
                run.log(Record(description=[f"FAILED: {failure}"[:1000]]))
            if (self._folder / RESULT_FILE).exists():
                log.info("What was measured is kept in %s", self._folder)
            raise
        pending = PendingRun(run.id, str(run.store), outcome.status, record)
        deliver(run, pending, self._folder, self._context.caller)
        shutil.rmtree(self._folder, ignore_errors=True)
        self.is_stored = True

    def _write_views(self, outcome: Outcome) -> Record:
        """Write the artifacts into the job's folder, result.json first, and return the entries."""
        plan, result = self._plan, self._plan.job.result
        write_atomically(self._folder / RESULT_FILE, self._document.encode())
        tables, record = plan.tables(result), plan.record(result)
        summary = plan.summary(result)
        page = plan.report(result, outcome) if plan.report else summary_page(summary, outcome)
        files = {REPORT_FILE: page, **table_files(tables)}
        record.tags |= table_tags(tables)
        if isinstance(plan.config, WorkerConfig):  # what `auto` came to
            record.params["resolved.threads"] = str(plan.config.threads)
        if device := getattr(result, "device", None):
            record.params["resolved.device"] = device.name
        if self._capture:
            provenance = self._write_source(self._capture, outcome)
            files[PROVENANCE_FILE] = as_json_text(provenance)
            record.tags |= provenance.tags()
        for name, content in {**files, **plan.further_files(outcome, self._context.caller)}.items():
            write_atomically(self._folder / name, _encoded(content))
        ending = [f"{outcome.status}: {outcome.error[:1000]}"] if outcome.error else []
        record.description = [*ending, *summary[:3]]
        finding = "; ".join(ending or summary[1:3])
        record.tags[FINDING_TAG] = " ".join(finding.split())[:1000]
        return record


def _encoded(content: str | bytes) -> bytes:
    return content.encode(errors="replace") if isinstance(content, str) else content


def _where_to_look(run: Run, outcome: Outcome) -> list[str]:
    prefix = f"{folder}/" if (folder := local_folder(run.artifact_uri)) else "the run's artifact "
    lines = [f"Run     {outcome.run_id}, {outcome.status}", f"Report  {prefix}{REPORT_FILE}"]
    if outcome.status == "FAILED":
        lines.append(f"Logs    {prefix}logs")
    serving = "" if run.store.is_server else "`samerun ui` or `make ui`, then "
    return [*lines, f"UI      {serving}{run.store.link(run.experiment_id, run.id)}"]
