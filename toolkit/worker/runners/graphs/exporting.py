"""Captures a PyTorch model with `torch.export`, and names the module that stands in its way."""

import io
import re
import traceback
from collections.abc import Callable
from contextlib import redirect_stderr
from typing import Any, TypeVar

from ....core.arrays import Tensors
from ....core.errors import InputError, one_line, some
from ...failures import is_out_of_memory, log_traceback
from ...protocols import Export, ModelSpec
from ...trees import outputs_in
from ..live import LiveRunner
from ..pytorch import TorchRunner
from ..sources import is_users
from .base import users_line

T = TypeVar("T")


class Exporter:
    """`order` is the array behind each of the graph's inputs, and `paths` are its outputs."""

    def __init__(
        self, source: ModelSpec, seed: int, state: Tensors, export: Export, side: tuple[int, str]
    ) -> None:
        runner = (LiveRunner if source.module else TorchRunner)(side[0])
        runner.use_device(side[1])
        shapes = runner.load(source, seed, export.dtype).shapes
        if other := [name for name in state if shapes.get(name) != list(state[name].shape)]:
            raise InputError(
                f"The model to be exported has no {some(other)} like the reference's. Compare the "
                "two in PyTorch, or add --weights own."
            )
        runner.write_state(state)
        self._torch, self._model, self._export = runner.lib, runner.model, export
        self._arguments, self._tensors = runner.example_call(export.example)
        names = {id(tensor): name for name, tensor in self._tensors.items()}
        leaves = self._torch.utils._pytree.tree_leaves(self._arguments)
        self.order = [names[id(leaf)] for leaf in leaves if id(leaf) in names]
        self.paths: list[str] = []
        self.caveats: list[str] = []
        self._model.register_forward_hook(self._flattened)

    def _flattened(self, _model: Any, _arguments: Any, output: Any) -> Any:
        """`torch.export` returns no object that it does not know, such as a cache."""
        found = outputs_in(self._torch, output)
        self.paths = list(found)
        return output if self.paths == [""] else found

    def make(self, finish: Callable[[Any], T], target: str) -> T:
        """Return what `finish` makes of the exported program, with as many free axes as it can."""
        obstacle = None
        for axes in self._choices():
            try:
                made = finish(self._capture(axes))
            except Exception as error:
                if isinstance(error, InputError) or is_out_of_memory(error):
                    raise
                log_traceback()
                obstacle, last = obstacle or self._explained(error), error
            else:
                if obstacle:
                    free = "only the batch size" if axes else "no axis"
                    self.caveats.append(f"{free} is free, because with more, {obstacle}")
                return made
        raise InputError(f"The export to {target} failed: {self._explained(last)}") from last

    def _choices(self) -> list[list[int]]:
        """An image's size stays fixed: a free one makes a slower graph, which few people ship."""
        rank = max(tensor.ndim for tensor in self._tensors.values())
        if (axes := self._export.dynamic_axes) is not None:
            if not all(0 <= axis < rank for axis in axes):
                raise InputError(f"--dynamic-axes: the inputs have only the axes 0 to {rank - 1}.")
            return [axes]
        return [*([list(range(rank))] if rank in (2, 3) else []), [0], []]

    def _capture(self, axes: list[int]) -> Any:
        export, (args, kwargs) = self._torch.export, self._arguments
        shapes = export.ShapesCollection()
        for tensor in self._tensors.values():
            free = (axis for axis in axes if axis < tensor.ndim and tensor.shape[axis] > 1)
            shapes[tensor] = dict.fromkeys(free, export.Dim.AUTO)
        with self._torch.no_grad(), redirect_stderr(io.StringIO()):  # it prints what it has so far
            return export.export(
                self._model, args, kwargs, dynamic_shapes=shapes if axes else None, strict=False
            )

    def _explained(self, error: BaseException) -> str:
        """Capture fails within the model's own frames. A later step fails on a node."""
        chain = [error]
        while (cause := chain[-1].__cause__) and cause not in chain:
            chain.append(cause)
        names = {id(module): name for name, module in self._model.named_modules()}
        layer = line = None
        for frame, number in (at for one in chain for at in traceback.walk_tb(one.__traceback__)):
            if id(frame.f_locals.get("self")) in names:
                layer = names[id(frame.f_locals["self"])]
                if is_users(self._torch, file := frame.f_code.co_filename):
                    line = f"{file}:{number}"
            elif isinstance(node := frame.f_locals.get("node"), self._torch.fx.Node):
                layer, line = scope_of(node), users_line(node.meta.get("stack_trace") or "")
        place = "" if layer is None else f"in {layer or 'the model itself'}"
        place += f" ({line})" if line else ""
        reason = re.sub(r"\s+", " ", one_line(chain[-1])).rstrip(".")
        return f"{place}, {reason}.".lstrip(", ")


def scope_of(node: Any) -> str | None:
    stack = node.meta.get("nn_module_stack")
    return str(list(stack.values())[-1][0]) if stack else None
