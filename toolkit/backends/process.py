"""The host's end of one worker process."""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..core.errors import InputError, WorkerError, WorkerExhausted
from ..core.interrupts import shielded
from ..worker import wire
from .registry import Backend

_BOOT = Path(__file__).parent / "worker" / "boot.py"
_POLL_S = 0.5


@dataclass(frozen=True)
class WorkerSpec:
    """All that is needed to start a side's worker, as often as wanted."""

    role: str
    backend: Backend
    threads: int
    timeout_s: float  # for one request
    log_path: Path
    python: Path | None = None  # instead of the backend's own
    is_named: bool = True  # in the message about a user's mistake
    variables: Mapping[str, str] = field(default_factory=dict)
    less_memory: str = "Try a smaller --batch-size or --input-shape."


def _environment(spec: WorkerSpec) -> dict[str, str]:
    threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(spec.threads))
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONHOME"}
    return {
        **inherited,
        **threads,
        "NVIDIA_TF32_OVERRIDE": "0",  # binds cuBLAS and cuDNN, whatever a framework asks for
        "PYTHONUNBUFFERED": "1",  # so that the log is whole after an abort
        **spec.backend.environment,
        **spec.variables,
    }


class Worker:
    """A running worker. Requests go over a private socket; what it prints goes to its log."""

    def __init__(self, spec: WorkerSpec) -> None:
        """Start the process. The caller must `close` it."""
        self.spec = spec
        self.info: dict[str, Any] = {}
        self._operation = ""
        self._deadline = 0.0
        python = spec.python or spec.backend.python()
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(_POLL_S)
        spec.log_path.parent.mkdir(parents=True, exist_ok=True)
        with theirs, spec.log_path.open("ab") as log:
            try:
                self._process = subprocess.Popen(
                    [python, _BOOT, str(theirs.fileno()), str(os.getpid())],
                    pass_fds=[theirs.fileno()],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    env=_environment(spec),
                    start_new_session=True,  # Ctrl-C is for the host, which then ends the workers
                )
            except OSError as error:
                self._socket.close()
                raise WorkerError(f"{self} could not start {python}: {error.strerror}.") from error

    def __str__(self) -> str:
        return f"The {self.spec.role} worker ({self.spec.backend.name})"

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def call(self, operation: str, **arguments: Any) -> Any:
        """Run one of the worker's `Operations` and return its value."""
        self.submit(operation, **arguments)
        return self.result()

    def submit(self, operation: str, **arguments: Any) -> None:
        """Start an operation, so that another worker can work meanwhile."""
        self._operation = operation.rpartition(".")[2]
        self._deadline = time.monotonic() + self.spec.timeout_s
        wire.send(self._write, {"operation": operation, "arguments": arguments})

    def result(self) -> Any:
        """Wait for the operation that was submitted."""
        reply = wire.receive(lambda view: self._transfer(self._socket.recv_into, view))
        if "failure" not in reply:
            return reply["value"]
        message = reply["message"]
        if reply["failure"] == "mistake":
            side = f"{self.spec.role.capitalize()} ({self.spec.backend.name}): "
            raise InputError(side * self.spec.is_named + message)
        if reply["failure"] == "memory":
            detail = f"{message}. {self.spec.less_memory}"
            raise self._failure("ran out of memory", detail, WorkerExhausted)
        raise self._failure("failed", message)

    def close(self) -> None:
        """End the worker and whatever it started. It holds nothing that needs saving."""
        with shielded():
            if self._socket.fileno() != -1:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self.pid, signal.SIGKILL)
                self._process.wait()
                self._socket.close()

    def _write(self, view: memoryview) -> None:
        while len(view):
            view = view[self._transfer(self._socket.send, view) :]

    def _transfer(self, move: Callable[[memoryview], int], view: memoryview) -> int:
        """Move some bytes, or raise `WorkerError` once it is clear that none will move."""
        while True:
            try:
                if count := move(view):
                    return count
                raise self._death()
            except ConnectionError:
                raise self._death() from None
            except TimeoutError:
                if not self.alive:  # a process that it forked may hold the socket open
                    raise self._death() from None
                if time.monotonic() > self._deadline:
                    raise self._hang() from None

    def _failure(
        self, what: str, detail: str, kind: type[WorkerError] = WorkerError
    ) -> WorkerError:
        return kind(f"{self} {what} during {self._operation!r}: {detail}")

    def _hang(self) -> WorkerError:
        self._process.send_signal(signal.SIGUSR1)  # it writes its Python stack to the log
        time.sleep(0.3)
        self.close()
        detail = f"no answer in {self.spec.timeout_s:g} s. If it is only slow, raise --timeout."
        return self._failure("hung", detail, WorkerExhausted)

    def _death(self) -> WorkerError:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout=10)
        self.close()
        code = self._process.returncode
        if code == -signal.SIGKILL:
            detail = f"SIGKILL, which most often means that memory ran out. {self.spec.less_memory}"
            return self._failure("died", detail, WorkerExhausted)
        if code < 0:
            detail = f"signal {-code} ({signal.strsignal(-code)})."
        else:
            detail = f"exit status {code}."
        return self._failure("died", detail)
