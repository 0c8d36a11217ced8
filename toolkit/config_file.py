"""Reads a YAML file of options. Values stay text, to be converted just as flags are."""

from collections.abc import Collection
from pathlib import Path

import yaml

from toolkit.errors import InputError, suggest

MOST_BYTES = 64 * 1024


def read_options(path: Path, known: Collection[str]) -> dict[str, str]:
    """Return `name: text` for a flat mapping. Names ignore case, and may use - or _."""
    root = _compose(path)
    if root is None:
        return {}
    if not isinstance(root, yaml.MappingNode):
        raise InputError(f"{path} must hold lines of the form `batch_size: 4`.")
    options: dict[str, str] = {}
    for key, value in root.value:
        place = f"{path}, line {key.start_mark.line + 1}"
        if not isinstance(key, yaml.ScalarNode):
            raise InputError(f"{place}: an option's name must be a plain word.")
        name = key.value.strip().lower().lstrip("-").replace("-", "_")
        if name not in known:
            hint = suggest(name, known) or f" The options are: {', '.join(known)}."
            raise InputError(f"{place}: unknown option {key.value!r}.{hint}")
        if name in options:
            raise InputError(f"{place}: {name} is given twice.")
        items = value.value if isinstance(value, yaml.SequenceNode) else [value]
        if not all(isinstance(item, yaml.ScalarNode) for item in items):
            raise InputError(f"{place}: {name} takes one value or a flat list, with no nesting.")
        if not items or any(item.tag.endswith(":null") for item in items):
            raise InputError(f"{place}: {name} has no value. Give one, or remove the line.")
        options[name] = ",".join(item.value for item in items)
    return options


def _compose(path: Path) -> yaml.Node | None:
    """Parse without constructing anything, so that no tag can run code."""
    try:
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if len(data) > MOST_BYTES:
        raise InputError(
            f"{path} is over {MOST_BYTES // 1024} KB, the limit for a file of options."
        )
    if not data.strip():
        raise InputError(f"{path} is empty. Fill it, or leave --config out.")
    # YAML takes this for part of a word. It comes with text pasted from a web page.
    data = data.replace(":\N{NO-BREAK SPACE}".encode(), b": ")
    try:
        node: yaml.Node | None = yaml.compose(data, yaml.SafeLoader)  # it reads BOMs and UTF-16
    except yaml.reader.ReaderError as error:
        raise InputError(
            f"{path} is not plain UTF-8 text (at position {error.position}). Save it as UTF-8."
        ) from error
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = " ".join(filter(None, (error.context, error.problem))).replace(r"'\t'", "tab")
        raise InputError(f"{path}{line} is not valid YAML: {problem}.") from error
    except RecursionError:
        raise InputError(f"{path} is nested. Options take one value or a flat list.") from None
    return node
