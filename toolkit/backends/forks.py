"""The host's end of a template, whose forks start in milliseconds instead of seconds."""

import json
import os
import socket
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from ..core.errors import WorkerError
from ..core.interrupts import shielded
from ..worker.template import PACKET_BYTES
from .process import launch, worker_environment
from .proxy import WorkerSpec

_MODULES_PER_PACKET = 500


def kind_of(spec: WorkerSpec) -> object:
    """Workers of one kind can be forks of one template."""
    return spec.backend.framework, spec.python, spec.threads, dict(spec.backend.environment)


class Template:
    def __init__(self, spec: WorkerSpec, log_path: Path) -> None:
        """Start the process. The caller must `close` it."""
        self.kind = kind_of(spec)
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._socket.settimeout(spec.timeout_s)
        self._imported: set[str] = set()
        self._unanswered = 0
        variables = {
            n: v for n, v in worker_environment(spec, None).items() if n not in spec.variables
        }
        log_path.parent.mkdir(parents=True, exist_ok=True)
        with theirs, log_path.open("ab") as log:
            self._process = launch(spec, theirs, log, variables, "template")

    def import_ahead(self, modules: Sequence[str], variables: Mapping[str, str]) -> None:
        """Return once it is ready to fork."""
        new = [name for name in modules if name not in self._imported]
        self._imported.update(new)
        for at in range(0, len(new) or 1, _MODULES_PER_PACKET):
            self.ask({"modules": new[at : at + _MODULES_PER_PACKET], "variables": dict(variables)})

    def fork(
        self, _: WorkerSpec, channel: socket.socket, log: IO[bytes], variables: Mapping[str, str]
    ) -> "Fork":
        return Fork(self, self.ask({"variables": dict(variables)}, channel.fileno(), log.fileno()))

    def ask(self, request: object, *files: int) -> Any:
        try:
            with shielded():
                socket.send_fds(self._socket, [json.dumps(request).encode()], files)
                self._unanswered += 1
            while self._unanswered:  # more than one, if a signal has broken into a request
                packet = self._socket.recv(PACKET_BYTES)
                self._unanswered -= 1
            return json.loads(packet)
        except (OSError, ValueError) as error:
            raise WorkerError("The process that starts workers died. See template.log.") from error

    def close(self) -> None:
        with shielded():
            self._process.kill()  # and with it its forks
            self._process.wait()
            self._socket.close()


class Fork:
    """It is the template's child, so only that can tell how it has ended."""

    def __init__(self, template: Template, pid: int) -> None:
        self._template, self.pid = template, pid
        self.returncode: int | None = None

    def poll(self) -> int | None:
        if self.returncode is None:
            try:
                self.returncode = self._template.ask({"poll": self.pid})
            except WorkerError:
                self.returncode = -9
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        started = time.monotonic()
        while (code := self.poll()) is None:
            if timeout is not None and time.monotonic() - started > timeout:
                raise subprocess.TimeoutExpired("a worker", timeout)
            time.sleep(0.002)
        return code

    def send_signal(self, sig: int) -> None:
        if self.poll() is None:  # until that has reaped it, the number is still its own
            os.kill(self.pid, sig)
