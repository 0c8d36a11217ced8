"""Messages between host and worker: a JSON header, then the raw bytes of its arrays. No pickle.

A message holds plain values, lists, tuples, dicts, paths, arrays, and samerun's own dataclasses
and functions. Those two go by name, and no other package's can be named.
"""

import importlib
import json
import struct
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..core.arrays import Array

_LENGTH = struct.Struct("<Q")
_TAG = "\0"
_PACKAGE = __name__.removesuffix(".worker.wire")  # the other end may know it by another name


def _bytes_of(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def _name_of(thing: Any) -> str:
    _, is_ours, module = thing.__module__.partition("toolkit.")
    if not is_ours:
        raise TypeError(f"cannot send {thing.__qualname__}, which is not samerun's")
    return f"{module}:{thing.__qualname__}"


def _named(name: str) -> Any:
    module, _, thing = name.partition(":")
    return getattr(importlib.import_module(f"{_PACKAGE}.{module}"), thing)


def _encoded(value: Any, arrays: list[Array]) -> Any:
    if isinstance(value, dict):
        return {key: _encoded(item, arrays) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        items = [_encoded(item, arrays) for item in value]
        return {_TAG: ["tuple", items]} if isinstance(value, tuple) else items
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
        arrays.append(np.asarray(value, order="C"))
        return {_TAG: ["array", value.dtype.str, value.shape]}
    if isinstance(value, Path):
        return {_TAG: ["path", str(value)]}
    if callable(value):
        return {_TAG: ["function", _name_of(value)]}
    if is_dataclass(value):
        content = {field.name: getattr(value, field.name) for field in fields(value)}
        return {_TAG: ["dataclass", _name_of(type(value)), _encoded(content, arrays)]}
    return value


def send(write: Callable[[memoryview], object], message: Any) -> None:
    """`write` takes all that it is given."""
    arrays: list[Array] = []
    header = json.dumps(_encoded(message, arrays)).encode()
    write(memoryview(_LENGTH.pack(len(header)) + header))
    for array in arrays:
        write(_bytes_of(array))


def receive(read_into: Callable[[memoryview], int]) -> Any:
    """Read one message. Raises EOFError if the other end has closed."""

    def fill(view: memoryview) -> None:
        while len(view):
            count = read_into(view)
            if not count:
                raise EOFError
            view = view[count:]

    def read(size: int) -> bytearray:
        buffer = bytearray(size)
        fill(memoryview(buffer))
        return buffer

    def restore(value: dict[str, Any]) -> object:
        match value.get(_TAG):
            case ["array", dtype, shape]:
                fill(_bytes_of(array := np.empty(shape, dtype)))
                return array
            case ["tuple", items]:
                return tuple(items)
            case ["path", text]:
                return Path(text)
            case ["function", name]:
                return _named(name)
            case ["dataclass", name, content]:
                if not is_dataclass(kind := _named(name)):
                    raise TypeError(f"{name} is no dataclass")
                return kind(**content)  # type: ignore[operator]
        return value

    (size,) = _LENGTH.unpack(read(_LENGTH.size))
    return json.loads(read(size), object_hook=restore)
