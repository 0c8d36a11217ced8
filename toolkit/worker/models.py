"""Builds a model from the framework's zoo or from a user's file."""

import importlib
import random
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from .failures import Mistake, blame_user
from .runners.eager.adapter import Adapter


def build_model(adapter: Adapter, source: dict[str, Any], seed: int) -> Any:
    """Call `source["function"]`, from `source["path"]` if there is one and else from the zoo."""
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002 - a user's model may draw from the global generator
    adapter.lib.manual_seed(seed)
    if source["path"] is None:
        return _build_from_zoo(adapter, source)
    return _build_from_file(adapter, Path(source["path"]), source["function"])


def _build_from_zoo(adapter: Adapter, source: dict[str, Any]) -> Any:
    name = source["zoo_names"].get(adapter.zoo_module, source["function"])
    remedy = (
        f"Install the {adapter.zoo_module} that matches its {adapter.module}, or give FILE.py:FUNC."
    )
    with blame_user(f"{sys.executable} cannot give {adapter.zoo_module}'s {name}", remedy):
        constructor = getattr(importlib.import_module(f"{adapter.zoo_module}.models"), name)
    return constructor(**source["arguments"])


def _build_from_file(adapter: Adapter, path: Path, function: str) -> Any:
    remedy = (
        f"This side needs a function without arguments that returns a {adapter.module}.nn.Module;"
        " --model and --candidate-model give each side its own."
    )
    with blame_user(f"{path} could not be imported", remedy):
        module = _import_file(path)
    if not callable(getattr(module, function, None)):
        found = [
            name
            for name, value in vars(module).items()
            if callable(value) and getattr(value, "__module__", None) == module.__name__
        ]
        defined = ", ".join(found) or "none"
        raise Mistake(f"{path} has no function {function!r}. It defines: {defined}.")
    with blame_user(f"{path}:{function} failed", remedy):
        model = getattr(module, function)()
    if not isinstance(model, adapter.lib.nn.Module):
        kind = f"{type(model).__module__}.{type(model).__name__}"
        raise Mistake(f"{path}:{function} returned a {kind}. {remedy}")
    return model


def _import_file(path: Path) -> Any:
    name = "samerun_user_model"
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))  # as when it is run: it may import its neighbours
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    # Bytecode is matched to its source by size and whole seconds, so it can outlive a quick edit.
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module
