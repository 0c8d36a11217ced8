"""Runs a recipe's work inside an MLflow run, and keeps what it measured however it ends."""

import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, Protocol, TypeVar

import click

from recipes.launcher import caller_folder, launcher_pid
from recipes.options import RunOptions, typed_settings
from toolkit import __version__
from toolkit.errors import CheckFailed, SamerunError
from toolkit.interrupts import allow_interrupts, shielded
from toolkit.outcome import Outcome, Status
from toolkit.report.terminal import where_to_look
from toolkit.tracking.records import Record
from toolkit.tracking.result_file import RESULT_FILE, result_json
from toolkit.tracking.runs import Run, open_run
from toolkit.tracking.status_keeper import keep_status
from toolkit.tracking.store import Store

REPORT_FILE = "report.html"

R = TypeVar("R")


class Job(Protocol[R]):
    """Work whose `result` is a dataclass that is valid at any moment."""

    result: R

    def run(self) -> R: ...


@dataclass(frozen=True)
class Plan(Generic[R]):
    """What a recipe hands over: its work, and its views of the result."""

    default_name: str
    config: object
    job: Callable[[Path], Job[R]]  # what it writes under that folder becomes an artifact
    record: Callable[[R], Record]
    summary: Callable[[R], list[str]]  # a title, then the two lines that describe the run
    report: Callable[[R, Outcome], str]
    complaint: Callable[[R], str | None]  # why --check fails, if it does


def execute(plan: Plan[R], options: RunOptions) -> None:
    """Do the work as a run. Whatever goes wrong is raised once the run has been stored."""
    recipe = str(click.get_current_context().command.name)
    folder = Path(tempfile.mkdtemp(prefix="samerun-"))
    job, store = plan.job(folder), Store.locate(caller_folder())
    status: Status = "FINISHED"
    run, error, complaint = None, None, None
    try:
        with shielded():
            run = open_run(store, recipe, options.experiment, options.run_name, plan.default_name)
            run.log_options(typed_settings())
        allow_interrupts()
        result = job.run()
        complaint = plan.complaint(result) if options.check else None
    except KeyboardInterrupt as interrupt:
        status, error = "KILLED", f"Stopped by {interrupt}."
        raise
    except BaseException as failure:
        status, error = "FAILED", str(failure) or type(failure).__name__
        raise
    finally:
        with shielded():
            if run:
                outcome = Outcome(recipe, run.id, status, error, __version__)
                _conclude(plan, job.result, run, outcome, folder, options.as_json)
                if (status == "KILLED" or complaint) and launcher_pid() == os.getppid():
                    keep_status(store, run.id, status, os.getppid())
            shutil.rmtree(folder, ignore_errors=True)
    if complaint:
        raise CheckFailed(f"--check failed: {complaint}.")


def _conclude(
    plan: Plan[R], result: R, run: Run, outcome: Outcome, folder: Path, as_json: bool
) -> None:
    try:
        document = result_json(outcome, {"config": plan.config}, result)
        (folder / RESULT_FILE).write_text(document)
        (folder / REPORT_FILE).write_text(plan.report(result, outcome), "utf-8", "replace")
        summary, record = plan.summary(result), plan.record(result)
        ending = [f"{outcome.status}: {outcome.error[:1000]}"] if outcome.error else []
        record.description = [*ending, *summary[:3]]
        run.log_folder(folder)
        run.log(record)
        run.log_children(record.children, outcome.status)
        run.end(outcome.status)
    except Exception as failure:
        with suppress(SamerunError):
            run.end("FAILED")
        if not isinstance(failure, (SamerunError, OSError)):
            raise
        raise SamerunError(f"{failure}\nWhat was measured is kept in {folder}.") from failure
    link = run.store.link(run.experiment_id, run.id)
    places = where_to_look(outcome, link, run.store.is_server, run.artifact_uri, REPORT_FILE)
    click.echo("\n".join(["", *summary, "", *places]), err=as_json)
    if as_json:
        click.echo(document, nl=False)
