"""Messages between host and worker: a JSON header, then the raw bytes of its arrays. No pickle."""

import json
import struct
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Tensors = dict[str, Array]
Inputs = Array | Tensors  # a model's one input, or its several by name

_LENGTH = struct.Struct("<Q")
_ARRAY_KEY = "\0array"


def arrays_of(inputs: Inputs) -> list[Array]:
    return list(inputs.values()) if isinstance(inputs, dict) else [inputs]


def map_inputs(inputs: Inputs, change: Callable[[Array], Any]) -> Any:
    if isinstance(inputs, dict):
        return {name: change(array) for name, array in inputs.items()}
    return change(inputs)


def _bytes_of(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def send(write: Callable[[memoryview], object], message: Any) -> None:
    """Write JSON data, in which NumPy arrays may stand anywhere. `write` takes all it is given."""
    arrays: list[Array] = []

    def describe(value: object) -> object:
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "biufc":
            raise TypeError(f"cannot send a {type(value).__name__} that is not a numeric array")
        arrays.append(np.asarray(value, order="C"))
        return {_ARRAY_KEY: [value.dtype.str, value.shape]}

    header = json.dumps(message, default=describe).encode()
    write(memoryview(_LENGTH.pack(len(header)) + header))
    for array in arrays:
        write(_bytes_of(array))


def receive(read_into: Callable[[memoryview], int]) -> Any:
    """Read one message. Raises EOFError if the other end has closed."""

    def fill(view: memoryview) -> None:
        while len(view):
            count = read_into(view)
            if not count:
                raise EOFError
            view = view[count:]

    def read(size: int) -> bytearray:
        buffer = bytearray(size)
        fill(memoryview(buffer))
        return buffer

    def restore(value: dict[str, Any]) -> object:
        if _ARRAY_KEY not in value:
            return value
        dtype, shape = value[_ARRAY_KEY]
        array = np.empty(shape, dtype)
        fill(_bytes_of(array))
        return array

    (size,) = _LENGTH.unpack(read(_LENGTH.size))
    return json.loads(read(size), object_hook=restore)
