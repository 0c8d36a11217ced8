"""Finds the tensors in what a model takes and returns, and passes inputs to its `forward`."""

import copy
import dataclasses
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np

_MAX_DEPTH = 12

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def map_tensors(lib: Any, value: Any, change: Callable[[Any], Any]) -> Any:
    """Rebuild nested tuples, lists, dicts, dataclasses and distributions, changing each tensor."""
    if isinstance(value, lib.Tensor):
        return change(value)
    if isinstance(value, dict):
        new = {key: map_tensors(lib, value[key], change) for key in sorted(value, key=str)}
        if all(new[key] is value[key] for key in new):
            return value
        changed = copy.copy(value)
        for key in new:
            changed[key] = new[key]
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
    if hasattr(type(value), "arg_constraints"):  # a distribution
        vars(distribution := copy.copy(value)).update(map_tensors(lib, vars(value), change))
        return distribution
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


def outputs_in(
    lib: Any, value: Any, path: str = "", within: tuple[int, ...] = ()
) -> dict[str, Any]:
    """Return every tensor, array and number that a model returned, by its dotted path.

    Any object is looked into. Its plain numbers are bookkeeping, and are left out.
    """
    if isinstance(value, lib.Tensor):
        return {path: value}
    if isinstance(value, (np.ndarray, np.generic, int, float)):
        return {path: lib.tensor(np.array(value))} if np.array(value).dtype.kind in "biuf" else {}
    if id(value) in within or len(within) > _MAX_DEPTH or isinstance(value, (lib.nn.Module, type)):
        return {}
    found: dict[str, Any] = {}
    for key, item in _parts(value):
        found |= outputs_in(lib, item, f"{path}.{key}".lstrip("."), (*within, id(value)))
    return found


def _parts(value: Any) -> Iterable[tuple[object, Any]]:
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, (list, tuple)):
        return zip(getattr(value, "_fields", range(len(value))), value, strict=True)
    if isinstance(value, ModuleType) or inspect.isroutine(value):
        return ()
    names = [*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())]
    if hasattr(type(value), "arg_constraints"):  # a distribution, made from probs or from logits
        names = [*value.arg_constraints, *(name for name in names if not name.startswith("_"))]
    parts = ((name, getattr(value, name, None)) for name in dict.fromkeys(names))
    is_record = dataclasses.is_dataclass(value)
    return [(n, part) for n, part in parts if is_record or not _is_bookkeeping(n, part)]


def _is_bookkeeping(name: str, part: Any) -> bool:
    is_private_scalar = name.startswith("_") and getattr(part, "ndim", None) == 0
    return isinstance(part, (int, float)) or (is_private_scalar and "int" in str(part.dtype))


def with_tensors(lib: Any, value: Any, tensors: Sequence[Any]) -> Any:
    remaining = iter(tensors)
    return map_tensors(lib, value, lambda _: next(remaining))


def parameter_names(model: Any) -> list[str]:
    try:
        return list(inspect.signature(model.forward).parameters)
    except ValueError:  # a traced module has no signature
        return []


def as_arguments(model: Any, inputs: Any) -> Arguments:
    """Return `args` and `kwargs` for one input, or for a dict of several.

    An input goes to the parameter of its name. The others fill the remaining ones in order.
    """
    if not isinstance(inputs, dict):
        return (inputs,), {}
    parameters = inspect.signature(model.forward).parameters.values()
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    free = [name for name in names if name not in inputs]
    others = [name for name in inputs if name not in names]
    takes_keywords = any(p.kind is p.VAR_KEYWORD for p in parameters)
    if takes_keywords and not any(p.default is p.empty for p in parameters if p.name in free):
        others = [name for name in others if name.startswith("arr_")]  # a keyword keeps its name
    if len(others) <= len(free):
        places = {name: name for name in inputs} | dict(zip(others, free, strict=False))
        return (), {places[name]: value for name, value in inputs.items()}
    if takes_keywords and not any(name.startswith("arr_") for name in others):  # NumPy's own names
        return (), inputs
    return tuple(inputs.values()), {}
