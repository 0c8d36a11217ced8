"""Turns `NAME` or `FILE.py:FUNC` into something that a worker can build."""

import tomllib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from toolkit.errors import InputError, suggest

ZOO: dict[str, dict[str, Any]] = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
DEFAULT_INPUT_SHAPE = (3, 224, 224)


@dataclass(frozen=True)
class ModelSource:
    """A function that builds a model: in a user's file, or else in the framework's own zoo."""

    function: str
    path: Path | None = None
    arguments: dict[str, Any] = field(default_factory=dict)
    input_shape: tuple[int, ...] = DEFAULT_INPUT_SHAPE

    def __str__(self) -> str:
        return f"{self.path.name}:{self.function}" if self.path else self.function

    def for_worker(self) -> dict[str, Any]:
        path = str(self.path) if self.path else None
        return {"path": path, "function": self.function, "arguments": self.arguments}


def resolve_model(text: str, locate: Callable[[str], Path] = Path) -> ModelSource:
    """Look a name up, in any case, or find a file. `locate` turns its name into a path."""
    name = text.strip()
    if (entry := ZOO.get(name.lower())) is not None:
        shape = tuple(entry.get("input_shape", DEFAULT_INPUT_SHAPE))
        return ModelSource(name.lower(), None, entry.get("arguments", {}), shape)
    if name.lower().endswith(".py"):
        raise InputError(f"{name!r} names no function. Write it as {name}:FUNC.")
    file, colon, function = name.rpartition(":")
    if not colon:
        raise InputError(
            f"Unknown model {name!r}.{suggest(name, ZOO)} "
            f"Give FILE.py:FUNC, or one of: {', '.join(ZOO)}."
        )
    if not file.lower().endswith(".py") or not function.isidentifier():
        raise InputError(f"{name!r} is not of the form FILE.py:FUNC.")
    path = locate(file).absolute()
    try:
        path.open("rb").close()
    except OSError as error:
        raise InputError(f"Cannot read the model file {path}: {error.strerror}.") from error
    return ModelSource(function, path)
