"""Starts workers side by side, and ends them whatever happens."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..core.errors import SamerunError, WorkerError
from ..worker.server import WorkerInfo
from .forks import Template, kind_of
from .process import ProcessWorker, launch
from .proxy import LocalWorker, Worker, WorkerSpec, begin

Starting = tuple[Worker, Callable[[], WorkerInfo]]


class Pool:
    """The workers of one run. `described` gains an entry for each role that has been started.

    With `in_process`, a side that needs no other interpreter runs in this process. The workers note
    in `usage_folder` what they import and open.
    """

    def __init__(
        self, log_folder: Path, in_process: bool = False, usage_folder: Path | None = None
    ) -> None:
        self._usage_folder = usage_folder
        self._log_folder, self._in_process = log_folder, in_process
        self._early: list[Starting] = []
        self._template: Template | None = None
        self._imports: tuple[list[str], dict[str, str]] = [], {}
        self.described: dict[str, WorkerInfo] = {}
        self._changed_numerics: dict[str, dict[str, Any]] = {}  # by role

    def start_early(self, specs: Sequence[WorkerSpec]) -> None:
        """Let these import their frameworks while the host opens its store."""
        for spec in specs:
            with suppress(SamerunError):  # `running` meets it again, when there is a run to fail
                if spec.python or not (own := spec.backend.installation) or own().built_python():
                    self._early.append(self._start(spec, is_early=True))

    def close(self) -> None:
        while self._early:
            self._early.pop()[0].close()

    def share_imports(self, workers: Sequence[Worker]) -> None:
        """Have a template import ahead the libraries that all of these have needed."""
        if self._can_fork([worker.spec for worker in workers]):
            (first, variables), *others = (worker.session.imports() for worker in workers)
            common = set(first).intersection(*(modules for modules, _ in others))
            self._imports = [name for name in first if name in common], variables

    @contextmanager
    def forking(self, specs: Sequence[WorkerSpec], device: str) -> Iterator[None]:
        """Within, these workers start at once, if they can all be forks of one template.

        Forks share its luck in where code and objects lie. That cancels only among them.
        """
        on_cpu = all((spec.device or device) == "cpu" for spec in specs)
        if not (on_cpu and self._can_fork(specs)):
            yield
            return
        with ExitStack() as stack:
            if not self._template:
                template = Template(specs[0], self._log_folder / "template.log")
                self._template = stack.enter_context(closing(template))
                stack.callback(setattr, self, "_template", None)
            self._template.import_ahead(*self._imports)
            yield

    def _can_fork(self, specs: Sequence[WorkerSpec]) -> bool:
        is_alike = all(kind_of(spec) == kind_of(specs[0]) for spec in specs)
        is_able = sys.platform == "linux" and specs[0].backend.framework == "torch"
        return is_alike and is_able and not any(map(self._is_local, specs))

    def _is_local(self, spec: WorkerSpec) -> bool:
        # A rank finds its group by its variables, which need a process of their own too.
        return self._in_process and not (spec.python or spec.backend.installation or spec.variables)

    @contextmanager
    def running(self, specs: Sequence[WorkerSpec], device: str = "cpu") -> Iterator[list[Worker]]:
        """Yield a fresh worker for each spec, with its framework imported and the device in use."""
        with ExitStack() as stack:
            started = []
            for spec in specs:
                early = next((at for at, e in enumerate(self._early) if e[0].spec == spec), None)
                started.append(self._start(spec) if early is None else self._early.pop(early))
                stack.callback(started[-1][0].close)
            for worker, described in started:
                try:
                    worker.info = described()
                except WorkerError as error:
                    python = worker.spec.python
                    remedy = (
                        f"Check {python}." if python else "`samerun doctor` says how to mend it."
                    )
                    raise WorkerError(f"{error}\n{remedy}") from error
            for worker, _ in started:
                worker.use_device(worker.spec.device or device)
                self._describe(worker, worker.info.numerics)
                stack.callback(self._describe_again, worker)
            yield [worker for worker, _ in started]

    def _describe(self, worker: Worker, numerics: dict[str, Any]) -> None:
        """A setting that has changed in one worker of a role stays noted, whichever come later."""
        first, role = worker.info.numerics, worker.spec.role
        changed = self._changed_numerics.setdefault(role, {})
        changed |= {name: value for name, value in numerics.items() if first.get(name) != value}
        self.described[role] = replace(worker.info, numerics=first | changed)

    def _describe_again(self, worker: Worker) -> None:
        """A model's code may have changed the settings with which the worker started."""
        if worker.alive and not worker.is_busy:
            with suppress(WorkerError):
                self._describe(worker, worker.runner.describe().numerics)

    def _start(self, spec: WorkerSpec, is_early: bool = False) -> Starting:
        if self._is_local(spec):
            worker: Worker = LocalWorker(spec, self._usage_folder)
        else:
            log_path = self._log_folder / f"{spec.log_name or spec.role}.log"
            template = self._template
            start = template.fork if template and template.kind == kind_of(spec) else launch
            worker = ProcessWorker(spec, log_path, self._usage_folder, start)
        backend, more = spec.backend, filter(None, [spec.backend.plugin])
        return worker, begin(worker.session.start, backend.runner, spec.threads, is_early, *more)
