"""Reads a config file, and lays it over those that its `_base_` names."""

import ast
import os
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ....core.errors import InputError
from ....core.files import text_lines
from .expressions import Unknown
from .statements import MAX_NESTING, Script

MAX_BYTES = 1024 * 1024
MAX_FILES = 32
_ABSENT = object()
_TEMPLATE = re.compile(r"\{\{\s*file(Dirname|Basename|BasenameNoExtension|Extname)\s*\}\}")


def read_config(name: str, locate: Callable[[str], Path]) -> dict[str, Any]:
    """Each base is also found by `locate`, so that a run records it and a rerun finds it."""
    budget = iter(range(MAX_FILES))

    def read(name: str, children: tuple[Path, ...]) -> dict[str, Any]:
        path = locate(name)
        if (real := Path(os.path.realpath(path))) in children:
            raise InputError(f"{path} is its own `_base_`.")
        if next(budget, None) is None:
            raise InputError(f"`_base_` leads to over {MAX_FILES} files, which is the limit.")

        def load_bases(value: Any) -> dict[str, Any]:
            joined: dict[str, Any] = {}
            for base in _base_names(value, name, path):
                settings = read(base, (*children, real))
                if twice := sorted(joined.keys() & settings.keys()):
                    raise InputError(f"{path}: two of its bases both set {twice[0]}.")
                joined |= settings
            return joined

        script = Script(path, load_bases)
        try:
            script.follow(_parse(path))
        except (RecursionError, MemoryError):  # the parser's own stack gives the second
            raise InputError(f"{path} is nested more than {MAX_NESTING} deep.") from None
        merged: dict[str, Any] = _merge(script.inherited, script.settings(), f"{path}: ")
        return merged

    return read(name, ())


def _base_names(value: Any, child: str, path: Path) -> list[str]:
    names = list(value) if isinstance(value, (list, tuple)) else [value]
    if not all(isinstance(name, str) and "\0" not in name for name in names):
        raise InputError(f"{path}: `_base_` must be a path or a list of paths, written out.")
    folder = Path(child).parent
    return [os.path.normpath(folder / name.replace("\\", "/")) for name in names]


def _parse(path: Path) -> list[ast.stmt]:
    parts = {
        "Dirname": str(path.absolute().parent),
        "Basename": path.name,
        "BasenameNoExtension": path.stem,
        "Extname": path.suffix,
    }
    text = _TEMPLATE.sub(lambda match: parts[match[1]], "\n".join(text_lines(path, MAX_BYTES)))
    try:
        with warnings.catch_warnings(action="ignore"):  # of "C:\data", which is read all the same
            statements = ast.parse(text).body
    except SyntaxError as error:
        raise InputError(f"{path}, line {error.lineno} is not valid Python: {error.msg}.") from None
    if path.suffix.lower() in (".json", ".yaml", ".yml"):
        raise InputError(f"{path} is no Python file. --config-file takes one of Pointcept's.")
    return statements


def _merge(base: Any, child: Any, place: str) -> Any:
    if not isinstance(child, dict):
        return child
    if child.get("_delete_") is True or base is _ABSENT:
        base = {}
    elif isinstance(base, Unknown):
        return base
    elif not isinstance(base, dict):
        raise InputError(
            f"{place.rstrip('.')} is a dictionary, and in its base it is none. "
            "Add `_delete_=True` to replace it."
        )
    own = {key: value for key, value in child.items() if key != "_delete_"}
    return base | {k: _merge(base.get(k, _ABSENT), v, f"{place}{k}.") for k, v in own.items()}
