"""Finds the tensors in what a model takes and returns, and passes inputs to its `forward`."""

import copy
import dataclasses
import inspect
from collections.abc import Callable, Sequence
from typing import Any


def map_tensors(lib: Any, value: Any, change: Callable[[Any], Any]) -> Any:
    """Rebuild nested tuples, lists, dicts and dataclasses, with `change` applied to each tensor."""
    if isinstance(value, lib.Tensor):
        return change(value)
    if isinstance(value, dict):
        changed = copy.copy(value)
        for key in sorted(value, key=str):
            changed[key] = map_tensors(lib, value[key], change)
        return changed
    if isinstance(value, (list, tuple)):
        items = [map_tensors(lib, item, change) for item in value]
        if all(new is old for new, old in zip(items, value, strict=True)):
            return value
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        changed_fields = copy.copy(value)
        for name in sorted(field.name for field in dataclasses.fields(value)):
            object.__setattr__(changed_fields, name, map_tensors(lib, getattr(value, name), change))
        return changed_fields
    return value


def tensors_in(lib: Any, value: Any) -> list[Any]:
    if isinstance(value, lib.Tensor):
        return [value]
    found: list[Any] = []

    def note(tensor: Any) -> Any:
        found.append(tensor)
        return tensor

    map_tensors(lib, value, note)
    return found


def with_tensors(lib: Any, value: Any, tensors: Sequence[Any]) -> Any:
    remaining = iter(tensors)
    return map_tensors(lib, value, lambda _: next(remaining))


def as_arguments(model: Any, inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Return `args` and `kwargs` for one input, or for a dict of several.

    An input goes to the parameter of its name. The others fill the remaining ones in order.
    """
    if not isinstance(inputs, dict):
        return (inputs,), {}
    parameters = inspect.signature(model.forward).parameters.values()
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    free = [name for name in names if name not in inputs]
    others = [name for name in inputs if name not in names]
    if len(others) <= len(free):
        places = {name: name for name in names} | dict(zip(others, free, strict=False))
        return (), {places[name]: value for name, value in inputs.items()}
    takes_keywords = any(p.kind is p.VAR_KEYWORD for p in parameters)
    if takes_keywords and not any(name.startswith("arr_") for name in others):  # NumPy's own names
        return (), inputs
    return tuple(inputs.values()), {}
