"""What the host may ask about single operators: what a call does, what it costs, what exists."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from ...core.arrays import Array, Tensors
from ...core.errors import one_line
from ...worker.failures import is_out_of_memory, spoils_context
from ...worker.flops.count import count_macs
from ...worker.runners.eager.adapter import Adapter
from ...worker.stopwatch import Block, time_calls
from .calls import Call
from .op_call import Absent, OpCall, find, flattened

_FRAMEWORK = re.compile(r"\b(torch|oneflow)\.")
_PLAIN = (bool, int, float, str)


@dataclass(frozen=True)
class SeenOutput:
    """A tensor or a number has `values`, and anything else `text`."""

    dtype: str | None = None
    values: Array | None = None
    form: dict[str, Any] = field(default_factory=dict)
    text: str = "a tensor"


@dataclass(frozen=True)
class SeenCall:
    """All that can be seen of a call and its backward pass."""

    absent: str | None = None
    refused: str | None = None
    outputs: list[SeenOutput] = field(default_factory=list)
    several: bool = False  # it returns a sequence
    state: Tensors = field(default_factory=dict)
    gradients: Tensors | None = None  # those that exist, or None if none was tracked
    backward_refused: str | None = None
    is_fatal: bool = False  # a refusal has left the worker's CUDA context unusable


class OpBench:
    _staged: Callable[[], object]

    def __init__(self, adapter: Adapter) -> None:
        self._adapter, self._mode = adapter, adapter.mode

    def observe(self, call: Call, seed: int) -> SeenCall:
        self._adapter.lib.manual_seed(seed)
        try:
            ready = OpCall(self._adapter, self._mode, call)
            result = ready.result()
            self._adapter.synchronize()
            outputs = flattened(self._adapter.lib, result)
            seen = SeenCall(
                outputs=[self._described(output, ready) for output in outputs],
                several=len(outputs) != 1 or outputs[0] is not result,
                state=self._state(ready),
            )
        except Absent as absent:
            return SeenCall(absent=str(absent))
        except Exception as error:
            if is_out_of_memory(error):
                raise
            return SeenCall(refused=one_line(error), is_fatal=spoils_context(error))
        if not ready.tracks:
            return seen
        try:
            return replace(seen, gradients=self._gradients(ready, outputs))
        except Exception as error:
            refused, is_fatal = one_line(error), spoils_context(error)
            return replace(seen, gradients={}, backward_refused=refused, is_fatal=is_fatal)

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

    def macs(self, call: Call) -> int:
        """Count a forward pass. Only PyTorch can."""
        ready = OpCall(self._adapter, "eager", call)
        holder = type(
            "Holder", (self._adapter.lib.nn.Module,), {"forward": lambda _: ready.forward()}
        )
        return sum(macs for *_, macs in count_macs(holder(), (), {}).macs)

    def stage(self, call: Call, phase: str) -> None:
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

    def time_block(self, calls: int) -> Block:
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

    def _described(self, output: Any, ready: OpCall) -> SeenOutput:
        if not isinstance(output, self._adapter.lib.Tensor):
            if isinstance(output, (*_PLAIN, np.ndarray)) and not isinstance(output, str):
                return SeenOutput(type(output).__name__, np.asarray(output))
            printed = "" if repr(output) == str(output) else f" printed as {output}"
            return SeenOutput(text=_FRAMEWORK.sub("", repr(output) + printed)[:200])
        form = {
            "type": type(output).__name__,
            "device": output.device.type,
            "requires_grad": output.requires_grad,
            "is_leaf": output.is_leaf,
            "is its input": bool(ready.tensors) and output is ready.tensors[0],
        }
        return SeenOutput(_FRAMEWORK.sub("", str(output.dtype)), self._adapter.array(output), form)

    def _state(self, ready: OpCall) -> Tensors:
        """Return a layer's buffers and weights, and the inputs that the call has changed."""
        state = {}
        for place, (tensor, before) in enumerate(zip(ready.tensors, ready.arrays, strict=True)):
            after = self._adapter.array(tensor)
            if not np.array_equal(after, before, equal_nan=True):
                state[f"input {place + 1}"] = after
        held = ready.layer.state_dict() if ready.layer is not None else {}
        return state | {name: self._adapter.array(tensor) for name, tensor in held.items()}

    def _gradients(self, ready: OpCall, outputs: list[Any]) -> Tensors:
        leaves = ready.leaves()
        if leaves and outputs and getattr(outputs[0], "requires_grad", False):
            outputs[0].backward(ready.upstream(outputs[0]))
            self._adapter.synchronize()
        return {n: self._adapter.array(t.grad) for n, t in leaves.items() if t.grad is not None}
