"""Failures that reach the user as one message and an exit code."""

import difflib
import errno
import re
from collections.abc import Iterable


class SamerunError(Exception):
    """The command could not run: an environment, a worker or the store failed."""

    exit_code = 3


class InputError(SamerunError):
    """The user asked for something that cannot be done as written."""

    exit_code = 2


class CheckFailed(SamerunError):
    """The command ran, and what --check asked for does not hold."""

    exit_code = 1


class WorkKilled(SamerunError):
    """A signal stopped the process that did the work, so the run is KILLED and not FAILED."""


class PairingError(InputError):
    """Weights do not fit the model that they are meant for."""


class WorkerError(SamerunError):
    """A worker raised, died, hung or ran out of memory."""


class WorkerExhausted(WorkerError):
    """A worker ran out of time or of memory."""


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT) or "No usable temporary" in str(error)


def os_error_text(error: OSError) -> str:
    """Say what the system refused and where, with a remedy if the disk is full."""
    text = (
        f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}."
    )
    remedy = " Free some space, or set TMPDIR if that is a scratch folder."
    return text + remedy if is_disk_full(error) else text


def suggest(name: str, known: Iterable[str]) -> str:
    """Return " Did you mean a or b?" for the known names nearest to `name`, or ""."""
    names = list(known)
    wanted = name.lower()
    near = difflib.get_close_matches(wanted, names, n=3, cutoff=0.6)
    near = near or [n for n in names if wanted and wanted in n][:3]
    return f" Did you mean {' or '.join(near)}?" if near else ""


def one_line(error: BaseException) -> str:
    """Name the error with the first line of its text. The log keeps the rest."""
    lines = re.sub(r"\x1b\[[0-9;]*m", "", str(error)).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:400]}" if lines else type(error).__name__


def some(names: list[str], shown: int = 3) -> str:
    more = f" and {len(names) - shown} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + more
