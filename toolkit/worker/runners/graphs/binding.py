"""Gives a graph its inputs, by name or in order, and within what it declares."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ....core.arrays import Array, Inputs, Tensors
from ....core.errors import InputError, suggest
from ..eager.adapter import dtype_of


class Refused(Exception):
    """The inputs have a shape for which the graph says that it is not made."""


@dataclass(frozen=True)
class Declared:
    name: str
    dtype: str
    shape: Sequence[int | None] | None  # None for a free axis, and where even the rank is free
    is_vague: bool = False  # the dtype is only that of floats

    def __str__(self) -> str:
        sizes = ", ".join("any" if size is None else str(size) for size in self.shape or ())
        return f"{self.name} ({self.dtype}{f', shape ({sizes})' if self.shape else ''})"

    def fitted(self, array: Array) -> Array:
        """Floats are rounded to its dtype. Nothing else may lose a value."""
        if self.shape is not None and (
            len(self.shape) != array.ndim
            or any(own not in (None, size) for own, size in zip(self.shape, array.shape))  # noqa: B905
        ):
            raise Refused(f"it takes {self}, and not the shape {array.shape}")
        if self.is_vague and array.dtype.kind != "f":
            return array
        cast = array.astype("float32" if self.dtype == "bfloat16" else self.dtype)
        if cast.dtype.kind != "f" and not np.array_equal(cast, array):
            raise InputError(
                f"The graph takes {self}, which cannot hold the {array.dtype} values that it is "
                "given. Give its real --inputs."
            )
        return cast


def declared_by(program: Any) -> list[Declared]:
    """Return the tensors that a program of `torch.export` takes."""
    nodes = {node.name: node.meta.get("val") for node in program.graph.nodes}
    specs = program.graph_signature.input_specs
    values = {s.arg.name: nodes[s.arg.name] for s in specs if s.kind.name == "USER_INPUT"}
    return [
        Declared(name, dtype_of(value), [n if type(n) is int else None for n in value.shape])
        for name, value in values.items()
        if hasattr(value, "shape")
    ]


def fixed_batch(declared: Sequence[Declared]) -> int | None:
    return next((one.shape[0] for one in declared if one.shape), None)


def bind(declared: Sequence[Declared], inputs: Inputs, order: Sequence[str] | None) -> Tensors:
    """`order` names the array for each of the graph's inputs, where the host knows that."""
    arrays = inputs if isinstance(inputs, dict) else {"arr_0": inputs}
    names = [one.name for one in declared]
    if order is None or len(order) != len(names):
        unnamed = iter([name for name in arrays if name.startswith("arr_") and name not in names])
        order = [name if name in arrays else next(unnamed, "") for name in names]
    if not all(order):
        missing = names[list(order).index("")]
        given = "one array" if arrays.keys() == {"arr_0"} else ", ".join(arrays)
        raise InputError(
            f"The graph's input {missing!r} is not among the inputs ({given})."
            f"{suggest(missing, arrays.keys() - set(order))} It takes "
            f"{', '.join(map(str, declared))}. Give --inputs an .npz file with these names."
        )
    return {one.name: one.fitted(arrays[name]) for one, name in zip(declared, order, strict=True)}
