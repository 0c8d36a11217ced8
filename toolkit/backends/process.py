"""The host's end of one worker process."""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Protocol

import psutil

from ..core.errors import WorkerError, WorkerExhausted
from ..core.interrupts import shielded
from ..worker import wire
from ..worker.server import Request
from ..worker.watching import USAGE_VARIABLE
from .proxy import Worker, WorkerSpec

_BOOT = Path(wire.__file__).with_name("boot.py")
_POLL_S = 0.5


def worker_environment(spec: WorkerSpec, usage_folder: Path | None) -> dict[str, str]:
    threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(spec.threads))
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONHOME"}
    return {
        **inherited,
        **threads,
        "NVIDIA_TF32_OVERRIDE": "0",  # binds cuBLAS and cuDNN, whatever a framework asks for
        "PYTHONUNBUFFERED": "1",  # so that the log is whole after an abort
        USAGE_VARIABLE: str(usage_folder or ""),
        **spec.backend.environment,
        **spec.variables,
    }


class Process(Protocol):
    """What a worker needs of `Popen`."""

    pid: int

    def poll(self) -> int | None: ...
    def wait(self, timeout: float | None = None) -> int: ...
    def send_signal(self, sig: int) -> None: ...


Launch = Callable[[WorkerSpec, socket.socket, IO[bytes], Mapping[str, str]], Process]


def launch(
    spec: WorkerSpec,
    channel: socket.socket,
    log: IO[bytes],
    variables: Mapping[str, str],
    *arguments: str,
) -> subprocess.Popen[bytes]:
    python = spec.python or spec.backend.python()
    try:
        return subprocess.Popen(
            [python, _BOOT, str(channel.fileno()), str(os.getpid()), *arguments],
            pass_fds=[channel.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=variables,
            start_new_session=True,  # Ctrl-C is for the host, which then ends the workers
        )
    except OSError as error:
        who = f"The {spec.role} worker ({spec.backend.name})"
        raise WorkerError(f"{who} could not start {python}: {error.strerror}.") from error


class ProcessWorker(Worker):
    """Requests go over a private socket, and what it prints goes to its log."""

    def __init__(
        self,
        spec: WorkerSpec,
        log_path: Path,
        usage_folder: Path | None = None,
        start: Launch = launch,
    ) -> None:
        """Start the process. The caller must `close` it."""
        super().__init__(spec)
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(_POLL_S)
        log_path.parent.mkdir(parents=True, exist_ok=True)
        with theirs, log_path.open("ab") as log, ExitStack() as on_failure:
            on_failure.enter_context(self._socket)
            self._process = start(spec, theirs, log, worker_environment(spec, usage_folder))
            on_failure.pop_all()
        self.pid = self._process.pid

    @property
    def alive(self) -> bool:  # type: ignore[override]
        return self._process.poll() is None

    def _send(self, request: Request) -> None:
        self._deadline = time.monotonic() + self.spec.timeout_s
        with self._woken_on(self.next_core):
            self.next_core = None
            wire.send(self._write, request)

    def core(self) -> int | None:
        with suppress(psutil.Error, AttributeError):  # it has ended, or this is not Linux
            return psutil.Process(self.pid).cpu_num()
        return None

    @contextmanager
    def _woken_on(self, core: int | None) -> Iterator[None]:
        with ExitStack() as stack:
            with suppress(OSError):
                if core is not None and core in (allowed := os.sched_getaffinity(self.pid)):
                    os.sched_setaffinity(self.pid, {core})
                    stack.enter_context(suppress(ProcessLookupError))
                    stack.callback(os.sched_setaffinity, self.pid, allowed)
            yield

    def _receive(self) -> Any:
        return wire.receive(lambda view: self._transfer(self._socket.recv_into, view))

    def close(self) -> None:
        with shielded():
            if self._socket.fileno() != -1:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self.pid, signal.SIGKILL)
                self._process.send_signal(signal.SIGKILL)  # a new fork has no group yet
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
        code = self._process.wait()
        if code == -signal.SIGKILL:
            detail = f"SIGKILL, which most often means that memory ran out. {self.spec.less_memory}"
            return self._failure("died", detail, WorkerExhausted)
        if code < 0:
            detail = f"signal {-code} ({signal.strsignal(-code)})."
        else:
            detail = f"exit status {code}."
        return self._failure("died", detail)
