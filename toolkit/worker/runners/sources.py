"""Finds the line of a user's code that makes a layer, calls it or sets its attribute."""

import inspect
import re
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import Any

_OURS = str(Path(__file__).parents[2])
_STANDARD = re.compile(re.escape(sysconfig.get_path("stdlib")) + "/(?!site-packages)|<frozen")


def is_users(lib: Any, file: str) -> bool:
    """A zoo's code counts as the user's, and the framework's does not."""
    return not (
        file.startswith((*(f"{path}/" for path in lib.__path__), _OURS)) or _STANDARD.match(file)
    )


def caller(lib: Any, callee: Any = None) -> str | None:
    """Return the innermost line of the user's that is running, outside the methods of `callee`."""
    frame: FrameType | None = sys._getframe(1)
    while frame and not frame.f_code.co_filename.endswith(("worker/server.py", "threading.py")):
        code = frame.f_code
        if is_users(lib, code.co_filename):
            owner = frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None
            if callee is None or owner is not callee:
                return f"{code.co_filename}:{frame.f_lineno}"
        frame = frame.f_back
    return None


@contextmanager
def births(lib: Any) -> Iterator[dict[Any, str | None]]:
    """Yield a dict that gains each module that is made, with the line that makes it."""
    made: dict[Any, str | None] = {}
    plain = lib.nn.Module.__init__

    def noting(module: Any, *args: Any, **kwargs: Any) -> None:
        plain(module, *args, **kwargs)
        made[id(module)] = caller(lib, module)

    lib.nn.Module.__init__ = noting
    try:
        yield made
    finally:
        lib.nn.Module.__init__ = plain


def definition(function: Any) -> str | None:
    function = getattr(function, "forward", function)
    code = getattr(inspect.unwrap(getattr(function, "func", function)), "__code__", None)
    return code and f"{code.co_filename}:{code.co_firstlineno}"


def assignment(lib: Any, module: Any, name: str) -> str | None:
    """Return where the user's class gives its instances an attribute or a buffer of this name."""
    sets = re.compile(rf"""\.{re.escape(name)}\b[^(]*=|["']{re.escape(name)}["']""")
    for kind in type(module).__mro__:
        with suppress(OSError, TypeError, KeyError):  # it has no source
            function = inspect.unwrap(vars(kind)["__init__"])
            lines, first = inspect.getsourcelines(function)
            found = [first + at for at, line in enumerate(lines) if sets.search(line)]
            if found and is_users(lib, function.__code__.co_filename):
                return f"{function.__code__.co_filename}:{found[0]}"
    return None
