"""Runs the function in a user's file that builds a model."""

import random
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from ..core.errors import InputError
from .failures import blame_user
from .overlay import current_overlay
from .protocols import ModelSpec


def build_from_file(model: ModelSpec, seed: int, remedy: str) -> Any:
    """Return what the function returns. `remedy` says what this side needs of it."""
    if model.path is None:
        raise InputError(f"This side has no zoo, and so no {model.function}. Give FILE.py:FUNC.")
    seed_generators(seed)
    function = function_in(model, "samerun_user_model", remedy)
    with blame_user(f"{model.path}:{model.function} failed", remedy):
        return function()


def function_in(spec: ModelSpec, module_name: str, remedy: str) -> Any:
    path, function = spec.path, spec.function
    assert path is not None
    with blame_user(f"{path} could not be imported", remedy):
        module = import_file(path, module_name)
    if not callable(getattr(module, function, None)):
        found = [
            name
            for name, value in vars(module).items()
            if callable(value) and getattr(value, "__module__", None) == module.__name__
        ]
        defined = ", ".join(found) or "none"
        raise InputError(f"{path} has no function {function!r}. It defines: {defined}.")
    return getattr(module, function)


def seed_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002 - a user's model may draw from the global generator


def import_file(path: Path, name: str) -> ModuleType:
    if overlay := current_overlay():
        path = overlay.moved(path)
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))  # as when it is run: it may import its neighbours
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    # Bytecode is matched to its source by size and whole seconds, so it can outlive a quick edit.
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module
