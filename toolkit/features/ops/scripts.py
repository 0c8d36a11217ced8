"""Spells a call out as Python: in a line for tables, and as a script that shows a finding.

The text is only ever shown and stored. Workers perform calls from their data.
"""

import math
from collections.abc import Callable, Collection
from typing import Any

from .calls import MAX_WRITTEN, Call, Dtype, Operand

_SIGNS = {
    "__add__": "{} + {}",
    "__mul__": "{} * {}",
    "__truediv__": "{} / {}",
    "__floordiv__": "{} // {}",
    "__mod__": "{} % {}",
    "__pow__": "{} ** {}",
    "__and__": "{} & {}",
    "__or__": "{} | {}",
    "__xor__": "{} ^ {}",
    "__invert__": "~{}",
    "__getitem__": "{}[{}]",
}
_PROPERTIES = ("Tensor.device",)
_MAX_BRIEF = 8  # values in a line


class _Name(str):
    """A variable of the script, which unlike a user's text is not quoted."""


def brief(value: Any) -> str:
    if isinstance(value, Operand):
        if value.values is None or len(value.values) > _MAX_BRIEF or not value.values:
            return f"{value.dtype}({'×'.join(map(str, value.shape))})"
        return _literal(_listed(value), str)
    if isinstance(value, (list, tuple)):
        return f"[{', '.join(map(brief, value))}]"
    return value.name if isinstance(value, Dtype) else repr(value)


def call_text(call: Call) -> str:
    """Return a line such as `amax(float32(2×3), dim=1)`."""
    inputs, arguments = _spelled(call, brief)
    if call.kind in ("module", "optimizer"):
        return f"{call.path}({', '.join(arguments)})({', '.join(inputs)})"
    return _expression(call, "", inputs, arguments)


def script(call: Call, aspects: Collection[str], device: str, several: bool = False) -> str:
    """Return a script that prints these aspects in whichever framework its argument names.

    `several` tells that the call returns a sequence of tensors.
    """
    lines = ["import importlib", "import sys", "", "import numpy as np", ""]
    lines.append('lib = importlib.import_module(sys.argv[1])  # "torch" or "oneflow"')
    if "defaults" in aspects:
        lines.insert(1, "import inspect")
        return "\n".join([*lines, f"print(inspect.signature(lib.{call.path}))", ""])
    on = "" if device == "cpu" else f", device={device!r}"
    names = [_Name(f"x{place + 1}") for place in range(len(call.operands))]
    tracked = []
    for name, operand in zip(names, call.operands, strict=True):
        tracks = call.backward and operand.has_gradient and call.kind != "optimizer"
        tracked += [name] if tracks else []
        lines.append(f"{name} = {_operand(operand, on + ', requires_grad=True' if tracks else on)}")
    lines += _work(call.changed(lambda place, _: names[place]), call.dtype, device)
    lines.append("print(*out)" if several else "print(out)")  # OneFlow's named tuples crash later
    if "form" in aspects:
        facts = "repr(out), type(out), getattr(out, 'is_leaf', None)"
        lines.append(f"print({facts}{', out is x1' if names else ''})")
    if "shape" in aspects or "dtype" in aspects:
        each = "[(t.shape, t.dtype) for t in out if lib.is_tensor(t)]"
        lines.append(f"print({each if several else 'out.shape, out.dtype'})")
    if "state" in aspects:
        held = [*names, "layer.state_dict()"] if call.kind == "module" else names
        lines.append(f"print({', '.join(held)})")
    if "gradient" in aspects:
        lines += ["out = out[0]"] if several else []
        weights = "(1 + np.arange(out.numel()) % 3).reshape(tuple(out.shape))"
        lines.append(f"out.backward(lib.tensor(np.asarray({weights}), dtype=out.dtype{on}))")
        gradients = [f"{name}.grad" for name in tracked]
        gradients += ["[p.grad for p in layer.parameters()]"] if call.kind == "module" else []
        lines.append(f"print({', '.join(gradients)})")
    return "\n".join([*lines, ""])


def _work(call: Call, dtype: str, device: str) -> list[str]:
    inputs, arguments = _spelled(call, _literal)
    if call.kind == "optimizer":
        return [
            f"p = lib.nn.Parameter({inputs[0]}.clone())",
            f"optimizer = lib.{call.path}({', '.join(['[p]', *arguments])})",
            "for scale in (1.0, -0.5, 2.0):",
            f"    p.grad = {inputs[1]} * scale",
            "    optimizer.step()",
            f"out = p.detach() - {inputs[0]}",
        ]
    if call.kind != "module":
        return [f"out = {_expression(call, 'lib.', inputs, arguments)}"]
    moves = "" if dtype == "float32" else f".to(lib.{dtype})"
    moves += "" if device == "cpu" else f".to({device!r})"
    moves += "" if call.training else ".eval()"
    return [
        f"layer = lib.{call.path}({', '.join(arguments)}){moves}",
        "for name, p in layer.named_parameters():",
        "    weights = np.cos(np.arange(p.numel()) ** 2 + len(name)).reshape(tuple(p.shape)) / 4",
        "    p.data.copy_(lib.tensor(weights, dtype=p.dtype))",
        f"out = layer({', '.join(inputs)})",
    ]


def _spelled(call: Call, spell: Callable[[Any], str]) -> tuple[list[str], list[str]]:
    arguments = [f"{name}={spell(value)}" for name, value in call.arguments.items()]
    return list(map(spell, call.inputs)), arguments


def _expression(call: Call, prefix: str, inputs: list[str], arguments: list[str]) -> str:
    name = call.path.rpartition(".")[2]
    if name in _SIGNS and len(inputs) == _SIGNS[name].count("{}"):
        return _SIGNS[name].format(*inputs)
    if call.kind != "method":
        return f"{prefix}{call.path}({', '.join(inputs + arguments)})"
    brackets = "" if call.path in _PROPERTIES else f"({', '.join(inputs[1:] + arguments)})"
    return f"{inputs[0]}.{name}{brackets}"


def _operand(operand: Operand, extras: str) -> str:
    size, low, high = math.prod(operand.shape), operand.low, operand.high
    state = f"np.random.RandomState({operand.seed})"
    if not size:
        values = f"np.zeros({operand.shape})"
    elif operand.values is not None or size <= MAX_WRITTEN:
        values = _literal(_listed(operand))
    elif operand.is_float:
        steps = f"({state}.permutation({size}) + {operand.offset}) / {size}"
        values = f"({low} + {high - low} * {steps}).reshape({operand.shape})"
    else:
        values = f"{state}.randint({int(low)}, {int(high)}, {operand.shape})"
    if operand.role == "numpy":
        return f"np.array({values}, {operand.dtype!r})"
    return f"lib.tensor(np.array({values}, {operand.dtype!r}){extras})"


def _listed(operand: Operand) -> Any:
    """Return nested lists, each float with the fewest digits that give it back."""
    array = operand.array()
    return (array.astype(str).astype(float) if operand.is_float else array).tolist()


def _literal(value: Any, special: Callable[[float], str] = lambda v: f"float('{v}')") -> str:
    if isinstance(value, (list, tuple)):
        return f"[{', '.join(_literal(item, special) for item in value)}]"
    if isinstance(value, float) and not math.isfinite(value):
        return special(value)
    if isinstance(value, Dtype):
        return f"lib.{value.name}"
    return str(value) if isinstance(value, _Name) else repr(value)
