"""A reference and a candidate that outlive their workers: one that dies is started again."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from ...backends.pool import running
from ...backends.process import Worker, WorkerSpec
from ...core.errors import WorkerError


class Crash(Exception):
    """A worker died, hung or failed in a case. Failing to start one is a `WorkerError`."""

    def __init__(self, role: str, error: WorkerError) -> None:
        before, _, after = str(error).partition(" during ")
        cause = after.partition(": ")[2].partition(". If it is")[0].partition(". Try a")[0]
        super().__init__(f"the {role} {before.rpartition(') ')[2]}: {cause.rstrip('.')}")


class Benches:
    def __init__(
        self, specs: Sequence[WorkerSpec], device: str, case_timeout_s: float, steady: bool
    ) -> None:
        self._specs, self._device = specs, device
        self._case_timeout_s, self._steady = case_timeout_s, steady
        self._workers: dict[int, Worker] = {}
        self._stacks: dict[int, ExitStack] = {}

    def worker(self, side: int) -> Worker:
        if side not in self._workers:
            self._stacks[side] = ExitStack()
            (worker,) = self._stacks[side].enter_context(running([self._specs[side]], self._device))
            if self._steady:
                worker.call("steady_allocator")
            worker.spec = replace(worker.spec, timeout_s=self._case_timeout_s)
            self._workers[side] = worker
        return self._workers[side]

    def ask(self, side: int, operation: str, **arguments: Any) -> Any:
        """Call a method of the side's `OpBench`."""
        worker = self.worker(side)
        try:
            return worker.call(f"ops.{operation}", **arguments)
        except WorkerError as error:
            self.discard(side)
            raise Crash(worker.spec.role, error) from error

    def discard(self, side: int) -> None:
        self._workers.pop(side, None)
        self._stacks.pop(side, ExitStack()).close()


@contextmanager
def open_benches(
    specs: Sequence[WorkerSpec], device: str, case_timeout_s: float, steady: bool = False
) -> Iterator[Benches]:
    sides = Benches(specs, device, case_timeout_s, steady)
    with ExitStack() as stack:
        for side in range(len(specs)):
            stack.callback(sides.discard, side)
            sides.worker(side)
        yield sides
