"""Makes one operator's call ready, from its description as data."""

import gc
import importlib
import inspect
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...worker.runners.eager.adapter import Adapter
from ...worker.trees import tensors_in, with_tensors
from .calls import Call, Dtype, Operand

_SCALES = (1.0, -0.5, 2.0)  # of the gradient, in an optimizer's three steps


class Absent(Exception):
    """The backend has no such operator, or cannot run it in its mode."""


def find(lib: Any, path: str) -> Any:
    found = lib
    for name in path.split("."):
        if (found := getattr(found, name, None)) is None:
            raise Absent(f"has no {path}")
    if inspect.ismodule(found):
        raise Absent(f"has no operator {path}")
    return found


class OpCall:
    """`forward` takes no arguments and adds next to nothing to the operator's own cost."""

    forward: Callable[[], Any]

    def __init__(self, adapter: Adapter, mode: str, call: Call) -> None:
        lib, kind = adapter.lib, call.kind
        self._adapter, self._call = adapter, call
        self._target = find(lib, call.path)
        if mode != "eager" and kind == "optimizer":
            raise Absent("runs optimizers only eagerly")
        self.tracks = call.backward and mode != "graph" and kind != "optimizer"
        self.tensors: list[Any] = []
        self.arrays: list[Any] = []  # that they were made from
        self.inputs = self._decoded(call.inputs)
        self._arguments = {name: self._decoded(v) for name, v in call.arguments.items()}
        self.layer = self._layer() if kind == "module" else None
        if kind == "optimizer":
            self._parameter = lib.nn.Parameter(self.inputs[0].clone())
            self._parameter.grad = self.inputs[1].clone()
            self.forward = self._target([self._parameter], **self._arguments).step
        elif mode == "graph":
            self.forward = self._as_graph()
        else:
            self.forward = self._bound(self.layer, self.inputs, self._arguments)
        if mode == "compile":
            dynamo = importlib.import_module("torch._dynamo")
            dynamo.reset()
            dynamo.config.suppress_errors = False
            # Else a backward pass can run only once.
            importlib.import_module("torch._functorch.config").donated_buffer = False  # type: ignore[attr-defined]
            eager = self.forward
            self.forward = lib.compile(lambda: eager(), dynamic=False)

    def result(self) -> Any:
        """Return the call's value. That of an optimizer is the change in three steps."""
        if self._call.kind != "optimizer":
            return self.forward()
        for scale in _SCALES:
            self._parameter.grad = self.inputs[1] * scale
            self.forward()
        return self._parameter.detach() - self.inputs[0]

    def leaves(self) -> dict[str, Any]:
        """Return the tensors that should get a gradient."""
        inputs = {f"input {place + 1}": tensor for place, tensor in enumerate(self.tensors)}
        weights = dict(self.layer.named_parameters()) if self.layer is not None else {}
        return {name: t for name, t in (inputs | weights).items() if t.requires_grad}

    def upstream(self, output: Any) -> Any:
        """Return an output's gradient. Ones would hide faults: softmax then has none."""
        weights = (1 + np.arange(output.numel()) % 3).reshape(tuple(output.shape))
        return self._adapter.lib.tensor(
            np.asarray(weights), dtype=output.dtype, device=output.device
        )

    def _decoded(self, value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return [self._decoded(item) for item in value]
        if not isinstance(value, Operand):
            return find(self._adapter.lib, value.name) if isinstance(value, Dtype) else value
        if value.role == "numpy":
            return value.array().copy()
        tensor = self._adapter.tensor(value.array())
        tensor.requires_grad = self.tracks and value.has_gradient
        self.tensors.append(tensor)
        self.arrays.append(value.array())
        return tensor

    def _layer(self) -> Any:
        adapter, dtype = self._adapter, self._call.dtype
        layer = self._target(**self._arguments)
        if dtype != "float32":
            layer.to(getattr(adapter.lib, dtype))
        layer.to(adapter.device).train(self._call.training)
        for name, parameter in layer.named_parameters():  # the same, whatever the generator
            weights = np.cos(np.arange(parameter.numel()) ** 2 + len(name)) / 4
            shaped = weights.astype(dtype).reshape(tuple(parameter.shape))
            parameter.data.copy_(adapter.tensor(shaped))
        return layer

    def _bound(self, layer: Any, inputs: list[Any], arguments: dict[str, Any]) -> Callable[[], Any]:
        name = self._call.path.rpartition(".")[2]
        if layer is not None:
            return partial(layer, *inputs)
        if self._call.kind != "method":
            return partial(self._target, *inputs, **arguments)
        if name.startswith("__"):  # as `x % y` does it
            return partial(getattr(operator, name), *inputs)
        if not callable(member := getattr(inputs[0], name)):
            return partial(getattr, inputs[0], name)
        return partial(member, *inputs[1:], **arguments)

    def _as_graph(self) -> Callable[[], Any]:
        lib, given = self._adapter.lib, [self.inputs, self._arguments]
        if not (tensors := tensors_in(lib, given)):
            raise Absent("cannot make a graph of a call without tensors")

        def build(graph: Any, *lazy: Any) -> Any:
            layer = None if self.layer is None else graph.layer
            return self._bound(layer, *with_tensors(lib, given, lazy))()

        gc.collect()  # see OneFlowGraphRunner
        graph = type("Operator", (lib.nn.Graph,), {"build": build})()
        if self.layer is not None:
            graph.layer = self.layer
        return partial(graph, *tensors)


def flattened(lib: Any, value: Any) -> list[Any]:
    """Return the tensors and plain values in a result. OneFlow has a tuple class of its own."""
    if isinstance(value, (list, tuple)) or type(value).__name__ == "TensorTuple":
        return [item for part in value for item in flattened(lib, part)]
    return [value]
