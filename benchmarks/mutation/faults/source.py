"""Source mutants: one instance of a class gets a `forward` with one node changed."""

import ast
import sys
from collections import Counter
from collections.abc import Iterator
from functools import cache, partial

import torch
from torch import Tensor, nn

from mutation.architecture import Architecture, call
from mutation.faults.syntax import INSERTIONS, NEED_LARGE_INPUTS, REPLACEMENTS, insert_after
from mutation.port import Change, Port


def mutants(architecture: Architecture) -> Iterator[Port]:
    model = architecture.copy()
    sizes = _example_sizes(model, architecture)
    unreachable = set() if architecture.has_float_inputs else NEED_LARGE_INPUTS
    for name, layer in model.named_modules():
        if type(layer).__module__ == type(model).__module__:
            for change in _changes(architecture, type(layer).__name__, sizes[layer]):
                if change.operator not in unreachable:
                    yield change.port(architecture, "source", name)


def _example_sizes(model: nn.Module, architecture: Architecture) -> dict[nn.Module, int]:
    """Count the elements in one example of each layer's first argument."""
    sizes = {}

    def record(layer: nn.Module, args: tuple[Tensor, ...], kwargs: dict[str, Tensor]) -> None:
        first = next(iter(args or kwargs.values()))
        sizes[layer] = max(sizes.get(layer, 0), first.shape[1:].numel())

    for layer in model.modules():
        layer.register_forward_pre_hook(record, with_kwargs=True)
    with torch.no_grad():
        call(model, architecture.inputs())
    return sizes


@cache
def _changes(architecture: Architecture, class_name: str, given_size: int) -> list[Change]:
    forward = _forward(_parse_class(architecture, class_name))
    changes = []
    counts: Counter[str] = Counter()
    for index, node in enumerate(_nodes(forward)):
        for operator, text in _replacements(node, given_size):
            counts[operator] += 1
            before, after = _one_line(ast.unparse(node)), _one_line(text)
            description = f"{class_name}, line {node.lineno}: `{before}` -> `{after}`"
            apply = partial(_mutate, architecture, index, text)
            changes.append(Change(operator, f"{counts[operator]:02}", description, apply))
    return changes


def _replacements(node: ast.AST, given_size: int) -> Iterator[tuple[str, str]]:
    for operator in REPLACEMENTS:
        for text in operator(node):
            yield operator.__name__, text
    for name, templates in INSERTIONS.items():
        for template in templates:
            for text in insert_after(node, template, given_size):
                yield name, text


def _mutate(architecture: Architecture, index: int, text: str, layer: nn.Module) -> None:
    """Give `layer` a class of its own, which has the same name and line numbers as before."""
    definition = _parse_class(architecture, type(layer).__name__)
    forward = _forward(definition)
    _Replace(_nodes(forward)[index], text).visit(forward)
    if "example_size" in text:
        measure = f"example_size = {forward.args.args[1].arg}.shape[1:].numel()"
        forward.body[:0] = _parse_at(measure, forward)
    namespace = dict(vars(sys.modules[type(layer).__module__]))
    exec(compile(ast.Module([definition], []), architecture.path, "exec"), namespace)
    layer.__class__ = namespace[definition.name]


class _Replace(ast.NodeTransformer):
    def __init__(self, target: ast.AST, text: str) -> None:
        self.target, self.text = target, text

    def visit(self, node: ast.AST) -> ast.AST | list[ast.stmt]:
        if node is not self.target:
            return self.generic_visit(node)
        statements = _parse_at(self.text, node)
        return statements if isinstance(node, ast.stmt) else statements[0].value


def _one_line(code: str) -> str:
    return "; ".join(line.strip() for line in code.splitlines()).replace(":; ", ": ")


def _parse_at(text: str, place: ast.AST) -> list[ast.stmt]:
    tree = ast.parse(text)
    for node in ast.walk(tree):
        ast.copy_location(node, place)
    return tree.body


def _parse_class(architecture: Architecture, name: str) -> ast.ClassDef:
    body = ast.parse(architecture.source).body
    return next(node for node in body if isinstance(node, ast.ClassDef) and node.name == name)


def _forward(definition: ast.ClassDef) -> ast.FunctionDef:
    methods = (node for node in definition.body if isinstance(node, ast.FunctionDef))
    return next(method for method in methods if method.name == "forward")


def _nodes(method: ast.FunctionDef) -> list[ast.AST]:
    return [node for statement in method.body for node in ast.walk(statement)]
