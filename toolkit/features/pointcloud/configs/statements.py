"""Follows the statements of a config file, to the values that its names end with."""

import ast
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ....core.errors import InputError
from .expressions import Evaluator, Unknown, Unresolved

MAX_NESTING = 24


class Script:
    """`load_bases` is given the value of `_base_`, and returns the settings of those files."""

    def __init__(self, path: Path, load_bases: Callable[[Any], dict[str, Any]]) -> None:
        self._values, self._load_bases = Evaluator(path), load_bases
        # Dictionaries and lists that a statement which cannot be followed may have changed, by id.
        self._spoiled: dict[int, tuple[object, Unknown]] = {}

    def follow(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            try:
                self._follow(statement)
            except (Unresolved, LookupError, TypeError, ValueError):
                self._spoil(statement)

    @property
    def inherited(self) -> dict[str, Any]:
        return self._values.inherited

    def settings(self) -> dict[str, Any]:
        """Return the file's own names, as dictionaries, lists and scalars that share nothing."""
        names = self._values.names.items()
        return {n: self._copy(v, 0) for n, v in names if not n.startswith("__") and n != "_base_"}

    def _follow(self, statement: ast.stmt) -> None:
        values = self._values
        match statement:
            case ast.Assign(targets=targets, value=expression):
                value = values.value(expression)
                for target in targets:
                    self._assign(target, value)
            case ast.AnnAssign(target=target, value=ast.expr() as expression):
                self._assign(target, values.value(expression))
            case ast.AugAssign(target=target, op=sign, value=expression):
                old = values.value(target)
                new = values.value(ast.copy_location(ast.BinOp(target, sign, expression), target))
                if isinstance(old, list):  # which changes in place
                    old[:], new = new, old
                self._assign(target, new)
            case ast.If(test=condition, body=body, orelse=other):
                self.follow(body if values.known(condition) else other)
            case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
                for alias in aliases:
                    name = (alias.asname or alias.name).partition(".")[0]
                    values.names[name] = values.unknown(statement)
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                values.names[name] = values.unknown(statement)
            case ast.Delete(targets=targets):
                for target in targets:
                    holder, key = self._place(target)
                    del holder[key]
            case ast.Expr(value=ast.Call(func=ast.Attribute(value=holder, attr=method)) as call):
                self._call_method(holder, method, call)
            case ast.Expr(value=ast.Constant() | ast.Call(func=ast.Name(id="print"))):
                pass
            case ast.Pass() | ast.Assert() | ast.AnnAssign():
                pass
            case _:
                raise Unresolved

    def _place(self, target: ast.expr) -> tuple[Any, Any]:
        match target:
            case ast.Name(id=name):
                return self._values.names, name
            case ast.Subscript(value=holder, slice=index):
                return self._values.known(holder, (dict, list)), self._values.scalar(index)
        raise Unresolved

    def _assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, (ast.Tuple, ast.List)):
            for part, item in zip(target.elts, value, strict=True):
                self._assign(part, item)
            return
        holder, key = self._place(target)
        holder[key] = value
        if holder is self._values.names and key == "_base_":
            self._values.inherited = self._load_bases(value)

    def _call_method(self, holder: ast.expr, method: str, call: ast.Call) -> None:
        values = self._values
        match method, call.args:
            case "update", _:
                values.known(holder, dict).update(values.entries(call))
            case "append", [item]:
                values.known(holder, list).append(values.value(item))
            case "extend", [items]:
                values.known(holder, list).extend(values.sized(items))
            case _:
                raise Unresolved

    def _spoil(self, statement: ast.stmt) -> None:
        """Make unknown whatever the statement may have set or changed."""
        names, unknown = self._values.names, self._values.unknown(statement)
        for node in ast.walk(statement):
            if isinstance(node, ast.Name):
                with suppress(KeyError):
                    if isinstance(value := names[node.id], (dict, list)):
                        self._spoiled[id(value)] = value, unknown
                if not isinstance(node.ctx, ast.Load):
                    self._assign(node, unknown)

    def _copy(self, value: Any, depth: int) -> Any:
        self._values.spend(1)
        if depth > MAX_NESTING:
            raise InputError(f"{self._values.path} is nested more than {MAX_NESTING} deep.")
        if id(value) in self._spoiled:
            return self._spoiled[id(value)][1]
        if isinstance(value, dict):
            return {str(key): self._copy(item, depth + 1) for key, item in value.items()}
        if isinstance(value, (list, tuple, range)):
            return [self._copy(item, depth + 1) for item in value]
        return value
