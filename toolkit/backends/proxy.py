"""The host's handle on a worker. Its objects are called through proxies that have their types."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

from ..core.errors import InputError, WorkerError, WorkerExhausted
from ..core.usage import recording
from ..worker.protocols import Converter, Graph, Inspectable, Runner, Trainable
from ..worker.runners.eager.adapter import Adapter
from ..worker.runners.eager.runner import EagerRunner
from ..worker.server import Failure, Request, Session, WorkerInfo
from .registry import Backend

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True)
class WorkerSpec:
    """All that is needed to start a side's worker, as often as wanted."""

    role: str
    backend: Backend
    threads: int
    timeout_s: float  # for one request
    python: Path | None = None  # instead of the backend's own
    is_named: bool = True  # in the message about a user's mistake
    variables: Mapping[str, str] = field(default_factory=dict)
    log_name: str | None = None  # instead of the role
    less_memory: str = "Try a smaller --batch-size or --input-shape."
    device: str | None = None  # instead of the one that all workers of a run share
    gpu: int | None = None  # a rank's own, by its index


class Worker(ABC):
    """One runner, wherever it is. It takes one request at a time."""

    info: WorkerInfo  # once it has started
    pid: int
    alive: bool
    next_core: int | None = None  # on which it is to start its next request

    def __init__(self, spec: WorkerSpec) -> None:
        self.spec = spec
        self.session = cast(Session, _Proxy(self, 0))
        self.runner = cast(Runner, _Proxy(self, 1))
        self.is_busy = False  # it owes an answer
        self._method = ""  # of the request in hand

    def __str__(self) -> str:
        return f"The {self.spec.role} worker ({self.spec.backend.name})"

    def core(self) -> int | None:
        """Return the one on which it last ran, where that can be known and matters."""
        return None

    def can(self, protocol: type) -> bool:
        return protocol.__name__ in self.info.protocols

    @property
    def trainable(self) -> Trainable:
        return cast(Trainable, self._needing(Trainable))

    @property
    def inspectable(self) -> Inspectable:
        return cast(Inspectable, self._needing(Inspectable))

    @property
    def graph(self) -> Graph:
        return cast(Graph, self._needing(Graph))

    @property
    def converter(self) -> Converter:
        return cast(Converter, self._needing(Converter))

    @property
    def eager(self) -> EagerRunner:
        """The runner of a framework with PyTorch's API."""
        return cast(EagerRunner, self._needing(EagerRunner))

    def use_device(self, device: str) -> None:
        if device == "cuda" and self.spec.gpu is not None:
            self.eager.choose_gpu(self.spec.gpu)
        self.info = replace(self.info, gpu=self.runner.use_device(device))

    def attach(self, make: Callable[[Adapter], T], needs: type = EagerRunner) -> T:
        """Have the worker make an object from such a runner, and return a proxy of that."""
        self._needing(needs)
        return cast(T, _Proxy(self, self.session.attach(make)))

    def submit(self, request: Request) -> Callable[[], Any]:
        """Return a function that waits for the answer."""
        self._method, self.is_busy = request.method, True
        self._send(request)
        return self._answer

    @abstractmethod
    def close(self) -> None:
        """End the worker and whatever it started. It holds nothing that needs saving."""

    @abstractmethod
    def _send(self, request: Request) -> None: ...

    @abstractmethod
    def _receive(self) -> Any: ...

    def _needing(self, protocol: type) -> Runner:
        if not self.can(protocol):
            name = self.spec.backend.name
            raise InputError(f"This needs a side that is {protocol.__name__}, and {name} is not.")
        return self.runner

    def _answer(self) -> Any:
        reply, self.is_busy = self._receive(), False
        if not isinstance(reply, Failure):
            return reply
        if reply.kind == "input":
            side = f"{self.spec.role.capitalize()} ({self.spec.backend.name}): "
            raise InputError(side + reply.message if self.spec.is_named else reply.message)
        if reply.kind == "memory":
            detail = f"{reply.message}. {self.spec.less_memory}"
            raise self._failure("ran out of memory", detail, WorkerExhausted)
        if reply.kind == "context":
            self.close()  # so that whoever goes on starts another
        raise self._failure("failed", reply.message)

    def _failure(
        self, what: str, detail: str, kind: type[WorkerError] = WorkerError
    ) -> WorkerError:
        return kind(f"{self} {what} during {self._method!r}: {detail}")


class LocalWorker(Worker):
    """A runner in this process, whose threads, generators and allocator it shares.

    It starts at once. Nothing guards against a crash or a hang, and nothing is kept as a log.
    """

    def __init__(self, spec: WorkerSpec, usage_folder: Path | None = None) -> None:
        super().__init__(spec)
        self._usage_folder = usage_folder
        self.pid, self.alive, self._session = os.getpid(), True, Session()

    def close(self) -> None:
        self.alive = False
        self._session.targets.clear()

    def _send(self, request: Request) -> None:
        self._request = request

    def _receive(self) -> Any:
        # Not the modules that this process has already: importing them again opens no file.
        with recording(str(self._usage_folder)) if self._usage_folder else nullcontext():
            return self._session.answer(self._request)


@dataclass(frozen=True)
class _Proxy:
    """An object in a worker, or with `_method` one of its methods."""

    _worker: Worker
    _target: int
    _method: str = ""

    def __getattr__(self, method: str) -> "_Proxy":
        return _Proxy(self._worker, self._target, method)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return begin(self, *args, **kwargs)()


def begin(method: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Callable[[], T]:
    """Start a call, so that another worker can work meanwhile. Return what waits for its value."""
    if not isinstance(method, _Proxy):
        return partial(method, *args, **kwargs)
    return method._worker.submit(Request(method._target, method._method, args, kwargs))


def collect(begun: Iterable[Callable[[], T]]) -> list[T]:
    """Wait for each call. A user's mistake leaves all the workers ready for more."""
    values, mistakes = [], []
    for wait in list(begun):
        try:
            values.append(wait())
        except InputError as mistake:
            mistakes.append(mistake)
    if mistakes:
        raise mistakes[0]
    return values


def together(methods: Iterable[Callable[P, T]]) -> Callable[P, list[T]]:
    """Return a function that calls them all at once. Not for anything that is timed."""
    listed = list(methods)
    return lambda *args, **kwargs: collect(begin(method, *args, **kwargs) for method in listed)
