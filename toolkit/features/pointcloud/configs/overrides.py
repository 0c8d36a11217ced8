"""`--options a.b=c d=[1,2]`, read as Pointcept reads it."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ....core.errors import InputError
from .expressions import Unknown
from .statements import MAX_NESTING

_KEY = r"[^\W\d][\w.]*"
_CLOSERS = {"[": "]", "(": ")"}


def parse_overrides(text: str) -> dict[str, Any]:
    """The items are separated by spaces, or by commas as they come from a YAML list."""
    overrides = {}
    for item in re.split(rf"(?<![\s,])[\s,]+(?={_KEY}=)", text.strip()):
        key, equals, value = item.partition("=")
        parts = key.split(".")
        if not (equals and re.fullmatch(_KEY, key) and all(parts) and len(parts) <= MAX_NESTING):
            raise InputError(f"--options takes items of the form a.b=c, and {item[:80]!r} is none.")
        overrides[key] = _value(value, key, 0)
    return overrides


def apply_overrides(settings: dict[str, Any], overrides: dict[str, Any]) -> None:
    """Missing keys are made, and a number picks an item of a list."""
    for key, value in overrides.items():
        *way, last = key.split(".")
        holder: Any = settings
        for part in way:
            index = _index(holder, part, key)
            holder = holder.setdefault(index, {}) if isinstance(holder, dict) else holder[index]
        holder[_index(holder, last, key)] = value


def _index(holder: Any, part: str, key: str) -> Any:
    if isinstance(holder, dict):
        return part
    if isinstance(holder, Unknown):
        raise InputError(f"--options {key} reaches into {holder.reason}, which cannot be read.")
    if not isinstance(holder, list):
        raise InputError(f"--options {key}: what stands before {part!r} is {holder!r}.")
    if not (re.fullmatch("[0-9]{1,6}", part) and int(part) < len(holder)):
        raise InputError(f"--options {key}: {part!r} is no index in a list of {len(holder)}.")
    return int(part)


def _value(text: str, key: str, depth: int) -> Any:
    if depth > MAX_NESTING:
        raise InputError(f"--options {key} is nested more than {MAX_NESTING} deep.")
    text = text.strip().strip("'\"").strip()
    items = list(_split(text, key))
    if len(items) == 1 and _CLOSERS.get(text[:1]) == text[-1:]:
        items = list(_split(text[1:-1], key))
    elif len(items) == 1:
        for kind in (int, float):
            with suppress(ValueError):
                return kind(text)
        return {"true": True, "false": False}.get(text.lower(), text)
    return [_value(item, key, depth + 1) for item in items if item.strip()]


def _split(text: str, key: str) -> Iterator[str]:
    """Cut at the commas that are outside all brackets."""
    start, awaited = 0, []
    for at, sign in enumerate(text):
        if sign in _CLOSERS:
            awaited.append(_CLOSERS[sign])
        elif sign in _CLOSERS.values() and awaited[-1:] == [sign]:
            awaited.pop()
        elif sign == "," and not awaited:
            yield text[start:at]
            start = at + 1
    if awaited:
        raise InputError(f"--options {key}: a {awaited[-1]} is missing.")
    yield text[start:]
