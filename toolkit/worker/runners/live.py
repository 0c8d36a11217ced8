"""A PyTorch module that is alive in this process. Only copies of it are ever run."""

import copy
import importlib
import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import CellType, FunctionType
from typing import Any

import numpy as np

from ...core.arrays import arrays_of
from ...core.errors import InputError, one_line
from ..protocols import ModelSpec
from ..trees import Arguments, as_arguments, with_tensors
from .pytorch import TorchRunner


@dataclass(frozen=True, eq=False)
class Live:
    module: Any
    given: Any  # the user's tuple or dict of arguments, whose tensors each batch replaces


class LiveRunner(TorchRunner):
    def _construct(self, spec: ModelSpec, seed: int) -> Any:
        self._given, original = spec.module.given, spec.module.module
        # `deepcopy` refuses a tensor that was computed from a parameter, as under weight norm.
        values = (value for layer in original.modules() for value in vars(layer).values())
        tensors = (value for value in values if isinstance(value, self.lib.Tensor))
        copies = {id(tensor): tensor.detach().clone() for tensor in tensors if not tensor.is_leaf}
        for buffer in filter(self.lib.nn.parameter.is_lazy, original.buffers()):  # and these
            copies[id(buffer)] = type(buffer)(device=buffer.device, dtype=buffer.dtype)
        try:
            with self.lib.no_grad():  # else a TorchScript copy sends gradients to the original
                model = copy.deepcopy(original, copies)
        except Exception as error:
            raise InputError(
                f"The module cannot be copied ({one_line(error)}), and the original is never run. "
                "Give a function that builds it instead."
            ) from error
        for ours, own in zip(model.parameters(), original.parameters(), strict=True):
            if not self.lib.nn.parameter.is_lazy(own):
                ours.requires_grad_(own.requires_grad)
                for hook in (own._backward_hooks or {}).values():  # which `deepcopy` drops
                    ours.register_hook(hook)
        for layer in model.modules():
            for held in (vars(layer), layer._forward_hooks, layer._forward_pre_hooks):
                functions = {k: f for k, f in held.items() if isinstance(f, FunctionType)}
                held.update({key: _rebound(f, copies) for key, f in functions.items()})
        return model

    def _placed(self, model: Any, tensors: Any) -> Arguments:
        if self._given is None:
            return super()._placed(model, tensors)
        given = with_tensors(self.lib, self._given, arrays_of(tensors))
        return as_arguments(model, given) if isinstance(given, dict) else (given, {})

    def _adam(self, parameters: list[Any]) -> Any:
        return _SignDescent(parameters, self._learning_rate)


@dataclass
class _SignDescent:
    """Adam's first step. Both sides would share one Adam, and importing it takes over a second."""

    parameters: list[Any]
    rate: float

    def step(self) -> None:
        for parameter in self.parameters:
            if parameter.grad is not None:
                parameter.data -= self.rate * parameter.grad / (parameter.grad.abs() + 1e-8)


def _rebound(function: FunctionType, copies: dict[int, Any]) -> FunctionType:
    """`deepcopy` leaves a patched `forward` or a hook with the originals. Give it the copies."""

    def swapped(value: Any) -> Any:
        return copies.get(id(value), value) if hasattr(value, "requires_grad_") else value

    def cell(old: CellType) -> CellType:
        try:
            new = swapped(old.cell_contents)
        except ValueError:  # it is empty
            return old
        return old if new is old.cell_contents else CellType(new)

    names = {name: swapped(value) for name, value in function.__globals__.items()}
    if all(names[name] is function.__globals__[name] for name in names):
        names = function.__globals__
    defaults = tuple(map(swapped, function.__defaults__ or ()))
    cells = tuple(map(cell, function.__closure__ or ()))
    rebound = FunctionType(function.__code__, names, function.__name__, defaults, cells)
    rebound.__kwdefaults__ = function.__kwdefaults__
    vars(rebound).update(vars(function))
    return rebound


@contextmanager
def process_kept() -> Iterator[None]:
    """Put back all that a runner changes in its process."""
    torch: Any = importlib.import_module("torch")
    cudnn = torch.backends.cudnn
    flags = cudnn.allow_tf32, cudnn.benchmark
    has_fast_path = torch.backends.mha.get_fastpath_enabled()
    precision = torch.get_float32_matmul_precision()  # which `matmul.allow_tf32` is a view of
    states = random.getstate(), np.random.get_state(), torch.get_num_threads()  # noqa: NPY002
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    try:
        torch.set_float32_matmul_precision("highest")
        with (
            torch.random.fork_rng(gpus),
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.autocast("cpu", enabled=False),
            torch.autocast("cuda" if gpus else "cpu", enabled=False),
        ):
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])  # noqa: NPY002
        torch.set_num_threads(states[2])
        torch.set_float32_matmul_precision(precision)
        cudnn.allow_tf32, cudnn.benchmark = flags
        torch.backends.mha.set_fastpath_enabled(has_fast_path)
