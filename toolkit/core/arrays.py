"""The arrays that go into a model and come out of it."""

from collections.abc import Callable, Mapping
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Tensors = dict[str, Array]
State = Mapping[str, Array]  # a model's tensors, which may be read from disk one by one
Inputs = Array | Tensors  # a model's one input, or its several by name
Output = Array | list[Array]  # a model's one tensor, or its several


def arrays_of(inputs: Inputs) -> list[Array]:
    return list(inputs.values()) if isinstance(inputs, dict) else [inputs]


def map_inputs(inputs: Inputs, change: Callable[[Array], Any]) -> Any:
    if isinstance(inputs, dict):
        return {name: change(array) for name, array in inputs.items()}
    return change(inputs)
