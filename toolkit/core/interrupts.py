"""Turns Ctrl-C, SIGTERM and a hang-up into one exception, and shields clean-up from them."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


class Interrupted(KeyboardInterrupt):
    """A signal asked the command to stop."""

    def __init__(self, signum: int) -> None:
        super().__init__(signal.Signals(signum).name)
        self.exit_code = 128 + signum


_shields = 0
_deferred = False
_received: int | None = None
_raised = False


def _raise_if_due() -> None:
    # Only once: Ctrl-C under `mlflow run` is followed by a SIGTERM, which must not cut the
    # clean-up short.
    global _raised
    if _received is not None and not (_shields or _deferred or _raised):
        _raised = True
        raise Interrupted(_received)


def _handle(signum: int, _frame: FrameType | None) -> None:
    global _received
    _received = _received or signum
    _raise_if_due()


@contextmanager
def interruptible(deferred: bool = False) -> Iterator[None]:
    """Raise `Interrupted` in the main thread at the first stop signal.

    With `deferred`, a signal waits for `allow_interrupts`.
    """
    global _deferred, _received, _raised
    _deferred, _received, _raised = deferred, None, False
    signals = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # respect nohup
        signals.append(signal.SIGHUP)
    previous = {signum: signal.signal(signum, _handle) for signum in signals}
    try:
        yield
    finally:
        for signum, handler in previous.items():
            signal.signal(signum, handler)


def allow_interrupts() -> None:
    global _deferred
    _deferred = False
    _raise_if_due()


@contextmanager
def shielded() -> Iterator[None]:
    """Hold a stop signal back until the block ends."""
    global _shields
    _shields += 1
    try:
        yield
    finally:
        _shields -= 1
    _raise_if_due()


def stop_with_parent(parent_pid: int) -> None:
    """Send this process SIGTERM once `parent_pid` is no longer its parent."""
    main_thread = threading.get_ident()

    def watch() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.5)
        signal.pthread_kill(main_thread, signal.SIGTERM)

    threading.Thread(target=watch, name="parent-watch", daemon=True).start()
