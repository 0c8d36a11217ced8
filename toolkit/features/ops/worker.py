"""What the host may ask about single operators: what a call does, what it costs, what exists."""

import inspect
import re
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from ...worker.failures import is_out_of_memory, one_line
from ...worker.flops.count import count_macs
from ...worker.runners.eager.adapter import Adapter
from ...worker.stopwatch import time_calls
from .op_call import Absent, OpCall, find, flattened

_FRAMEWORK = re.compile(r"\b(torch|oneflow)\.")
_PLAIN = (bool, int, float, str)


class OpBench:
    _staged: Callable[[], object]

    def __init__(self, adapter: Adapter, mode: str) -> None:
        self._adapter, self._mode = adapter, mode

    def observe(self, call: dict[str, Any], seed: int) -> dict[str, Any]:
        """Perform a call and its backward pass. Return all that can be seen of them."""
        self._adapter.lib.manual_seed(seed)
        try:
            ready = OpCall(self._adapter, self._mode, call)
            result = ready.result()
            self._adapter.synchronize()
            outputs = flattened(self._adapter.lib, result)
            seen = {
                "outputs": [self._described(output, ready) for output in outputs],
                "several": len(outputs) != 1 or outputs[0] is not result,
                "state": self._state(ready),
            }
        except Absent as absent:
            return {"absent": str(absent)}
        except Exception as error:
            if is_out_of_memory(error):
                raise
            return {"refused": one_line(error)}
        return seen | (self._gradients(ready, outputs) if ready.tracks else {})

    def defaults(self, path: str) -> dict[str, Any]:
        """Return the defaults that are plain values. None mostly stands for another default."""
        try:
            parameters = inspect.signature(find(self._adapter.lib, path)).parameters
        except (Absent, TypeError, ValueError):  # compiled functions have no signature
            return {}
        return {
            name: parameter.default
            for name, parameter in parameters.items()
            if all(isinstance(item, _PLAIN) for item in flattened(None, parameter.default))
        }

    def macs(self, call: dict[str, Any]) -> int:
        """Count a forward pass. Only PyTorch can."""
        ready = OpCall(self._adapter, "eager", call)
        holder = type(
            "Holder", (self._adapter.lib.nn.Module,), {"forward": lambda _: ready.forward()}
        )
        return sum(macs for *_, macs in count_macs(holder(), (), {})["macs"])

    def stage(self, call: dict[str, Any], phase: str) -> None:
        """Make a call's forward or backward pass the one that is timed."""
        ready = OpCall(self._adapter, self._mode, call)
        self._staged = ready.forward
        if phase == "backward":
            output = flattened(self._adapter.lib, ready.forward())[0]
            self._staged = partial(
                self._adapter.lib.autograd.grad,
                [output],
                list(ready.leaves().values()),
                [ready.upstream(output)],
                retain_graph=True,
            )
        self._staged()

    def time_block(self, calls: int) -> dict[str, Any]:
        return time_calls(self._staged, self._adapter.synchronize, calls)

    def kernel_s(self) -> float | None:
        return self._adapter.kernel_s(self._staged)

    def list_api(self, namespace: str) -> dict[str, str]:
        """Return each name in a namespace with its docstring, or "" if it is no callable's."""
        owner = reduce(getattr, filter(None, namespace.split(".")), self._adapter.lib)
        members = {name: inspect.getattr_static(owner, name, None) for name in dir(owner)}
        return {
            name: str(getattr(member, "__doc__", None) or "") if callable(member) else ""
            for name, member in members.items()
        }

    def _described(self, output: Any, ready: OpCall) -> dict[str, Any]:
        if not isinstance(output, self._adapter.lib.Tensor):
            if isinstance(output, (*_PLAIN, np.ndarray)) and not isinstance(output, str):
                return {"dtype": type(output).__name__, "values": np.asarray(output)}
            text = repr(output) + f" printed as {output}" * (repr(output) != str(output))
            return {"text": _FRAMEWORK.sub("", text)[:200]}
        return {
            "dtype": _FRAMEWORK.sub("", str(output.dtype)),
            "values": self._adapter.array(output).copy(),
            "form": {
                "type": type(output).__name__,
                "device": output.device.type,
                "requires_grad": output.requires_grad,
                "is_leaf": output.is_leaf,
                "is its input": bool(ready.tensors) and output is ready.tensors[0],
            },
        }

    def _state(self, ready: OpCall) -> dict[str, Any]:
        """Return a layer's buffers and weights, and the inputs that the call has changed."""
        state = {}
        for place, (tensor, before) in enumerate(zip(ready.tensors, ready.arrays, strict=True)):
            after = self._adapter.array(tensor)
            if not np.array_equal(after, before, equal_nan=True):
                state[f"input {place + 1}"] = after
        held = ready.layer.state_dict() if ready.layer is not None else {}
        return state | {name: self._adapter.array(tensor) for name, tensor in held.items()}

    def _gradients(self, ready: OpCall, outputs: list[Any]) -> dict[str, Any]:
        leaves = ready.leaves()
        if not (leaves and outputs and getattr(outputs[0], "requires_grad", False)):
            return {"gradients": dict.fromkeys(leaves)}
        try:
            outputs[0].backward(ready.upstream(outputs[0]))
            self._adapter.synchronize()
            grads = {name: leaf.grad for name, leaf in leaves.items()}
            array = self._adapter.array
            return {"gradients": {n: None if g is None else array(g) for n, g in grads.items()}}
        except Exception as error:
            return {"gradients": {}, "backward_refused": one_line(error)}
