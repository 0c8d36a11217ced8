"""Runs the user's command as if samerun were not there: its streams, terminal and signals."""

import ctypes
import resource
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ...core.errors import InputError

STOP_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGKILL, signal.SIGTERM)
_PASSED_ON = (*(s for s in STOP_SIGNALS if s != signal.SIGKILL), signal.SIGUSR1, signal.SIGUSR2)
_WITNESS_S = 0.1  # for it to die of a signal that it has been sent
_PR_SET_PDEATHSIG = 1


def run_in_foreground(
    command: Sequence[str], folder: Path, environment: Mapping[str, str], stdout: int | None
) -> tuple[int, int | None]:
    """Return its returncode, and the last signal that asked it to stop.

    It stays in our process group, so Ctrl-C and Ctrl-Z reach it by themselves. A signal that
    only this process got is passed on. A witness in the group tells which of the two it was.
    """
    witness, script, received = _witness(), None, []

    def pass_on(number: int, _frame: object) -> None:
        nonlocal witness
        received.append(number)
        try:
            witness.wait(_WITNESS_S)
            witness.communicate()
            witness = _witness()
        except subprocess.TimeoutExpired:
            if script:
                script.send_signal(number)

    handled = [number for number in _PASSED_ON if signal.getsignal(number) is not signal.SIG_IGN]
    previous = {number: signal.signal(number, pass_on) for number in handled}
    try:
        try:
            script = subprocess.Popen(
                command,
                cwd=folder,
                env=environment,
                stdout=stdout,
                close_fds=False,  # a shell may have given it more than three
                preexec_fn=dying_with_us(),
            )
        except OSError as error:
            raise InputError(f"{command[0]} cannot be run: {error.strerror}.") from error
        for number in list(received):  # they came before it could get them
            script.send_signal(number)
        code = script.wait()
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        witness.communicate()
    return code, next((number for number in reversed(received) if number in STOP_SIGNALS), None)


def _witness() -> subprocess.Popen[bytes]:
    return subprocess.Popen(["/bin/sh", "-c", "trap exit QUIT; read _"], stdin=subprocess.PIPE)


def dying_with_us() -> Callable[[], object] | None:
    """Return what makes a child get the one signal that we cannot pass on."""
    if sys.platform != "linux":
        return None
    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def die_of(number: int) -> None:
    """End as the script did, so that a shell's loop stops at Ctrl-C."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
