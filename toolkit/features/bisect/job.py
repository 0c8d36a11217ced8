"""A search through commits from start to end."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from ...backends.devices import choose_device
from ...core.errors import InputError, SamerunError, WorkerError
from ...core.files import scratch
from ...core.job import Job
from ...provenance.revisions import Commit
from ...provenance.secrets import masked
from ...runs.context import RunContext
from ..compare.base import History
from . import trials
from .config import BisectConfig
from .journal import Journal
from .result import BisectResult, CommitTrial, Purpose
from .search import Conclusion, find_change

log = logging.getLogger(__name__)


class Bisection(Job[BisectResult]):
    def __init__(self, config: BisectConfig, history: History, context: RunContext) -> None:
        self._config, self._history, self._context = config, history, context
        self._path = history.repository.path(config.good, config.bad)
        self.result = BisectResult(commits=tuple(commit.id for commit in self._path))

    def run(self) -> BisectResult:
        config, pool = self._config, self._context.pool
        self._journal = journal = Journal(self._context)
        self.note(trials=tuple(journal.trials), resumes=journal.resumes)
        if journal.resumes:
            log.info(
                "Going on from run %s, which made %d trials", journal.resumes, len(journal.trials)
            )
        device = choose_device(pool, config.comparison.device, config.comparison.sides)
        self.note(device=device)
        self._comparison = replace(config.comparison, device=device.name)
        log.info("Searching %d commits on %s", len(self._path) - 1, config.on)
        # Any variable gives a side a process of its own, as a commit's will.
        sides = [replace(spec, variables={"": ""}) for spec in self._comparison.sides]
        with pool.forking(sides, device.name):
            attempts = 2 if config.on == "speed" else 1
            found = find_change(
                self._path, self._test, self._history.repository.branch_of, attempts
            )
        self._conclude(found)
        return self.result

    def _test(
        self,
        against: Commit,
        commit: Commit,
        purpose: Purpose,
        attempt: int,
        ends: CommitTrial | None,
    ) -> CommitTrial:
        trial = CommitTrial(
            commit=commit.id,
            subject=commit.subject,
            against=against.id,
            purpose=purpose,
            attempt=attempt,
        )
        if known := next((t for t in self._journal.trials if t.key == trial.key), None):
            return known
        try:
            trial = self._try(trial, against, commit, ends)
        except (InputError, WorkerError) as error:
            if (against, commit, purpose) == (self._path[0], self._path[-1], "ends"):
                raise
            trial = replace(trial, reason=masked(str(error), is_code=True)[:1000])
        log.info("%s against %s is %s. %s", commit, against, trial.state, trial.reason)
        self._journal.add(trial)
        self.note(trials=tuple(self._journal.trials))
        return trial

    def _try(
        self, trial: CommitTrial, against: Commit, commit: Commit, ends: CommitTrial | None
    ) -> CommitTrial:
        with scratch() as earlier, scratch() as later, _quietly():
            try:
                base = self._history.lay_out(against, earlier)
                head = self._history.lay_out(commit, later, side=1)
                config, pool = replace(self._comparison, base=base, head=head), self._context.pool
                if self._config.on == "parity":
                    return trials.on_parity(trial, config, pool)
                return trials.on_speed(trial, config, pool, ends)
            except SamerunError as error:
                text = (
                    str(error)
                    .replace(f"{earlier}/", f"{against}:")
                    .replace(f"{later}/", f"{commit}:")
                )
                raise type(error)(text) from error

    def _conclude(self, found: Conclusion) -> None:
        evidence, suspects = found.evidence, found.suspects
        if not suspects:
            self.note(reason=_without_culprit(evidence, self._config.on))
            return
        self.note(evidence=evidence, layer=evidence.layer, source=evidence.source)
        self.note(reason=evidence.reason, merged_by=found.merged_by and found.merged_by.id)
        if len(suspects) == 1:
            self.note(culprit=suspects[0].id, subject=suspects[0].subject)
        else:
            self.note(suspects=tuple(commit.id for commit in suspects))


def _without_culprit(trial: CommitTrial, on: str) -> str:
    if trial.purpose == "ends":
        return f"the bad commit against the good one is {trial.reason}"
    change = "slowdown" if on == "speed" else "change"
    return (
        f"the {change} is there, but may have built up over many commits. The search ends at "
        f"{trial.commit[:10]}, which against {trial.against[:10]} is {trial.reason}"
    )


@contextmanager
def _quietly() -> Iterator[None]:
    """A comparison tells of each of its steps, which would bury the search's own lines."""
    logger = logging.getLogger(__name__.partition(".")[0])
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        logger.setLevel(level)
