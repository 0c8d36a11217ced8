"""One call of an operator, as data. A worker performs it, and a script spells it out."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Literal

import numpy as np

from ...core.arrays import Array

MAX_WRITTEN = 64  # an operand with more values is drawn, in a script too

CallKind = Literal["function", "method", "module", "optimizer"]
# Edge cases go into `data` and `index`. Floats of `data` and `weight` get gradients.
Role = Literal["data", "weight", "index", "fixed", "numpy"]


@dataclass(frozen=True)
class Operand:
    """A tensor of the given `values`, or else of values drawn from `low` up to under `high`."""

    shape: tuple[int, ...]
    dtype: str = "float32"
    role: Role = "data"
    low: float = -2.0
    high: float = 2.0
    seed: int = 0
    values: tuple[float, ...] | None = None  # flat
    made: Array | None = field(default=None, compare=False)  # in a call for a worker

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith("float")

    @property
    def has_gradient(self) -> bool:
        return self.is_float and self.role in ("data", "weight")

    @property
    def offset(self) -> float:
        """Where in its step of the range a drawn float lies, so that two operands never tie."""
        return round(0.1 + 0.8 * (self.seed * 0.618034 % 1), 3)

    def array(self) -> Array:
        if self.made is not None:
            return self.made
        if self.values is None:
            return _drawn(self)
        with np.errstate(over="ignore"):  # 1e30 is infinite in float16, and meant to be
            return np.array(self.values, self.dtype).reshape(self.shape)

    def filled(self, pattern: list[float]) -> "Operand":
        """Return it with the pattern repeated over its shape."""
        size = math.prod(self.shape)
        return replace(self, values=tuple(pattern[i % len(pattern)] for i in range(size)))

    def planted(self, values: dict[int, float]) -> "Operand":
        """Return it with other values at some flat positions."""
        flat = self.array().ravel().tolist()
        for position, value in values.items():
            flat[position] = value
        return replace(self, values=tuple(flat))


@lru_cache(maxsize=32)
def _drawn(operand: Operand) -> Array:
    # RandomState's streams are frozen, so a script draws the same in any NumPy.
    state, size = np.random.RandomState(operand.seed), math.prod(operand.shape)
    low, high = operand.low, operand.high
    if not operand.is_float:
        whole = state.randint(int(low), int(high), size)
        return whole.astype(operand.dtype).reshape(operand.shape)
    # No two are equal, because ties are an edge case.
    values = low + (high - low) * (state.permutation(size) + operand.offset) / max(size, 1)
    if size <= MAX_WRITTEN and high - low >= 0.5:  # short in a script, and still distinct
        values = values.round(3)
    return values.astype(operand.dtype).reshape(operand.shape)


@dataclass(frozen=True)
class Dtype:
    """An argument such as `torch.float64`."""

    name: str


@dataclass(frozen=True)
class Call:
    """`inputs` and `arguments` hold operands, dtypes, plain values and lists of those.

    A function or method takes both. A module is made from `arguments` and called on `inputs`. An
    optimizer is made from `arguments` too, and its `inputs` are a parameter and its gradient.
    """

    path: str  # under the framework's module, such as "nn.functional.relu"
    inputs: tuple[Any, ...] = ()
    arguments: dict[str, Any] = field(default_factory=dict)
    training: bool = True  # a module's mode
    backward: bool = True
    widened: bool = False

    @property
    def kind(self) -> CallKind:
        kinds: dict[str, CallKind] = {"Tensor": "method", "nn": "module", "optim": "optimizer"}
        is_layer = self.path != "nn.Parameter"
        return kinds.get(self.path.rpartition(".")[0], "function") if is_layer else "function"

    @property
    def operands(self) -> list[Operand]:
        return list(_operands_in([self.inputs, list(self.arguments.values())]))

    def changed(self, change: Callable[[int, Operand], Any]) -> "Call":
        """Return it with each operand replaced. `change` also gets its place in `operands`."""
        places = iter(range(len(self.operands)))

        def rebuilt(value: Any) -> Any:
            if isinstance(value, (list, tuple)):
                return [rebuilt(item) for item in value]
            return change(next(places), value) if isinstance(value, Operand) else value

        inputs = tuple(rebuilt(self.inputs))
        arguments = {name: rebuilt(value) for name, value in self.arguments.items()}
        return replace(self, inputs=inputs, arguments=arguments)

    def with_operands(self, operands: dict[int, Operand]) -> "Call":
        return self.changed(operands.get)

    def in_dtype(self, dtype: str) -> "Call":
        """Return it with every float operand converted."""
        return self.changed(lambda _, old: replace(old, dtype=dtype) if old.is_float else old)

    def for_worker(self, widened: bool = False) -> "Call":
        """Make the arrays here, so that both sides get the very same.

        With `widened`, floats become float64 after they were rounded to their own dtype.
        """

        def made(_: int, old: Operand) -> Operand:
            array = old.array().astype(np.float64) if widened and old.is_float else old.array()
            return replace(old, values=None, made=array)

        return replace(self.changed(made), widened=widened)

    @property
    def dtype(self) -> str:
        """That of its first float operand, which a module's weights also get."""
        own = next((operand.dtype for operand in self.operands if operand.is_float), "float32")
        return "float64" if self.widened else own


def _operands_in(value: Any) -> Iterator[Operand]:
    if isinstance(value, Operand):
        yield value
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from _operands_in(item)


@dataclass(frozen=True)
class Case:
    op: str
    suite: str
    name: str
    call: Call
    group: Literal["ordinary", "edge"] = "ordinary"
    is_timed: bool = False
    # What is compared: values; for a random result their mean and deviation; or only the form.
    compares: Literal["values", "moments", "form", "defaults"] = "values"
    is_strict: bool = False  # type, device, `requires_grad`, `is_leaf` and identity count too
    may_corrupt: bool = False  # a framework that accepts it may have written out of bounds
