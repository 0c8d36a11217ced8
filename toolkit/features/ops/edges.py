"""Makes edge cases from an operator's ordinary call. The catalogue names each family's makers."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from .calls import Call, Operand

Edges = Iterator[tuple[str, Call]]

_NAN, _INF = math.nan, math.inf
# The first three also go into each operand alone.
_POINTS: dict[str, list[float]] = {
    "nan": [_NAN],
    "infinities": [_INF, -_INF],
    "zeros": [0.0, -0.0],
    "large": [100.0, -100.0],  # float32's exp overflows at 89
    "huge": [1e30, -1e30],  # whose square does
    "halves": [0.5, 1.5, 2.5, -0.5, -1.5],  # ties of rounding
    "whole numbers": [-6.0, -3.0, -1.0, 1.0, 3.0, 6.0],  # where piecewise functions bend
}
_BEYOND = 99  # any tiny operand's size


def _data(call: Call) -> dict[int, Operand]:
    return {
        place: operand
        for place, operand in enumerate(call.operands)
        if operand.role == "data" and all(operand.shape)
    }


def _floats(call: Call) -> dict[int, Operand]:
    return {place: operand for place, operand in _data(call).items() if operand.is_float}


def _as_vectors(call: Call, patterns: dict[int, list[Any]], dtype: str | None = None) -> Call:
    """Cut a pointwise call down to the patterns, so that its script is short."""
    shape = (len(next(iter(patterns.values()))),)

    def change(place: int, old: Operand) -> Operand:
        if old.shape != call.operands[0].shape:
            return old
        new = replace(old, shape=shape, values=None)
        if place not in patterns:
            return new
        return replace(new, dtype=dtype or old.dtype).filled(patterns[place])

    return call.changed(change)


def points(call: Call) -> Edges:
    """Special values, for an operator that treats each element alone."""
    places = list(_floats(call))
    for index, (name, pattern) in enumerate(_POINTS.items() if places else ()):
        yield name, _as_vectors(call, dict.fromkeys(places, pattern))
        for place in places if len(places) > 1 and index < 3 else ():
            yield f"{name} in input {place + 1}", _as_vectors(call, {place: pattern})


def patterns(call: Call) -> Edges:
    """Special values within the ordinary shape, for an operator that mixes elements."""
    for order, (place, old) in enumerate(list(_floats(call).items())[:2]):
        made = {
            "nan first": old.planted({0: _NAN}),
            "infinities": old.planted({0: _INF, -1: -_INF}),
            "zeros": old.filled([0.0]),
        }
        if not order:
            made |= {
                "nan last": old.planted({-1: _NAN}),
                "all -inf": old.filled([-_INF]),
                "constant": old.filled([0.5]),
                "ties": old.filled([2.0, 2.0, 1.0]),
                "large": old.filled([100.0, -100.0, 50.0, -75.0, 25.0]),
                "large offset": old.filled([1000.0, 1000.1, 1000.2, 1000.3, 1000.4]),
            }
        for name, new in made.items():
            where = f" in input {place + 1}" if order else ""
            yield name + where, call.with_operands({place: new})


def integers(call: Call) -> Edges:
    """Negative integers, and a zero as the second operand."""
    if not (data := _data(call)):
        return
    first, *others = data

    def made(second: list[float]) -> Call:
        patterns: dict[int, list[float]] = {first: [-7, 7, -7, 0], **dict.fromkeys(others, second)}
        wholes = {p: replace(old, dtype="int64").filled(patterns[p]) for p, old in data.items()}
        changed = call.with_operands(wholes)
        scalars = (int(second[0]) if isinstance(v, float) else v for v in changed.inputs)
        return replace(changed, inputs=tuple(scalars))

    yield "negative integers", made([3, -3, -3, 3])
    if made([0]) != made([3]):
        yield "integer zero divisor", made([0])


def empty(call: Call) -> Edges:
    if not (data := _data(call)) or not (shape := next(iter(data.values())).shape):
        return
    for name, axis in {"empty": 0, "empty last dimension": len(shape) - 1}.items():

        def emptied(_: int, old: Operand, axis: int = axis) -> Operand:
            if old.role == "weight" or old.shape[axis : axis + 1] != (shape[axis],):
                return old
            return replace(old, shape=(*old.shape[:axis], 0, *old.shape[axis + 1 :]), values=None)

        if name == "empty" or axis:
            yield name, call.changed(emptied)


def shapes(call: Call) -> Edges:
    """A second operand that does not fit the first."""
    for place, old in list(enumerate(call.operands))[1:2]:
        if old.shape and old.role != "index":
            wider = replace(old, shape=tuple(size + 1 for size in old.shape), values=None)
            yield "shapes that do not fit", call.with_operands({place: wider})


def broadcast(call: Call) -> Edges:
    if len(data := _data(call)) > 1:
        place, old = list(data.items())[1]
        row = replace(old, shape=old.shape[-1:], values=None)
        yield "broadcast", call.with_operands({place: row})


def indices(call: Call) -> Edges:
    for place, old in enumerate(call.operands):
        if old.role == "index":
            size = int(old.high)
            for index in (size, -1, -size - 1):
                yield (
                    f"index {index} of {size}",
                    call.with_operands({place: old.planted({0: index})}),
                )


def scalars(call: Call) -> Edges:
    """NaN and 0 for each float, and for the first integer -1 and one beyond every size."""
    inputs = {f"input {place + 1}": value for place, value in enumerate(call.inputs)}
    given = inputs | call.arguments
    odd = {name: [_NAN, 0.0] for name, value in given.items() if isinstance(value, float)}
    for name in [name for name, value in given.items() if type(value) is int][:1]:
        odd[name] = [-1, _BEYOND]
    for name, values in odd.items():
        for value in values:
            now = given | {name: value}
            arguments = {key: now[key] for key in call.arguments}
            changed = replace(call, inputs=tuple(now[key] for key in inputs), arguments=arguments)
            yield f"{name}={value}", changed


def evaluation(call: Call) -> Edges:
    if call.kind == "module":
        yield "evaluation mode", replace(call, training=False)


_MAKERS = points, patterns, integers, empty, shapes, broadcast, indices, scalars, evaluation
MAKERS = {maker.__name__: maker for maker in _MAKERS}
OUT_OF_BOUNDS = ("shapes", "indices", "scalars")
