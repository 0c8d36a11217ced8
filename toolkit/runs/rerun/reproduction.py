"""Runs a stored run again, in a process of its own, and judges the outcome."""

import logging
import os
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ...core.errors import InputError, SamerunError
from ...core.files import scratch
from ...core.interrupts import shielded
from ...core.job import Job
from ...core.records import Record
from ...provenance import handover
from ...tracking.runs import Run
from ...tracking.stored import StoredRun, read_run
from ..context import PID_VARIABLE, RunContext
from . import containers
from .causes import recorded_device
from .explanation import Explanation, explain
from .staging import StagedRun, rebuild, set_stage

log = logging.getLogger(__name__)

# Not PYTHONPATH, which the workers would inherit.
_START = (
    "import sys; sys.path.insert(0, sys.argv.pop(1)); "
    "from recipes.cli import main; main(prog_name='samerun')"
)
_PATIENCE_S = 120  # for a stopped rerun to store what it has


@dataclass(frozen=True)
class ReproduceConfig:
    original: StoredRun
    current_code: bool
    rebuild_env: bool
    in_image: bool
    overrides: dict[str, str]  # settings that the user gives the rerun
    files: dict[str, Path]
    gpus: bool = True  # are passed to the image


class Reproduction(Job[Explanation]):
    def __init__(self, config: ReproduceConfig, context: RunContext) -> None:
        self.result = Explanation(config.original.id)
        self._config, self._context = config, context

    def run(self) -> Explanation:
        config, original = self._config, self._config.original
        python, settings = Path(sys.executable), self._settings()
        if config.rebuild_env:
            python, pythons = rebuild(original.provenance)
            settings |= pythons
        recipe = original.result["recipe"]
        arguments = [recipe, *(f"--{n.replace('_', '-')}={text}" for n, text in settings.items())]
        with scratch() as made:
            folder = made.resolve()
            stage = set_stage(
                original, config.files, folder, self._context.caller, config.current_code
            )
            stage.handover.options.extend(original.provenance["settings"])
            stage.handover.write(folder / "handover.json")
            child = self._context.run.open_child(recipe, f"{original.name} (rerun)")
            self.note(after_run_id=child.id)
            child.log(Record(tags={"samerun.reproduces": original.id}))
            log.info(
                "Running it again with %s code", "today's" if config.current_code else "its own"
            )
            code = self._rerun(child, python, arguments, stage, folder)
        try:
            rerun = read_run(child.store, child.id)
        except InputError:
            rerun = None
        if rerun is None or (code and original.result["status"] == "FINISHED"):
            raise SamerunError(f"The rerun could not be done. It says why above.{self._hint()}")
        self.result = explain(original, rerun)
        return self.result

    def _settings(self) -> dict[str, str]:
        """Return the options as typed. `auto` threads and device become what they came to."""
        original = self._config.original
        settings = dict(original.provenance["settings"])
        config = original.result["config"]
        if "threads" in settings and (threads := config.get("models", [config])[0].get("threads")):
            settings["threads"] = str(threads)
        if settings.get("device") == "auto" and (device := recorded_device(original)):
            settings["device"] = device
        return settings | self._config.overrides

    def _rerun(
        self, child: Run, python: Path, arguments: list[str], stage: StagedRun, folder: Path
    ) -> int:
        variables = {
            "MLFLOW_RUN_ID": child.id,
            "MLFLOW_TRACKING_URI": child.store.uri,
            "PYTHONDONTWRITEBYTECODE": "1",  # today's code is in the user's tree
            handover.VARIABLE: str(folder / "handover.json"),
        }
        start = ["-P", "-c", _START, str(stage.code), *arguments]
        try:
            if not self._config.in_image:
                return _run_process([str(python), *start], stage.working_folder, variables)
            job = containers.Container(
                self._config.original.provenance["image"],
                ["python", *start],
                stage.working_folder,
                variables,
                writable=[folder, self._context.caller],
                readable=[
                    stage.code,
                    *map(containers.home_of, self._config.files.values()),
                    *stage.data,
                ],
                gpus=self._config.gpus,
            )
            return containers.run(job, child.store, [child.artifact_uri], to_stderr=True)
        finally:
            with shielded():
                child.fail_if_running()

    def _hint(self) -> str:
        source = self._config.original.provenance["source"]
        if self._config.current_code or not (source["left_out"] or source["masked"]):
            return ""
        return " If it lacks a file: the run's provenance.json lists what its snapshot left out."


def _run_process(command: list[str], folder: Path, variables: Mapping[str, str]) -> int:
    """Run it with all its output on standard error. It ends with us, even after SIGKILL."""
    # This tells it that we launched it, as `mlflow run` does.
    environment = {**os.environ, **variables, PID_VARIABLE: str(os.getpid())}
    with subprocess.Popen(
        command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=sys.__stderr__
    ) as process:
        try:
            return process.wait()
        finally:
            with shielded():
                process.terminate()
                try:
                    process.wait(_PATIENCE_S)
                except subprocess.TimeoutExpired:
                    process.kill()
