"""Runs a model with a stop at each boundary of a layer, where the host swaps in other tensors.

The graph is cut at every stop. So the code between two stops is tested alone, forward and backward,
and nothing of it needs keeping afterwards.
"""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from queue import SimpleQueue
from typing import Any

import numpy as np

from ....core.arrays import Array
from ...protocols import LayerCall, Stop
from ...trees import tensors_in, with_tensors
from .adapter import Adapter
from .objective import pattern

Forward = Callable[[], list[Any]]  # an eager pass, which returns the output's tensors


@contextmanager
def intercepted(layers: Mapping[str, Any], call: Callable[..., Any]) -> Iterator[None]:
    """Route each layer's forward through `call((name, nth call), forward, args, kwargs)`."""
    counts: Counter[str] = Counter()

    def route(name: str, forward: Any, /, *args: Any, **kwargs: Any) -> Any:
        counts[name] += 1
        return call((name, counts[name]), forward, args, kwargs)

    hooked = [(name, layer, vars(layer).get("forward")) for name, layer in layers.items() if name]
    for name, layer, _ in hooked:
        vars(layer)["forward"] = partial(route, name, layer.forward)
    try:
        yield
    finally:
        for _, layer, own in hooked:
            del vars(layer)["forward"]
            if own:
                vars(layer)["forward"] = own


class Replay:
    """One pass. It has a thread of its own, so that it can wait in the middle of a forward."""

    def __init__(
        self, adapter: Adapter, layers: Mapping[str, Any], calls: Sequence[LayerCall], run: Forward
    ) -> None:
        self._adapter, self._calls = adapter, set(calls)
        self._stops = 0
        self._arrived: list[tuple[str, Any]] = []
        self._reports: SimpleQueue[Stop | BaseException] = SimpleQueue()
        self._stand_ins: SimpleQueue[Stop | None] = SimpleQueue()
        self.go_on = self._stand_ins.put
        threading.Thread(target=self._run, args=(layers, run), daemon=True).start()

    def next_stop(self) -> Stop:
        if isinstance(report := self._reports.get(), BaseException):
            raise report
        return report

    def _run(self, layers: Mapping[str, Any], run: Forward) -> None:
        try:
            with intercepted(layers, self._call):
                outputs = run()
            self._stop(outputs)
            self._reports.put(Stop([], [], {}))
        except BaseException as error:
            self._reports.put(error)

    def _call(self, which: LayerCall, forward: Any, args: Any, kwargs: Any) -> Any:
        if which not in self._calls:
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
        values = [self._adapter.array(tensor) for tensor in tensors]
        tracked = [bool(tensor.requires_grad) for tensor in tensors]
        self._reports.put(report := Stop(values, tracked, self._gradients(tensors)))
        given = self._stand_ins.get() or report
        self._stops += 1
        pairs = enumerate(zip(given.values, given.tracked, strict=True))
        return [self._stand_in(index, *pair) for index, pair in pairs], given.values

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
