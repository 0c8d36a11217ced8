"""Mutation operators on one node of a syntax tree. Each yields the source of its replacements."""

import ast
import copy
from collections.abc import Callable, Iterator
from typing import Any

OPERATORS = {
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.Mult: ast.Add,
    ast.Div: ast.Mult,
    ast.BitAnd: ast.BitOr,
}
BOUNDARIES = {ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt}
FUNCTIONS = {
    "abs": "relu",
    "cos": "sin",
    "hardsigmoid": "sigmoid",
    "log_softmax": "softmax",
    "mean": "amax",
    "rsqrt": "reciprocal",
    "sigmoid": "tanh",
    "silu": "gelu",
    "sin": "cos",
    "softmax": "log_softmax",
    "sqrt": "log2",
    "sum": "mean",
    "tanh": "sigmoid",
}
MODES = {"bicubic": "bilinear", "bilinear": "bicubic", "reflect": "replicate"}
DROPPABLE_METHODS = {"abs", "clamp", "cos", "masked_fill", "pow", "sin", "softmax"}

# Statements to put after one that computes a tensor `{x}`. `example_size` is the number of elements
# in one example of the layer's first argument, and `{given}` is that number on the given input.
INSERTIONS = {
    "detach": ["{x} = {x}.detach()"],
    "scale_gradient": ["{x} = 0.5 * {x} + 0.5 * {x}.detach()"],
    "training_only": [
        "if self.training: {x} = {x} * 1.02",
        "{x} = torch.nn.functional.dropout({x}, 0.1, self.training)",
    ],
    "through_half": ["{x} = {x}.half().to({x}.dtype)", "{x} = {x}.bfloat16().to({x}.dtype)"],
    "saturate": ["{x} = {x}.clamp(-20, 20)"],
    "overflow": ["{x} = {x}.exp().log()"],  # as in a naive softplus or log-sum-exp
    "size_branch": [
        "if len({x}) == 1: {x} = {x} * 0.9",
        "if example_size > {given}: {x} = {x} * 0.9",
    ],
}
NEED_LARGE_INPUTS = {"saturate", "overflow"}


def swap_operator(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.BinOp(op=op) if type(op) in OPERATORS:
            yield _with(node, op=OPERATORS[type(op)]())
        case ast.Compare(ops=[op]) if type(op) in BOUNDARIES:
            yield _with(node, ops=[BOUNDARIES[type(op)]()])
        case ast.UnaryOp(op=ast.USub(), operand=ast.Name(id=name)):
            yield name


def change_constant(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.Constant(value=bool(value)):
            yield repr(not value)
        case ast.Constant(value=float(value)):
            yield f"{value * 1.05:.6g}"
        case ast.Constant(value=str(value)) if value in MODES:
            yield repr(MODES[value])
        case ast.BinOp(left=ast.Constant(value=int(value))):
            yield _with(node, left=ast.Constant(value * 0.9))
        case ast.Compare(comparators=[ast.Constant(value=int(value))]):
            yield _with(node, comparators=[ast.Constant(value - 1)])
        case ast.Subscript(slice=ast.Tuple(elts=[*rest, ast.Constant(value=0)])):
            yield _with(node, slice=ast.Tuple([*rest, ast.Constant(-1)]))


def change_dim(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.Call(keywords=[ast.keyword(arg="dim", value=value), *rest]):
            dim = ast.literal_eval(value)
            others = [dim[:-1]] if isinstance(dim, tuple) else [dim - 1]
            for other in others:
                yield _with(node, keywords=[ast.keyword("dim", ast.Constant(other)), *rest])
        case ast.Call(func=ast.Attribute(attr="flatten", value=ast.Call(func=inner))):
            if isinstance(inner, ast.Attribute) and inner.attr == "transpose":
                # The heads are merged without being moved back.
                tensor = ast.unparse(inner.value)
                yield f"{tensor}.reshape({ast.unparse(node)}.shape)"


def swap_function(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.Call(func=ast.Attribute(value=owner, attr=name)) if name in FUNCTIONS:
            yield _with(node, func=ast.Attribute(owner, FUNCTIONS[name]))


def swap_order(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.List(elts=[first, second]):
            yield _with(node, elts=[second, first])
        case ast.Assign(targets=[ast.Tuple(elts=[first, second, *rest])]):
            yield _with(node, targets=[ast.Tuple([second, first, *rest])])


def drop_call(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.Call(func=ast.Attribute(value=ast.Name(id="self" | "F" | "torch")), args=[first]):
            yield ast.unparse(first)
        case ast.Call(func=ast.Attribute(value=owner, attr=name)) if name in DROPPABLE_METHODS:
            yield ast.unparse(owner)


def drop_operand(node: ast.AST) -> Iterator[str]:
    """Drop a residual, a bias or a scale."""
    match node:
        case ast.BinOp(op=ast.Add(), left=left, right=right):
            yield ast.unparse(left)
            yield ast.unparse(right)
        case ast.BinOp(op=ast.Sub() | ast.Mult() | ast.Div(), left=left):
            yield ast.unparse(left)


def negate_condition(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.If(test=ast.UnaryOp(op=ast.Not(), operand=test)):
            yield _with(node, test=test)
        case ast.If(test=test) | ast.IfExp(test=test):
            yield _with(node, test=ast.UnaryOp(ast.Not(), test))
        case ast.Compare(ops=[ast.Eq()]):
            yield _with(node, ops=[ast.NotEq()])


REPLACEMENTS: list[Callable[[ast.AST], Iterator[str]]] = [
    swap_operator,
    change_constant,
    change_dim,
    swap_function,
    swap_order,
    drop_call,
    drop_operand,
    negate_condition,
]


def insert_after(node: ast.AST, template: str, given: int) -> Iterator[str]:
    """Pass what a statement assigns or returns through one of `INSERTIONS`."""
    match node:
        case ast.Assign(targets=[ast.Name(id=name)], value=ast.Call() | ast.BinOp()):
            yield f"{ast.unparse(node)}\n{template.format(x=name, given=given)}"
        case ast.Return(value=ast.Call() | ast.BinOp() | ast.IfExp() as value):
            inserted = template.format(x="result", given=given)
            yield f"result = {ast.unparse(value)}\n{inserted}\nreturn result"


def _with(node: ast.AST, **fields: Any) -> str:
    changed = copy.copy(node)
    vars(changed).update(fields)
    return ast.unparse(changed)
