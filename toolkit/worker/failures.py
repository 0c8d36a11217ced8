"""Tells a user's mistake from a worker's failure."""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# How the allocators of PyTorch, OneFlow, CUDA and C++ say it.
_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "cannot allocate memory", "bad_alloc")


class Mistake(Exception):
    """The user's model or options are at fault."""

    exit_code = 2  # as the host's InputError, which code loaded by `load_part` may raise


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or any(t in str(error).lower() for t in _OUT_OF_MEMORY)


def one_line(error: BaseException) -> str:
    """Name the error with the first line of its text. The log keeps the rest."""
    lines = re.sub(r"\x1b\[[0-9;]*m", "", str(error)).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:400]}" if lines else type(error).__name__


def input_failure(inputs: Any) -> tuple[str, str]:
    """Return what to say, and the remedy, when a model refuses one array or a dict of arrays."""
    if not isinstance(inputs, dict):
        what = f"The model cannot run on a batch of shape {inputs.shape}"
        return what, "Check --input-shape and --batch-size, or give its real --inputs."
    listed = ", ".join(f"{name} ({array.dtype}, {array.shape})" for name, array in inputs.items())
    return f"The model cannot run on {listed}", "Check --inputs and --batch-size."


@contextmanager
def blame_user(what: str, remedy: str) -> Iterator[None]:
    """Report an exception in the block as a `Mistake`, unless memory ran out."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error, Mistake) or is_out_of_memory(error):
            raise
        traceback.print_exc()
        raise Mistake(f"{what} ({one_line(error)}). {remedy}") from error
