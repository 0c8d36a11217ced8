"""Starts workers side by side, and ends them whatever happens."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from ..core.errors import SamerunError, WorkerError
from ..worker.server import WorkerInfo
from .process import ProcessWorker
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
        self.described: dict[str, WorkerInfo] = {}

    def start_early(self, specs: Sequence[WorkerSpec]) -> None:
        """Let these import their frameworks while the host opens its store."""
        for spec in specs:
            with suppress(SamerunError):  # `running` meets it again, when there is a run to fail
                if spec.python or not (own := spec.backend.installation) or own().built_python():
                    self._early.append(self._start(spec, is_early=True))

    def close(self) -> None:
        while self._early:
            self._early.pop()[0].close()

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
                gpu = worker.runner.use_device(worker.spec.device or device)
                worker.info = replace(worker.info, gpu=gpu)
                self.described[worker.spec.role] = worker.info
            yield [worker for worker, _ in started]

    def _start(self, spec: WorkerSpec, is_early: bool = False) -> Starting:
        # A rank finds its group by its variables, which need a process of their own too.
        if self._in_process and not (spec.python or spec.backend.installation or spec.variables):
            worker: Worker = LocalWorker(spec, self._usage_folder)
        else:
            log_path = self._log_folder / f"{spec.log_name or spec.role}.log"
            worker = ProcessWorker(spec, log_path, self._usage_folder)
        return worker, begin(worker.session.start, spec.backend.runner, spec.threads, is_early)
