"""Reads a YAML file of options. Values stay text, to be converted just as flags are."""

from collections.abc import Collection
from pathlib import Path

from .errors import InputError, suggest
from .yaml_file import compose, flat_entries

MAX_BYTES = 64 * 1024


def read_options(path: Path, known: Collection[str]) -> dict[str, str]:
    """Return `name: text` for a flat mapping. Names ignore case, and may use - or _."""
    root = compose(path, "--config", MAX_BYTES)
    options: dict[str, str] = {}
    for place, key, values in flat_entries(path, root, "batch_size: 4") if root else ():
        name = key.lower().lstrip("-").replace("-", "_")
        if name not in known:
            hint = suggest(name, known) or f" The options are: {', '.join(known)}."
            raise InputError(f"{place}: unknown option {key!r}.{hint}")
        if name in options:
            raise InputError(f"{place}: {name} is given twice.")
        options[name] = ",".join(values)
    return options
