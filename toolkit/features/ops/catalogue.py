"""Reads catalogue.toml, and gives each operator's cases."""

import tomllib
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...core.errors import InputError, suggest
from .calls import Call, Case, Dtype, Operand
from .edges import MAKERS, OUT_OF_BOUNDS
from .scripts import brief

_DATA = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
_SIZES = ("tiny", "realistic")


@dataclass(frozen=True)
class Operator:
    """An entry of the catalogue. Its values may hold `$names` of operands, sizes and dtypes."""

    name: str
    suite: str
    family: str
    path: str
    inputs: list[Any]
    arguments: dict[str, Any]
    options: dict[str, list[Any]]  # each optional argument, with the values to try
    others: dict[str, list[Any]]  # further inputs to try, by the name of their case
    backward: bool = True
    compares: Any = "values"

    def call(self, seed: int, size: str = "tiny") -> Call:
        """Return its ordinary call. Each operand is drawn by the seed and its place alone."""
        inputs = tuple(_resolved(self.inputs, size))
        arguments = {name: _resolved(value, size) for name, value in self.arguments.items()}
        return seeded(Call(self.path, inputs, arguments, backward=self.backward), seed)

    def cases(self, seed: int) -> Iterator[Case]:
        tiny, realistic = (self.call(seed, size) for size in _SIZES)
        case = Case(self.name, self.suite, "tiny", tiny, compares=self.compares)
        case = replace(case, is_strict=self.family == "object")
        yield replace(case, is_timed=True)
        if realistic != tiny:
            yield replace(case, name="realistic", call=realistic, is_timed=True)
        if (wide := tiny.in_dtype("float64")) != tiny:
            yield replace(case, name="float64", call=wide)
        yield replace(case, name="default arguments", compares="defaults")
        if self.arguments and tiny.kind != "module":
            yield replace(case, name="no arguments", call=replace(tiny, arguments={}))
        for name, inputs in self.others.items():
            yield replace(case, name=name, call=replace(self, inputs=inputs).call(seed))
        for name, values in self.options.items():
            for value in values:
                call = replace(self, arguments={**self.arguments, name: value}).call(seed)
                title = f"{name}={brief(call.arguments[name])}"
                yield replace(case, name=title, call=call, group="edge")
        yield from edge_cases(case, self.family)


def edge_cases(case: Case, family: str) -> Iterator[Case]:
    for maker in _DATA["families"][family]:
        for name, call in MAKERS[maker](case.call):
            risky = maker in OUT_OF_BOUNDS
            yield replace(case, name=name, call=call, group="edge", may_corrupt=risky)


def seeded(call: Call, seed: int) -> Call:
    base = zlib.crc32(str(seed).encode()) % 1000 * 100
    return call.changed(lambda place, operand: replace(operand, seed=base + place))


def _resolved(value: Any, size: str) -> Any:
    if isinstance(value, list):
        return [_resolved(item, size) for item in value]
    if not (isinstance(value, str) and value.startswith("$")):
        return value
    name, which = value[1:], _SIZES.index(size)
    if name in _DATA["sizes"]:
        return _DATA["sizes"][name][which]
    if name not in _DATA["operands"]:
        return Dtype(name)
    fields = {key: _resolved(item, size) for key, item in _DATA["operands"][name].items()}
    shape = tuple(fields.pop("shape"))
    pattern = fields.pop("fill", None)
    operand = Operand(shape, **fields)
    return operand.filled(pattern) if pattern else operand


def _operators() -> Iterator[Operator]:
    for group in _DATA["groups"]:
        for name, own in group["ops"].items():
            entry = {"arguments": {}, "options": {}, "others": {}, **group, **own}
            namespace = entry.pop("namespace", "")
            entry.setdefault("path", f"{namespace}.{name}".lstrip("."))
            del entry["ops"]
            yield Operator(name, **entry)


CATALOGUE = {operator.name: operator for operator in _operators()}
SUITES: dict[str, list[str]] = {
    "quick": _DATA["quick"],
    **{
        suite: [name for name, operator in CATALOGUE.items() if operator.suite == suite]
        for suite in dict.fromkeys(operator.suite for operator in CATALOGUE.values())
    },
    "all": list(CATALOGUE),
}


def find_operator(text: str) -> Operator | None:
    """Look up a name or a path. Case matters only where it tells `embedding` from `Embedding`."""
    name = api_path(text)
    for fold in (str, str.lower):
        for key in ("name", "path"):
            for operator in CATALOGUE.values():
                if fold(getattr(operator, key)) == fold(name):
                    return operator
    return None


def api_path(text: str) -> str:
    """Drop the framework's name, and spell out the usual `F`."""
    head, dot, rest = text.strip().partition(".")
    if dot and head in ("torch", "oneflow", "flow"):
        return rest
    return f"nn.functional.{rest}" if dot and head == "F" else text.strip()


def choose_operators(names: Sequence[str], suites: Sequence[str]) -> list[Operator]:
    chosen = []
    for suite in map(str.lower, suites):
        if suite not in SUITES:
            raise InputError(
                f"Unknown suite {suite!r}.{suggest(suite, SUITES)} "
                f"The suites are: {', '.join(SUITES)}."
            )
        chosen += SUITES[suite]
    for name in names:
        if (operator := find_operator(name)) is None:
            raise InputError(
                f"The catalogue has no operator {name!r}.{suggest(name, CATALOGUE)} "
                "--list shows them all, and --spec takes any other."
            )
        chosen.append(operator.name)
    return [CATALOGUE[name] for name in dict.fromkeys(chosen)]
