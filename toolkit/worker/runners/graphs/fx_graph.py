"""An exported program as nodes that can be run one at a time."""

from typing import Any

import numpy as np

from ...protocols import Node
from ...trees import outputs_in
from ..pytorch import TorchRunner
from .base import users_line
from .exporting import scope_of


class FxGraph:
    def __init__(self, adapter: TorchRunner, program: Any) -> None:
        self._adapter, self._torch = adapter, adapter.lib
        program = program.run_decompositions({})  # after which no node changes another's tensor
        signature, held = program.graph_signature, {**program.state_dict, **program.constants}
        self._constants: dict[str, Any] = {
            spec.arg.name: held[spec.target] if spec.target else spec.arg.value
            for spec in signature.input_specs
            if spec.target or hasattr(spec.arg, "value")
        }
        nodes = list(program.graph.nodes)
        for node in (node for node in nodes if node.op == "get_attr"):
            self._constants[node.name] = getattr(program.graph_module, node.target)
        self._calls = [n for n in nodes if n.op == "call_function" and n.users]
        self.nodes = [
            Node(
                getattr(node.target, "__name__", "").partition(".")[0],
                [read.name for read in node.all_input_nodes],
                [node.name],
                scope_of(node),
                users_line(node.meta.get("stack_trace") or ""),
            )
            for node in self._calls
        ]
        names = [s.arg.name for s in signature.output_specs if s.kind.name == "USER_OUTPUT"]
        marks = [self._torch.tensor(at) if name else None for at, name in enumerate(names)]
        output = self._torch.utils._pytree.tree_unflatten(marks, program.call_spec.out_spec)
        self.outputs = {path: names[at] for path, at in outputs_in(self._torch, output).items()}

    def constants(self, sizes: list[int]) -> dict[str, Any]:
        return {
            name: self._adapter.array(value)
            for name, value in self._constants.items()
            if isinstance(value, self._torch.Tensor) and value.is_floating_point()
            if value.numel() in sizes
        }

    def run(self, index: int, given: dict[str, Any], dithers: bool) -> dict[str, Any]:
        def value_of(read: Any) -> Any:
            if read.name in given:
                return self._inward(given[read.name], read.meta.get("val"))
            held = self._constants[read.name]
            if dithers and getattr(held, "dtype", None) == self._torch.int8 and held.ndim > 1:
                noise = np.random.default_rng(index).normal(0, 0.29, held.shape).round()
                return (held + self._adapter.tensor(noise)).clamp(-128, 127).to(held.dtype)
            return held

        node = self._calls[index]
        args, kwargs = self._torch.fx.node.map_arg((node.args, node.kwargs), value_of)
        with self._torch.no_grad():
            return {node.name: self._outward(node.target(*args, **kwargs))}

    def _inward(self, value: Any, like: Any) -> Any:
        if isinstance(value, list):
            likes = like or [None] * len(value)
            return [
                self._inward(one, likes[min(at, len(likes) - 1)]) for at, one in enumerate(value)
            ]
        if not isinstance(value, np.ndarray):
            return value
        tensor = self._adapter.tensor(value)
        return tensor.to(getattr(like, "dtype", tensor.dtype))  # NumPy has no bfloat16

    def _outward(self, value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return list(map(self._outward, value))
        if isinstance(value, self._torch.Tensor):
            return np.asarray(self._adapter.array(value), order="C")
        return value
