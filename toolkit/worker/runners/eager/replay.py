"""Runs a model with a stop at each boundary of a layer, where the host swaps in other tensors.

The graph is cut at every stop. So the code between two stops is tested alone, forward and backward,
and nothing of it needs keeping afterwards.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from ...trees import tensors_in, with_tensors
from ...wire import Array, Inputs
from .adapter import Adapter
from .objective import pattern
from .runner import Trainer

# Sends a value to the host, and returns the arguments of its next request.
Exchange = Callable[[object], dict[str, Any]]


@contextmanager
def _intercepted(trainer: Trainer, call: Callable[..., Any]) -> Iterator[None]:
    """Route each layer's forward through `call(name, nth call, forward, args, kwargs)`."""
    counts: Counter[str] = Counter()

    def route(name: str, forward: Any, /, *args: Any, **kwargs: Any) -> Any:
        counts[name] += 1
        return call(name, counts[name], forward, args, kwargs)

    modules = dict(trainer.model.named_modules())
    named = [(name, modules[own]) for name, own in trainer.naming.layers.items() if own]
    layers = [(name, layer, vars(layer).get("forward")) for name, layer in named]
    for name, layer, _ in layers:
        vars(layer)["forward"] = partial(route, name, layer.forward)
    try:
        yield
    finally:
        for _, layer, own in layers:
            del vars(layer)["forward"]
            if own:
                vars(layer)["forward"] = own


def list_boundaries(
    adapter: Adapter, trainer: Trainer, inputs: Inputs, training: bool
) -> list[tuple[str, str, int, list[list[int]]]]:
    """Return (enter or exit, layer, nth call, its tensors' shapes), in the order of one pass."""
    boundaries = []

    def shapes(value: Any) -> list[list[int]]:
        return [list(tensor.shape) for tensor in tensors_in(adapter.lib, value)]

    def call(name: str, nth: int, forward: Any, args: Any, kwargs: Any) -> Any:
        boundaries.append(("enter", name, nth, shapes((args, kwargs))))
        output = forward(*args, **kwargs)
        boundaries.append(("exit", name, nth, shapes(output)))
        return output

    with _intercepted(trainer, call):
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

    def run(self, trainer: Trainer, inputs: Inputs, training: bool) -> None:
        with _intercepted(trainer, self._call):
            outputs = trainer.forward(inputs, training)
        self._stop(outputs)

    def _call(self, name: str, nth: int, forward: Any, args: Any, kwargs: Any) -> Any:
        if (name, nth) not in self._calls:
            return forward(*args, **kwargs)
        lib = self._adapter.lib
        originals = tensors_in(lib, (args, kwargs))
        given, values = self._stop(originals)
        args, kwargs = with_tensors(lib, (args, kwargs), given)
        output = forward(*args, **kwargs)
        for original, tensor, before in zip(originals, given, values, strict=True):
            # The caller must see what an in-place layer did to its input.
            changed = not np.array_equal(self._adapter.array(tensor), before, equal_nan=True)
            if changed and original.shape == tensor.shape:
                original.data.copy_(tensor.detach())
        return with_tensors(lib, output, self._stop(tensors_in(lib, output))[0])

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
                sent = self._adapter.tensor(pattern(tensor.shape, index))
                tensor.backward(sent.to(tensor.dtype), retain_graph=True)
        gradients: dict[str, Array] = {}
        for key, gradient in self._arrived:
            values = self._adapter.array(gradient)
            gradients[key] = np.asarray(gradients[key] + values) if key in gradients else values
        self._arrived.clear()
        return gradients
