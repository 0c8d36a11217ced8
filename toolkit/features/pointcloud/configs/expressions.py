"""Works out the value of a Python expression from its syntax tree. Nothing is executed."""

import ast
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ....core.errors import InputError

MAX_STEPS = 200_000  # expressions worked out and items made, in one file
_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
}
_OF_SCALARS: dict[str, Callable[..., Any]] = {f.__name__: f for f in (abs, bool, float, int, str)}
_OF_NUMBERS: dict[str, Callable[..., Any]] = {"max": max, "min": min, "sum": sum}
_SEQUENCES = (list, tuple, str, range)


@dataclass(frozen=True)
class Unknown:
    """A value that only running the file would tell. It is an error only once it is needed."""

    reason: str


class Unresolved(Exception):
    """The expression at hand is `Unknown`, for the reason of its argument if it has one."""


class Evaluator:
    """`names` are the file's variables so far, and `inherited` those of its bases."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.names: dict[str, Any] = {}
        self.inherited: dict[str, Any] = {}
        self._steps = 0

    def unknown(self, node: ast.expr | ast.stmt) -> Unknown:
        text = ast.unparse(node).partition("\n")[0][:80]
        return Unknown(f"`{text}` ({self.path}, line {node.lineno})")

    def value(self, node: ast.expr) -> Any:
        """Return the value. It may be `Unknown`, or hold some."""
        self.spend(1)
        try:
            found = self._work_out(node)
        except Unresolved as unresolved:
            return next(iter(unresolved.args), None) or self.unknown(node)
        except (ArithmeticError, LookupError, TypeError, ValueError):
            return self.unknown(node)
        return self.unknown(node) if isinstance(found, int) and abs(found) >> 64 else found

    def known(self, node: ast.expr, kinds: type | tuple[type, ...] = object) -> Any:
        if isinstance(found := self.value(node), Unknown):
            raise Unresolved(found)
        if not isinstance(found, kinds):
            raise Unresolved
        return found

    def scalar(self, node: ast.expr) -> Any:
        return self.known(node, (int, float, str, type(None)))

    def spend(self, steps: int) -> None:
        self._steps += max(steps, 0)
        if self._steps > MAX_STEPS:
            raise InputError(f"{self.path} makes over {MAX_STEPS:,} values, which is the limit.")

    def sized(self, node: ast.expr, kinds: tuple[type, ...] = (*_SEQUENCES, dict)) -> Any:
        """Return something that is about to be copied."""
        self.spend(len(found := self.known(node, kinds)))
        return found

    def entries(self, call: ast.Call) -> dict[Any, Any]:
        """Return what `dict` would make of a call's arguments."""
        pairs = [item for given in call.args for item in self.sized(given, (dict,)).items()]
        for keyword in call.keywords:
            if keyword.arg:
                pairs.append((keyword.arg, self.value(keyword.value)))
            else:
                pairs += self.sized(keyword.value, (dict,)).items()
        return dict(pairs)

    def _work_out(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=bool() | int() | float() | str() | None as constant):
                return constant
            case ast.Name(id=name):
                return self.names[name]
            case ast.List(elts=items):
                return list(self._items(items))
            case ast.Tuple(elts=items):
                return tuple(self._items(items))
            case ast.Set(elts=[ast.Set(elts=[ast.Attribute() as inner])]):  # {{ _base_.name }}
                return self._inherited(inner)
            case ast.Dict(keys=keys, values=values):
                entries: dict[Any, Any] = {}
                for key, item in zip(keys, values, strict=True):
                    entries |= (
                        {self.scalar(key): self.value(item)} if key else self.sized(item, (dict,))
                    )
                return entries
            case ast.Call(func=ast.Name(id=name)) if name not in self.names:
                return self._call(name, node)
            case ast.Subscript(value=whole, slice=ast.Slice(lower=a, upper=b, step=c)):
                bounds = (part and self.scalar(part) for part in (a, b, c))
                return self.sized(whole, _SEQUENCES)[slice(*bounds)]
            case ast.Subscript(value=whole, slice=index):
                return self.known(whole)[self.scalar(index)]
            case ast.UnaryOp(op=sign, operand=operand):
                return _ARITHMETIC[type(sign)](self.scalar(operand))
            case ast.BinOp(left=left, op=sign, right=right):
                return self._binary(self.known(left), sign, self.known(right))
            case ast.Compare(left=left, ops=[test], comparators=[right]):
                return _ARITHMETIC[type(test)](self.scalar(left), self.scalar(right))
            case ast.BoolOp(op=joint, values=[*firsts, last]):
                for first in map(self.known, firsts):
                    if bool(first) == isinstance(joint, ast.Or):
                        return first
                return self.value(last)
            case ast.IfExp(test=condition, body=body, orelse=other):
                return self.value(body if self.known(condition) else other)
            case ast.JoinedStr(values=parts):
                texts = [str(self.scalar(part)) for part in parts]
                self.spend(sum(map(len, texts)))
                return "".join(texts)
            case ast.FormattedValue(value=shown, conversion=-1, format_spec=None):
                return self.scalar(shown)
            case (
                ast.ListComp(elt=item, generators=[loop])
                | ast.GeneratorExp(elt=item, generators=[loop])
            ):
                return self._comprehension(item, loop)
        raise Unresolved

    def _items(self, nodes: list[ast.expr]) -> Iterator[Any]:
        for node in nodes:
            yield from (
                self.sized(node.value) if isinstance(node, ast.Starred) else [self.value(node)]
            )

    def _inherited(self, node: ast.expr) -> Any:
        match node:
            case ast.Name(id="_base_"):
                return self.inherited
            case ast.Attribute(value=holder, attr=name):
                return self._inherited(holder)[name]
        raise Unresolved

    def _call(self, name: str, call: ast.Call) -> Any:
        match name, call.args, call.keywords:
            case "dict", _, _:
                return self.entries(call)
            case "list" | "tuple", [] | [_], []:
                items = [item for given in call.args for item in self.sized(given)]
                return items if name == "list" else tuple(items)
            case "len", [whole], []:
                return len(self.known(whole))
            case "range", bounds, []:
                return range(*map(self.scalar, bounds))
            case _, [one], [] if name in _OF_SCALARS:
                return _OF_SCALARS[name](self.scalar(one))
            case _, [_, *_], [] if name in _OF_NUMBERS:
                numbers = (
                    list(self._items(call.args)) if call.args[1:] else self.sized(call.args[0])
                )
                if all(isinstance(number, (int, float)) for number in numbers):
                    return _OF_NUMBERS[name](numbers)
        raise Unresolved

    def _binary(self, left: Any, sign: ast.operator, right: Any) -> Any:
        lengths = [len(side) for side in (left, right) if not isinstance(side, (int, float))]
        if lengths and isinstance(sign, ast.Mult):
            self.spend(lengths[0] * next((n for n in (left, right) if isinstance(n, int)), 0))
        elif lengths and isinstance(sign, ast.Add):
            self.spend(sum(lengths))
        elif lengths or (isinstance(sign, ast.Pow) and (abs(right) > 64 or left < 0)):
            raise Unresolved
        return _ARITHMETIC[type(sign)](left, right)

    def _comprehension(self, item: ast.expr, loop: ast.comprehension) -> list[Any]:
        if not isinstance(loop.target, ast.Name):
            raise Unresolved
        values, outer, made = self.sized(loop.iter), self.names, []
        self.spend(len(outer))
        self.names = dict(outer)
        try:
            for self.names[loop.target.id] in values:
                if all(map(self.known, loop.ifs)):
                    made.append(self.value(item))
        finally:
            self.names = outer
        return made
