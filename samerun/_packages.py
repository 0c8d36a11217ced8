"""Imports samerun's other packages by path, because a user's project may have their names."""

import importlib.util
import sys
from pathlib import Path


def load(folder: str, name: str) -> None:
    """Make the package that lies beside this one importable as `name`."""
    source = Path(__file__).resolve().parent.parent / folder / "__init__.py"
    spec = importlib.util.spec_from_file_location(name, source)
    assert spec is not None and spec.loader is not None
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
