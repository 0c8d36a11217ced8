"""Reads a user's YAML list of operator calls. It is data throughout: docs/ops.md has the format."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...core.errors import InputError, suggest
from ...core.yaml_file import Entries, compose, nested_data
from .calls import Call, Case, Dtype, Operand
from .catalogue import api_path, edge_cases, find_operator, seeded

MAX_BYTES = 256 * 1024
MAX_ENTRIES = 1000
MAX_ELEMENTS = 2**27  # in one call's operands: half a gigabyte of float32
_MAX_EDGE_ELEMENTS = 10_000  # an edge case writes its values out

_DTYPES = ("float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "bool")
_ALIASES = {
    "float": "float32",
    "double": "float64",
    "half": "float16",
    "long": "int64",
    "int": "int32",
}
_TENSOR_KEYS = ("shape", "values", "dtype", "range")
_ENTRY_KEYS = ("op", "name", "inputs", "arguments", "dtypes", "edges", *_TENSOR_KEYS)
_SYNONYMS = {"args": "arguments", "kwargs": "arguments", "operators": "ops", "cases": "ops"}
_PATH = re.compile(r"((nn\.functional|nn|optim|Tensor|linalg|special|fft)\.)?[A-Za-z][A-Za-z0-9_]*")
_TEXT = re.compile(r"[A-Za-z0-9_ ,.:>-]{0,100}")  # a mode, a device or an equation
# Public names that touch files or run what they are given.
_NO_OPERATORS = re.compile(r"save|load|from_file|compile|set_default|.*_hook$|.*[Ss]torage")
_EXAMPLE = "`- {op: relu, shape: [8, 64]}`"


def read_spec(path: Path, seed: int) -> list[list[Case]]:
    """Return the cases of each entry."""
    root = compose(path, "--spec", MAX_BYTES)
    entries = nested_data(path, root) if root else None
    if isinstance(entries, Entries) and "op" in map(str.lower, entries):
        entries = [entries]
    elif isinstance(entries, Entries):
        with _known(entries, ("ops",), entries.place) as file:
            entries = file.get("ops")
    if not (isinstance(entries, list) and entries):
        raise InputError(f"{path} must hold a list of entries such as {_EXAMPLE}.")
    if len(entries) > MAX_ENTRIES:
        raise InputError(f"{path} has over {MAX_ENTRIES} entries, the limit for --spec.")
    counts: Counter[tuple[str, str]] = Counter()

    def unique(case: Case) -> Case:
        counts[case.op, case.name] += 1
        count = counts[case.op, case.name]
        return replace(case, name=f"{case.name} ({count})") if count > 1 else case

    def cases(given: Any) -> list[Case]:
        if not isinstance(given, (str, Entries)):
            raise InputError(f"{path}: an entry is an operator's name, or such as {_EXAMPLE}.")
        keyed = {"op": given} if isinstance(given, str) else given
        with _known(keyed, _ENTRY_KEYS, getattr(given, "place", str(path))) as entry:
            return list(map(unique, _cases(entry, seed)))

    return list(map(cases, entries))


@contextmanager
def _known(given: dict[str, Any], keys: tuple[str, ...], place: str) -> Iterator[dict[str, Any]]:
    """Yield it under the keys' own spelling. A `ValueError` of the block gets the place too."""
    known = {}
    try:
        for key, value in given.items():
            if (name := _SYNONYMS.get(key.lower(), key.lower())) not in keys:
                hint = suggest(name, keys) or f" The keys are: {', '.join(keys)}."
                raise ValueError(f"unknown key {key!r}.{hint}")
            if name in known:
                raise ValueError(f"{name} is given twice.")
            if value is None:
                raise ValueError(f"{key} has no value. Give one, or remove it.")
            known[name] = value
        yield known
    except ValueError as error:
        raise InputError(f"{place}: {error}") from None


def _cases(entry: dict[str, Any], seed: int) -> Iterator[Case]:
    if not isinstance(name := entry.get("op"), str):
        raise ValueError("the entry needs an operator's name as `op`.")
    listed = find_operator(name)
    if listed and entry.keys() == {"op"}:
        yield from listed.cases(seed)
        return
    call = listed.call(seed) if listed else Call(_other_path(name))
    if listed and "inputs" in entry and call.path.endswith(listed.name):
        call = replace(call, arguments={})  # a name such as SGD_momentum asks for its arguments
    call = seeded(_with_given(call, entry), seed)
    if not (call.operands or listed):
        raise ValueError(f"the catalogue has no {name}, so give a `shape` or `inputs`.")
    if call.kind == "optimizer" and [type(value) for value in call.inputs] != [Operand] * 2:
        raise ValueError("an optimizer's inputs are a parameter and its gradient.")
    if call.kind == "method" and not (call.inputs and isinstance(call.inputs[0], Operand)):
        raise ValueError("a method's first input is its tensor.")
    elements = sum(math.prod(operand.shape) for operand in call.operands)
    most = _MAX_EDGE_ELEMENTS if entry.get("edges") else MAX_ELEMENTS
    if elements > most:
        raise ValueError(f"its inputs have {elements:,} values. The limit is {most:,}.")
    title = " ".join(str(entry.get("name", "spec")).split())[:100]
    case = Case(listed.name if listed else call.path, "spec", title, call, is_timed=True)
    case = replace(case, compares=listed.compares if listed else "values", may_corrupt=True)
    for dtype in map(_dtype, dtypes := _listed(entry.get("dtypes", []))):
        data = {p: _as_dtype(o, dtype) for p, o in enumerate(call.operands) if o.is_float or not p}
        yield replace(case, name=f"{title}, {dtype}", call=call.with_operands(data))
    if not dtypes:
        yield case
    if entry.get("edges"):
        for edge in edge_cases(case, listed.family if listed else "layer"):
            yield replace(edge, name=f"{title}, {edge.name}", is_timed=False)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _other_path(name: str) -> str:
    path = api_path(name)
    if not _PATH.fullmatch(path) or _NO_OPERATORS.match(path.rpartition(".")[2]):
        raise ValueError(
            f"{name[:100]!r} is no operator. Give a name such as relu, "
            "nn.functional.dropout, nn.Conv1d, Tensor.add_ or optim.NAdam."
        )
    return path


def _with_given(call: Call, entry: dict[str, Any]) -> Call:
    """Put the entry's inputs and arguments in place of the catalogue's."""
    if "inputs" in entry:
        if entry.keys() & {"shape", "values", "range"}:
            raise ValueError("with `inputs`, put shapes and values inside each input.")
        call = replace(call, inputs=tuple(_value(_listed(entry["inputs"]), entry.get("dtype"))))
    elif entry.keys() & {"shape", "values"}:
        if not call.operands:
            call = replace(call, inputs=(_operand(entry),))
        else:  # those of the first one's shape, such as both sides of a sum, change alike
            first = call.operands[0]
            alike = {p: o for p, o in enumerate(call.operands) if o.shape == first.shape}
            call = call.with_operands({p: _operand(entry, o, not p) for p, o in alike.items()})
            call = _without_absent_dim(call)
    elif "range" in entry:
        raise ValueError("a `range` needs a `shape`.")
    elif "dtype" in entry:
        entry["dtypes"] = entry["dtype"]
    if not isinstance(arguments := entry.get("arguments", {}), dict):
        raise ValueError("arguments go by name, as in `arguments: {dim: 1}`.")
    for name in arguments:
        if not (name.isidentifier() and name.isascii()):
            raise ValueError(f"{name[:100]!r} is no argument's name.")
    given = {
        name: Dtype(_dtype(value)) if name == "dtype" and value else _value(value)
        for name, value in arguments.items()
    }
    return replace(call, arguments=call.arguments | given)


def _without_absent_dim(call: Call) -> Call:
    """Drop the catalogue's `dim` if the user's tensor has no such dimension."""
    rank = len(call.operands[0].shape) + (call.path == "stack")  # which adds one
    kept = {name: value for name, value in call.arguments.items() if name != "dim" or value < rank}
    return replace(call, arguments=kept)


def _value(value: Any, dtype: Any = None) -> Any:
    if isinstance(value, Entries):
        with _known(value, _TENSOR_KEYS, value.place) as tensor:
            return _operand({"dtype": dtype} | tensor if dtype else tensor)
    if isinstance(value, list):
        return [_value(item, dtype) for item in value]
    if isinstance(value, str) and not _TEXT.fullmatch(value):
        raise ValueError(
            f"{value[:100]!r} is not a plain word. Nothing is evaluated: write a tuple "
            "as [1, 2] and a tensor as {shape: [2, 3]} or {values: [1, 2]}."
        )
    return value


def _operand(given: dict[str, Any], like: Operand | None = None, is_first: bool = True) -> Operand:
    like = like or Operand(())
    if ("shape" in given) == ("values" in given):
        raise ValueError("a tensor has either a `shape` or `values`.")
    dtype = _dtype(given["dtype"]) if "dtype" in given else like.dtype
    if "values" in given:
        array = _array(given["values"])
        flat = tuple(array.ravel().tolist()) if is_first else None
        return _as_dtype(replace(like, shape=array.shape, values=flat), dtype)
    shape = given["shape"]
    if isinstance(shape, str):  # 8x64 or 8,64
        shape = [
            int(s) if s.isdecimal() else s for s in re.split(r"[\s,x×]+", shape.strip("() ")[:200])
        ]
    shape = _listed(shape)
    if len(shape) > 8 or not all(type(size) is int and 0 <= size <= MAX_ELEMENTS for size in shape):
        raise ValueError(f"a shape is up to 8 sizes of at most {MAX_ELEMENTS:,}, such as [8, 64].")
    bounds = _array(given.get("range", [like.low, like.high])).astype(float)
    if bounds.shape != (2,) or not (np.isfinite(bounds).all() and bounds[0] < bounds[1]):
        raise ValueError("a range is a low and a higher number, such as [0, 1].")
    low, high = bounds.tolist()
    return _as_dtype(replace(like, shape=tuple(shape), low=low, high=high, values=None), dtype)


def _as_dtype(operand: Operand, dtype: str) -> Operand:
    changed = replace(operand, dtype=dtype)
    if changed.is_float:
        return changed
    least, most = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if changed.values is None:
        low = min(max(math.ceil(changed.low), least), most)
        return replace(changed, low=low, high=max(min(math.ceil(changed.high), most + 1), low + 1))
    if odd := [v for v in changed.values if not (least <= v <= most and v == int(v))]:
        raise ValueError(f"{odd[0]} is no {dtype} value.")
    return changed


def _array(values: Any) -> np.ndarray:
    try:
        array = np.array(values)
    except ValueError:
        raise ValueError("the rows of the values differ in length.") from None
    if array.dtype.kind not in "biuf":
        raise ValueError("values must be numbers, with nan, inf and -inf among them.")
    return array


def _dtype(value: Any) -> str:
    name = api_path(str(value).lower())
    if (name := _ALIASES.get(name, name)) not in _DTYPES:
        raise ValueError(f"unknown dtype {name[:50]!r}. Give one of: {', '.join(_DTYPES)}.")
    return name
