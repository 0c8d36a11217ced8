"""Stores each trial as it ends, so that the same command can go on after any interruption."""

import hashlib
import json
import os

from ...core.errors import SamerunError
from ...core.records import Record
from ...core.result_file import as_json_text
from ...provenance import machine
from ...provenance.user_files import digest
from ...runs.context import RunContext
from ...tracking.stored import fetch_folder, read_document, unfinished_run
from .result import CommitTrial

_FOLDER, _FILE, _VERSION = "search", "trials.json", 1
_TAG = "bisect.search"


class Journal:
    def __init__(self, context: RunContext) -> None:
        """Take over the trials of the last equal search, if that did not finish."""
        self._run, self._folder = context.run, context.scratch_folder()
        key = _key(context)
        self.resumes = unfinished_run(context.store, _TAG, key)
        self.trials: list[CommitTrial] = []
        if self.resumes:
            path = fetch_folder(context.store, self.resumes, _FOLDER, self._folder) / _FILE
            content = read_document(path if path.exists() else None, "trials_version", _VERSION)
            try:
                earlier = list(map(CommitTrial.stored, content.get("trials", ())))
            except (KeyError, TypeError, AttributeError) as error:
                raise SamerunError(
                    f"{_FILE} of run {self.resumes} is damaged. Delete the run."
                ) from error
            # What kept a commit from building may have been mended since.
            self.trials = [trial for trial in earlier if trial.state != "skipped"]
        self._store()
        self._run.log(Record(tags={_TAG: key}))

    def add(self, trial: CommitTrial) -> None:
        self.trials.append(trial)
        self._store()

    def _store(self) -> None:
        document = as_json_text({"trials_version": _VERSION, "trials": self.trials})
        (path := self._folder / _FILE).write_text(document)
        self._run.replace_file(path, _FOLDER)


def _key(context: RunContext) -> str:
    """The settings name both commits in full. A longer budget does not spoil earlier trials."""
    settings = {name: text for name, text in context.settings.items() if name != "time_budget"}
    files = {name: digest(path) for name, path in context.located.items() if os.path.isfile(path)}
    facts = [settings, files, machine.host_name()]
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()
