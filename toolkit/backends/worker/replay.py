"""Runs a model with a stop at each boundary of a layer, where the host swaps in other tensors.

The graph is cut at every stop. So the code between two stops is tested alone, forward and backward,
and nothing of it needs keeping afterwards.
"""

import copy
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from .adapters import Adapter
from .training import Trainer
from .wire import Array

# Sends a value to the host, and returns the arguments of its next request.
Exchange = Callable[[object], dict[str, Any]]

_GOLDEN = 0.6180339887498949


def _map_tensors(lib: Any, value: Any, change: Callable[[Any], Any]) -> Any:
    """Rebuild nested tuples, lists and dicts, with `change` applied to each tensor."""
    if isinstance(value, lib.Tensor):
        return change(value)
    if isinstance(value, dict):
        changed = copy.copy(value)
        for key in sorted(value, key=str):
            changed[key] = _map_tensors(lib, value[key], change)
        return changed
    if isinstance(value, (list, tuple)):
        items = [_map_tensors(lib, item, change) for item in value]
        if all(new is old for new, old in zip(items, value, strict=True)):
            return value
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return value


def _tensors(lib: Any, value: Any) -> list[Any]:
    found: list[Any] = []

    def note(tensor: Any) -> Any:
        found.append(tensor)
        return tensor

    _map_tensors(lib, value, note)
    return found


def _with_tensors(lib: Any, value: Any, tensors: Sequence[Any]) -> Any:
    remaining = iter(tensors)
    return _map_tensors(lib, value, lambda _: next(remaining))


@contextmanager
def _intercepted(model: Any, call: Callable[..., Any]) -> Iterator[None]:
    """Route each layer's forward through `call(name, nth call, forward, args, kwargs)`."""
    counts: Counter[str] = Counter()

    def route(name: str, forward: Any, /, *args: Any, **kwargs: Any) -> Any:
        counts[name] += 1
        return call(name, counts[name], forward, args, kwargs)

    layers = [(name, layer, vars(layer).get("forward")) for name, layer in model.named_modules()]
    for name, layer, _ in layers[1:]:
        vars(layer)["forward"] = partial(route, name, layer.forward)
    try:
        yield
    finally:
        for _, layer, own in layers[1:]:
            del vars(layer)["forward"]
            if own:
                vars(layer)["forward"] = own


def list_boundaries(
    adapter: Adapter, trainer: Trainer, inputs: Array, training: bool
) -> list[tuple[str, str, int, int]]:
    """Return (enter or exit, layer, nth call, number of tensors), in the order of one pass."""
    boundaries = []

    def call(name: str, nth: int, forward: Any, args: Any, kwargs: Any) -> Any:
        boundaries.append(("enter", name, nth, len(_tensors(adapter.lib, (args, kwargs)))))
        output = forward(*args, **kwargs)
        boundaries.append(("exit", name, nth, len(_tensors(adapter.lib, output))))
        return output

    with _intercepted(trainer.model, call):
        trainer.forward(inputs, training)
    return boundaries


class Replay:
    """One pass that stops on entering and leaving the given calls, and at the model's output."""

    def __init__(
        self, adapter: Adapter, exchange: Exchange, calls: Sequence[Sequence[Any]]
    ) -> None:
        self._adapter, self._exchange = adapter, exchange
        self._calls = set(map(tuple, calls))
        self._stops = 0
        self._arrived: list[tuple[str, Any]] = []

    def run(self, trainer: Trainer, inputs: Array, training: bool) -> None:
        with _intercepted(trainer.model, self._call):
            output = trainer.forward(inputs, training)
        self._stop([output])

    def _call(self, name: str, nth: int, forward: Any, args: Any, kwargs: Any) -> Any:
        if (name, nth) not in self._calls:
            return forward(*args, **kwargs)
        lib = self._adapter.lib
        originals = _tensors(lib, (args, kwargs))
        given, values = self._stop(originals)
        args, kwargs = _with_tensors(lib, (args, kwargs), given)
        output = forward(*args, **kwargs)
        for original, tensor, before in zip(originals, given, values, strict=True):
            # The caller must see what an in-place layer did to its input.
            changed = not np.array_equal(self._adapter.array(tensor), before, equal_nan=True)
            if changed and original.shape == tensor.shape:
                original.data.copy_(tensor.detach())
        return _with_tensors(lib, output, self._stop(_tensors(lib, output))[0])

    def _stop(self, tensors: Sequence[Any]) -> tuple[list[Any], list[Array]]:
        """Report these tensors and their gradients. Return their stand-ins, and those values."""
        report = {
            "values": [self._adapter.array(tensor) for tensor in tensors],
            "tracked": [bool(tensor.requires_grad) for tensor in tensors],
            "gradients": self._gradients(tensors),
        }
        answer = {**report, **self._exchange(report)}
        self._stops += 1
        pairs = enumerate(zip(answer["values"], answer["tracked"], strict=True))
        return [self._stand_in(index, *pair) for index, pair in pairs], answer["values"]

    def _stand_in(self, index: int, values: Array, tracked: bool) -> Any:
        leaf = self._adapter.tensor(values)
        if not tracked:
            return leaf
        key = f"{self._stops}.{index}"
        watched = leaf.requires_grad_().clone()  # OneFlow calls the hooks of a leaf twice
        watched.register_hook(lambda gradient: self._arrived.append((key, gradient.clone())))
        return watched.clone()  # which the model may change in place

    def _gradients(self, tensors: Sequence[Any]) -> dict[str, Array]:
        """Send a fixed, uneven gradient back from each tensor, as far as the stops before it."""
        for index, tensor in enumerate(tensors):
            if tensor.requires_grad:
                steps = np.arange(index + 1, index + 1 + tensor.numel()) * _GOLDEN
                pattern = (steps - np.floor(steps) - 0.4).reshape(tuple(tensor.shape))
                tensor.backward(self._adapter.tensor(pattern).to(tensor.dtype), retain_graph=True)
        gradients: dict[str, Array] = {}
        for key, gradient in self._arrived:
            values = self._adapter.array(gradient)
            gradients[key] = np.asarray(gradients[key] + values) if key in gradients else values
        self._arrived.clear()
        return gradients
