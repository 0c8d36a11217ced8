"""A reference and a candidate that outlive their workers: one that dies is started again."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Concatenate, ParamSpec, Self, TypeVar, cast

from ...backends.cores import OneCore
from ...backends.pool import Pool
from ...backends.proxy import Worker, WorkerSpec
from ...core.errors import WorkerError
from ...worker.stopwatch import Block
from .calls import Call
from .worker import OpBench, SeenCall

P = ParamSpec("P")
T = TypeVar("T")


class Crash(Exception):
    """A worker died, hung or failed in a case. Failing to start one is a `WorkerError`."""

    def __init__(self, role: str, error: WorkerError) -> None:
        before, _, after = str(error).partition(" during ")
        cause = after.partition(": ")[2].partition(". If it is")[0].partition(". Try a")[0]
        super().__init__(f"the {role} {before.rpartition(') ')[2]}: {cause.rstrip('.')}")


@dataclass
class Benches:
    pool: Pool
    specs: Sequence[WorkerSpec]
    device: str
    case_timeout_s: float
    steady: bool = False
    _open: dict[int, tuple[OpBench, ExitStack, Worker]] = field(default_factory=dict)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.push(self)
            for side in range(len(self.specs)):
                self._bench(side)
            stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        for side in list(self._open):
            self.discard(side)

    def ask(
        self, side: int, method: Callable[Concatenate[OpBench, P], T], *a: P.args, **k: P.kwargs
    ) -> T:
        """Call a method of `OpBench` on that side."""
        bench = self._bench(side)
        try:
            return cast(T, getattr(bench, method.__name__)(*a, **k))
        except WorkerError as error:
            self.discard(side)
            raise Crash(self.specs[side].role, error) from error

    def observe(self, side: int, call: Call, seed: int) -> SeenCall:
        if (seen := self.ask(side, OpBench.observe, call, seed)).is_fatal:
            self.discard(side)
        return seen

    def timed_sides(self) -> list[Callable[[int], Block]]:
        def block(side: int, calls: int) -> Block:
            worker = self._open[side][2]
            return core.turn(worker, lambda n: self.ask(side, OpBench.time_block, n), calls)

        core = OneCore()
        return [partial(block, side) for side in (0, 1)]

    def discard(self, side: int) -> None:
        if side in self._open:
            self._open.pop(side)[1].close()

    def _bench(self, side: int) -> OpBench:
        if side not in self._open:
            with ExitStack() as stack:
                (worker,) = stack.enter_context(self.pool.running([self.specs[side]], self.device))
                if self.steady:
                    worker.session.steady_allocator()
                self._open[side] = worker.attach(OpBench), stack.pop_all(), worker
            worker.spec = replace(worker.spec, timeout_s=self.case_timeout_s)
        return self._open[side][0]
