"""Finds the files and the stored models that the CRNN commands are given."""

import os
from pathlib import Path

from recipes.options.common import locate_input
from recipes.places import scratch_folder
from toolkit.core.errors import InputError
from toolkit.runs.context import caller_folder


def listed_paths(text: str | None, option: str, word: str = "") -> list[Path | None]:
    """Find each of `a,b`, unless the whole is a path. `word` among them becomes None."""
    is_whole = text and os.path.exists(locate_input(text))
    names = [text or ""] if is_whole else [name.strip() for name in (text or "").split(",")]
    paths = [
        None if name.lower() == word else locate_input(name).absolute() for name in names if name
    ]
    if missing := [path for path in paths if path and not os.path.exists(path)]:
        raise InputError(f"{option}: {missing[0]} does not exist.")
    return paths


def labelled_paths(text: str | None, option: str) -> list[Path]:
    """Return the paths, each of which holds labels in a known format."""
    from toolkit.features.crnn.labels import read_labels

    paths = list(filter(None, listed_paths(text, option)))
    for path in paths:
        read_labels(path)
    return paths


def stored_weights(name: str) -> Path:
    from toolkit.tracking.models import fetch_weights
    from toolkit.tracking.store import Store

    return fetch_weights(
        name.strip(), Store.locate(caller_folder()), locate_input, scratch_folder()
    )
