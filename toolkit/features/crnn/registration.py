"""Registers a trained model, and lets it challenge the champion."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from .result import Registration
from .samerun_crnn.lines import BadImage


class Registry(Protocol):
    def log_model(self, weights: Path, image: bytes, text: str) -> str:
        """Return its URI, once a fresh process has read `text` from `image` with it."""

    def register(self, model_uri: str, cer: float) -> tuple[str, str] | None:
        """Return its name and version, if it is to be registered."""

    def champion(self, folder: Path) -> tuple[str, Path] | None:
        """Return the holder's version and its weights."""

    def crown(self, version: str) -> None: ...


def register(
    registry: Registry, uri: str, cer: float, cer_of: Callable[[Path], float | None], scratch: Path
) -> Registration | None:
    """`cer_of` scores other weights on the lines that gave `cer`."""
    if not (registered := registry.register(uri, cer)):
        return None
    holder, holder_cer = registry.champion(scratch / "champion"), None
    try:
        holder_cer = cer_of(holder[1]) if holder else None
    except BadImage:  # far too long for its direction, so it reads none of them
        holder_cer = 1.0
    if wins := holder_cer is None or cer < holder_cer:
        registry.crown(registered[1])
    return Registration(*registered, wins, holder[0] if holder else None, holder_cer)
