"""The loss that both sides minimise, whatever a model returns."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ....core.arrays import Array
from .adapter import Adapter, dtype_of

_GOLDEN = 0.6180339887498949
MASKED = 1e8  # beyond this a value is a mask, which would drown the loss


def pattern(shape: Sequence[int], offset: int) -> Array:
    """Return fixed, uneven values between -0.4 and 0.6: the same in every framework."""
    steps = np.arange(offset + 1, offset + 1 + math.prod(shape)) * _GOLDEN
    return np.asarray((steps - np.floor(steps) - 0.4).reshape(tuple(shape)))


def is_scores(tensor: Any, samples: int) -> bool:
    """Say whether cross-entropy can take this output."""
    shape = tuple(tensor.shape)
    return tensor.is_floating_point() and len(shape) == 2 and shape[0] == samples and shape[1] > 1


class Objective:
    """Cross-entropy for a first output that has labels, and squared error for all others."""

    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter
        self._targets: dict[int, Any] = {}  # kept, so that a timed step does not make them

    def __call__(self, outputs: Sequence[Any], labels: Any, is_timed: bool = False) -> Any:
        lib, terms = self._adapter.lib, []
        for index, output in enumerate(outputs):
            if "complex" in dtype_of(output):
                output = lib.view_as_real(output.resolve_conj())
            if not (output.is_floating_point() and output.numel()):
                continue
            if not is_timed:
                output = lib.where(output.abs() > MASKED, lib.zeros_like(output), output)
            if index == 0 and labels is not None:
                terms.append(lib.nn.functional.cross_entropy(output, labels))
            else:
                distance = output - self._target(index, output)
                terms.append((distance * distance).mean())
        return sum(terms[1:], terms[0])

    def _target(self, index: int, output: Any) -> Any:
        shape = tuple(output.shape)
        if index not in self._targets or tuple(self._targets[index].shape) != shape:
            dtype = dtype_of(output)
            values = pattern(shape, index).astype(dtype if dtype == "float64" else "float32")
            self._targets[index] = self._adapter.tensor(values, output)
        return self._targets[index]
