"""What a model holds besides its state dict, so that every pass can start from the same."""

import copy
from collections import deque
from types import SimpleNamespace
from typing import Any


class Kept:
    """The plain attributes and unsaved buffers of every layer, as they are now."""

    def __init__(self, lib: Any, model: Any) -> None:
        self._lib, self._machinery = lib, set(vars(lib.nn.Module()))
        self._stored = {id(buffer) for _, buffer in _saved_buffers(model)}
        self._layers = [
            (name, layer, self._attributes(layer), _unsaved_buffers(layer))
            for name, layer in model.named_modules()
        ]
        values = (value for *_, attributes, _ in self._layers for value in attributes.values())
        self._generators = [
            (g, g.get_state()) for g in values if isinstance(g, type(lib.default_generator))
        ]

    def holders(self) -> dict[str, tuple[dict[str, Any], str]]:
        """Return, for each tensor by its dotted name, the dict that keeps it and its key there."""
        return {
            f"{name}.{key}".lstrip("."): (held, key)
            for name, _, *both in self._layers
            for held in both
            for key, value in held.items()
            if self._is_loose(value)
        }

    def set(self, layer: Any, name: str, value: Any) -> None:
        next(kept for _, other, kept, _ in self._layers if other is layer)[name] = value

    def restore(self) -> None:
        for _, layer, attributes, buffers in self._layers:
            for name in self._attributes(layer).keys() - attributes.keys():
                del vars(layer)[name]
            vars(layer).update({name: self._fresh(value) for name, value in attributes.items()})
            for name, value in buffers.items():  # TorchScript's `_buffers` has no `update`
                layer._buffers[name] = self._fresh(value)
        for generator, state in self._generators:
            generator.set_state(state)

    def has_drawn(self) -> bool:
        """Say whether a generator of the model's own has been used."""
        return any(g.get_state().tolist() != state.tolist() for g, state in self._generators)

    def _attributes(self, layer: Any) -> dict[str, Any]:
        return {name: value for name, value in vars(layer).items() if name not in self._machinery}

    def _is_loose(self, value: Any) -> bool:
        is_tensor = isinstance(value, self._lib.Tensor)
        return is_tensor and not value.requires_grad and id(value) not in self._stored

    def _fresh(self, value: Any, depth: int = 0) -> Any:
        if type(value) in (list, dict, set, deque, SimpleNamespace):
            fresh = copy.copy(value)
            held = vars(fresh) if type(value) is SimpleNamespace else fresh
            if depth < 3 and type(held) in (list, dict):
                for key in range(len(held)) if type(held) is list else held:
                    held[key] = self._fresh(held[key], depth + 1)
            return fresh
        is_own = self._is_loose(value) and not isinstance(value, self._lib.nn.Parameter)
        return value.clone() if is_own else value


def _unsaved_buffers(layer: Any) -> dict[str, Any]:
    if not isinstance(layer._buffers, dict):  # TorchScript keeps them itself
        return {}
    unsaved = layer._non_persistent_buffers_set
    return {n: buffer for n, buffer in layer._buffers.items() if buffer is None or n in unsaved}


def _saved_buffers(model: Any) -> list[tuple[str, Any]]:
    return [
        (name, buffer)
        for layer in model.modules()
        for name, buffer in layer._buffers.items()
        if name not in _unsaved_buffers(layer)
    ]
