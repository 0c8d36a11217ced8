"""Reads and changes the plain attributes of layers, such as `padding` and `eps`."""

from typing import Any

from ...protocols import LayerSettings

_PLAIN = (bool, int, float, str)
_NOT_ARITHMETIC = ("training", "inplace")


def read_settings(module: Any) -> LayerSettings:
    values = {}
    holders = [*reversed(type(module).__mro__), module]
    for name, value in {k: v for holder in holders for k, v in vars(holder).items()}.items():
        items = list(value) if isinstance(value, (list, tuple)) else [value]
        public = not name.startswith("_") and name not in _NOT_ARITHMETIC
        if public and items and all(isinstance(item, _PLAIN) for item in items):
            # One framework holds as (3, 3) what another holds as 3.
            values[name] = items[0] if len(set(items)) == 1 else items
    return LayerSettings(type(module).__name__, not list(module.children()), values)


def write_settings(module: Any, values: dict[str, Any]) -> None:
    for name, value in values.items():
        old = getattr(module, name)
        if isinstance(value, list):
            value = tuple(value)
        elif isinstance(old, (list, tuple)) and not isinstance(value, str):
            value = (value,) * len(old)
        setattr(module, name, value)
