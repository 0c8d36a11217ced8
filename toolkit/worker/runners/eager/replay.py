"""A replay in a framework with PyTorch's API. Nothing is kept from one stop to the next."""

import copy
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import numpy as np

from ....core.arrays import Array, Tensors
from ...protocols import Cut, LayerCall
from ...trees import map_tensors
from ..stepping import Stepping, untied
from .adapter import Adapter
from .objective import pattern

Playing = Callable[[], AbstractContextManager[Callable[[], Any]]]


@contextmanager
def intercepted(layers: Mapping[str, Any], call: Callable[..., Any]) -> Iterator[Counter[str]]:
    """Route each layer's forward through `call((name, nth call), forward, args, kwargs)`."""
    counts: Counter[str] = Counter()

    def route(name: str, forward: Any, /, *args: Any, **kwargs: Any) -> Any:
        counts[name] += 1
        return call((name, counts[name]), forward, args, kwargs)

    hooked = [(name, layer, vars(layer).get("forward")) for name, layer in layers.items()]
    for name, layer, _ in hooked:
        if hasattr(layer, "forward"):  # a scripted container has none
            vars(layer)["forward"] = partial(route, name, layer.forward)
    try:
        yield counts
    finally:
        for _, layer, own in hooked:
            vars(layer).pop("forward", None)
            if own:
                vars(layer)["forward"] = own


class EagerReplay(Stepping):
    def __init__(
        self,
        adapter: Adapter,
        layers: Mapping[str, Any],
        calls: Sequence[LayerCall],
        play: Playing,
        draws: bool,
    ) -> None:
        self._adapter, self._layers, self._play = adapter, layers, play
        self._arrived: list[tuple[str, Array, Any]] = []
        super().__init__(adapter, calls, draws)

    def _pass(self) -> None:
        with self._play() as forward, intercepted(self._layers, self._call) as self._counts:
            forward()

    def _callee(self, layer: str) -> Any:
        return self._layers[layer]

    @contextmanager
    def _drawing(self, layer: str) -> Iterator[None]:
        buffers = [(buffer, buffer.clone()) for buffer in self._layers[layer].buffers()]
        with self._lib.no_grad():
            yield
            for buffer, before in buffers:
                buffer.copy_(before)

    def _copied(self, value: Any, deeply: bool = False) -> Any:
        if deeply:
            return copy.deepcopy(value)
        return map_tensors(self._lib, value, lambda tensor: tensor.detach().clone())

    def _pass_back_changes(self, originals: list[Any], given: list[Any], before: list[Any]) -> None:
        """The caller must see what an in-place layer did to its input."""
        for original, tensor, was in zip(originals, given, before, strict=False):
            if original is not tensor and original.shape == tensor.shape == was.shape:
                now, then = map(self._adapter.array, (tensor, was))
                if not np.array_equal(now, then, equal_nan=True):
                    original.data.copy_(tensor.detach())

    def _shown(self, tensor: Any) -> Array:
        return self._adapter.array(tensor) if is_dense(tensor) else np.empty(0)

    def _is_tracked(self, tensor: Any) -> bool:
        return bool(tensor.requires_grad)

    def _stand_in(self, tensor: Any, cut: Cut, own: Array) -> Any:
        values = own if cut.values is None else cut.values
        if getattr(tensor, "is_quantized", False):  # its own scale may be the fault
            floats = self._adapter.tensor(values, tensor).float()
            return self._lib.quantize_per_tensor_dynamic(floats, tensor.dtype, reduce_range=True)
        leaf = self._adapter.tensor(values, tensor).to(tensor.dtype)
        if leaf.shape == tensor.shape and not tensor.is_contiguous():  # a view may rely on that
            leaf, dense = tensor.detach().clone(), leaf
            leaf.copy_(dense)
        if not cut.tracked:
            return leaf
        key = f"{self._stops}.{cut.key}"
        watched = leaf.requires_grad_().clone()  # OneFlow calls the hooks of a leaf twice
        counted = untied(values)
        watched.register_hook(lambda grad: self._arrived.append((key, counted, grad.clone())))
        return watched.clone()  # which the model may change in place

    def _send_back(self, tensors: Sequence[Any], cuts: list[Cut] | None) -> Tensors:
        counts = self._counts.copy()
        with self._muted():  # checkpointing calls layers again
            for cut in cuts or ():
                if (tensor := tensors[cut.slot]).requires_grad:
                    sent = self._adapter.tensor(pattern(tensor.shape, cut.key), tensor)
                    tensor.backward(sent.to(tensor.dtype), retain_graph=True)
        self._recount(counts)
        gradients: Tensors = {}
        for key, counted, gradient in self._arrived:
            values = self._adapter.array(gradient) * counted
            gradients[key] = np.asarray(gradients[key] + values if key in gradients else values)
        self._arrived.clear()
        return gradients


def is_dense(tensor: Any) -> bool:
    return not getattr(tensor, "is_nested", False) and "sparse" not in str(
        getattr(tensor, "layout", "")
    )
