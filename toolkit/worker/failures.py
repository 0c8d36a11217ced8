"""Tells a user's mistake from a worker's failure."""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..core.errors import InputError, one_line

# How the allocators of PyTorch, OneFlow, CUDA and C++ say it.
_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "cannot allocate memory", "bad_alloc")
# How PyTorch, ONNX Runtime and JAX pass on an error of CUDA's, or of a library that met one.
_CUDA_ERROR = re.compile(r"CUDA (error|failure)|CUDA_ERROR_|CU(BLAS|DNN|SOLVER|SPARSE)_STATUS_")


def log_traceback() -> None:
    """In a worker's process standard error is a log. In the caller's it is not ours."""
    if __name__.startswith("samerun_toolkit."):
        traceback.print_exc()


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or any(t in str(error).lower() for t in _OUT_OF_MEMORY)


def spoils_context(error: BaseException) -> bool:
    """After a kernel has failed, as on an index out of range, all CUDA calls of its process do."""
    return bool(_CUDA_ERROR.search(str(error)))


def is_for_the_host(error: BaseException) -> bool:
    """Say whether the worker must not go on as if a model had merely refused its input."""
    return is_out_of_memory(error) or spoils_context(error)


def model_failure(error: Exception) -> str:
    """Return what a model has raised, as a finding."""
    if is_for_the_host(error):
        raise error
    return one_line(error)


def input_failure(inputs: Any) -> tuple[str, str]:
    """Return what to say, and the remedy, when a model refuses one array or a dict of arrays."""
    if not isinstance(inputs, dict):
        what = f"The model cannot run on a batch of shape {inputs.shape}"
        return what, "Check --input-shape and --batch-size, or give its real --inputs."
    listed = ", ".join(f"{name} ({array.dtype}, {array.shape})" for name, array in inputs.items())
    return f"The model cannot run on {listed}", "Check --inputs and --batch-size."


@contextmanager
def blame_user(what: str, remedy: str) -> Iterator[None]:
    """Report an exception in the block as an `InputError`, unless memory ran out."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error, InputError) or is_out_of_memory(error):
            raise
        log_traceback()
        raise InputError(f"{what} ({one_line(error)}). {remedy}") from error
