"""Buffer mutants: one constant of one module (a mask, a table, a mean) gets wrong values."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor, nn

from mutation.architecture import Architecture
from mutation.port import Change, Port


def shifted(values: Tensor) -> Tensor:
    """is off by one along its longest axis"""
    size, axis = _longest(values)
    return values.index_select(axis, (torch.arange(size) + 1).clamp(max=size - 1))


def flipped(values: Tensor) -> Tensor:
    """is in reverse order along its longest axis"""
    return values.flip(_longest(values)[1])


def stale_tail(values: Tensor) -> Tensor:
    """stops changing a third of the way along its longest axis"""
    size, axis = _longest(values)
    return values.index_select(axis, torch.arange(size).clamp(max=size // 3))


def transposed(values: Tensor) -> Tensor:
    """has its last two axes swapped"""
    return values.mT.reshape(values.shape) if values.ndim > 1 else values


def scaled(values: Tensor) -> Tensor:
    """is 1% too large"""
    return (values * 1.01).to(values.dtype)


def rounded(values: Tensor) -> Tensor:
    """was stored in bfloat16"""
    return values.bfloat16().to(values.dtype)


def one_entry(values: Tensor) -> Tensor:
    """has a wrong second entry"""
    flat = values.flatten().clone()
    flat[1] = 0 if flat[1] else 1
    return flat.view(values.shape)


OPERATORS = [shifted, flipped, stale_tail, transposed, scaled, rounded, one_entry]


def mutants(architecture: Architecture) -> Iterator[Port]:
    for layer_name, layer in architecture.copy().named_modules():
        if hasattr(layer, "running_mean"):  # statistics are loaded, so they are not constants
            continue
        for name, values in layer.named_buffers(recurse=False):
            for operator in OPERATORS:
                if not torch.equal(operator(values), values):
                    description = f"{type(layer).__name__}.{name} {operator.__doc__}"
                    apply = partial(_overwrite, name, operator)
                    change = Change(operator.__name__, name, description, apply)
                    yield change.port(architecture, "buffers", layer_name)


def _overwrite(name: str, operator: Callable[[Tensor], Tensor], layer: nn.Module) -> None:
    setattr(layer, name, operator(layer.get_buffer(name)).contiguous())


def _longest(values: Tensor) -> tuple[int, int]:
    size = max(values.shape)
    return size, values.shape.index(size)
