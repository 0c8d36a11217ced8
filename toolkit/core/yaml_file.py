"""Reads a user's YAML file. Nothing is constructed, so no tag can run code."""

import math
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from .errors import InputError, suggest

MAX_DEPTH = 12
MAX_VALUES = 100_000  # with every alias written out
_TAG = "tag:yaml.org,2002:"
MAX_CONFIG_BYTES = 64 * 1024


def compose(path: Path, option: str, max_bytes: int) -> yaml.Node | None:
    """Return the root, or None for a file of comments. `option` is the flag that named the file."""
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if len(data) > max_bytes:
        raise InputError(f"{path} is over {max_bytes // 1024} KB, the limit for {option}.")
    if not data.strip():
        raise InputError(f"{path} is empty. Fill it, or leave {option} out.")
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
        raise InputError(f"{path} is nested too deeply.") from None
    return node


def flat_entries(path: Path, root: yaml.Node, example: str) -> list[tuple[str, str, list[str]]]:
    """Return (place, key, values as text) for a mapping whose values are scalars or flat lists."""
    if not isinstance(root, yaml.MappingNode):
        raise InputError(f"{path} must hold lines of the form `{example}`.")
    entries = []
    for key, value in root.value:
        place = f"{path}, line {key.start_mark.line + 1}"
        if not isinstance(key, yaml.ScalarNode):
            raise InputError(f"{place}: a key must be a plain word.")
        items = value.value if isinstance(value, yaml.SequenceNode) else [value]
        if not all(isinstance(item, yaml.ScalarNode) for item in items):
            raise InputError(
                f"{place}: {key.value} takes one value or a flat list, with no nesting."
            )
        if not items or any(item.tag.endswith(":null") for item in items):
            raise InputError(f"{place}: {key.value} has no value. Give one, or remove the line.")
        entries.append((place, key.value.strip(), [item.value for item in items]))
    return entries


class Entries(dict[str, Any]):
    """A mapping of a YAML file, which knows its place for messages."""

    place: str


def nested_data(path: Path, root: yaml.Node) -> Any:
    """Return lists, `Entries` and plain values. `1e-3`, `nan` and `inf` are numbers."""
    budget = iter(range(MAX_VALUES))

    def data(node: yaml.Node, depth: int) -> Any:
        place = f"{path}, line {node.start_mark.line + 1}"
        if depth > MAX_DEPTH:
            raise InputError(f"{place} is nested more than {MAX_DEPTH} deep.")
        if next(budget, None) is None:
            raise InputError(f"{path} holds over {MAX_VALUES:,} values.")
        if node.tag.removeprefix(_TAG) not in ("map", "seq", "str", "int", "float", "bool", "null"):
            raise InputError(f"{place}: only plain values are read, not {node.tag}.")
        if isinstance(node, yaml.ScalarNode):
            return _scalar(node)
        if isinstance(node, yaml.SequenceNode):
            return [data(item, depth + 1) for item in node.value]
        entries = Entries()
        entries.place = place
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise InputError(f"{place}: a key must be a plain word.")
            if key.value.strip() in entries:
                raise InputError(
                    f"{path}, line {key.start_mark.line + 1}: {key.value} is repeated."
                )
            entries[key.value.strip()] = data(value, depth + 1)
        return entries

    return data(root, 0)


def _scalar(node: yaml.ScalarNode) -> Any:
    text = node.value.strip()
    if node.style:  # it is quoted
        return node.value
    if node.tag == f"{_TAG}null" or text == "None":
        return None
    if node.tag == f"{_TAG}bool":
        return text.lower() in ("true", "yes", "on")
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    special = {".nan": math.nan, ".inf": math.inf, "+.inf": math.inf, "-.inf": -math.inf}
    return special.get(text.lower(), text)


def read_options(path: Path, known: Collection[str]) -> dict[str, str]:
    """Return `name: text` for --config. Names ignore case, and may use - or _."""
    root = compose(path, "--config", MAX_CONFIG_BYTES)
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
