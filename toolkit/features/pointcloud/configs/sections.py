"""Takes values of the right kind out of a config, with messages that name the key."""

import json
import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from ....core.errors import InputError, suggest
from .expressions import Unknown

_REQUIRED: Any = object()
_KIND_NAMES = {bool: "True or False", int: "a whole number", float: "a number", str: "text"}


@dataclass(frozen=True)
class Section:
    """A dictionary of a config. `prefix` is its dotted key, with the last dot."""

    values: dict[str, Any]
    prefix: str = ""

    def __contains__(self, name: str) -> bool:
        return name in self.values

    def fault(self, name: str, problem: str) -> InputError:
        key = self.prefix + name
        return InputError(f"The config's {key} {problem}. Change it, or add --options {key}=VALUE.")

    def get(self, name: str, kind: type, default: Any = _REQUIRED) -> Any:
        """Return the default for None too, which --options can only write as text."""
        if self.values.get(name) in (None, "None"):
            if default is _REQUIRED:
                raise self.fault(name, "is not set")
            return default
        return self._checked(name, self.values[name], kind)

    def several(self, name: str, kind: type, default: Any = _REQUIRED) -> Any:
        """Return a tuple. One value may stand for a list of it."""
        found = self.get(name, object, default)
        if found is default:
            return default
        items = found if isinstance(found, list) else [found]
        return tuple(self._checked(name, item, kind) for item in items)

    def section(self, name: str) -> "Section":
        return Section(self.get(name, dict, {}), f"{self.prefix}{name}.")

    def sections(self, name: str) -> list["Section"]:
        found = enumerate(self.several(name, dict, ()))
        return [Section(values, f"{self.prefix}{name}.{index}.") for index, values in found]

    def refuse_others(self, known: Collection[str]) -> None:
        for name in self.values:
            if name not in known:
                raise InputError(f"{self.prefix}{name} is no setting.{suggest(name, known)}")

    def as_json(self) -> str:
        def shown(unknown: Unknown) -> str:
            return f"not resolved: {unknown.reason}"

        return json.dumps(self.values, indent=1, default=shown, ensure_ascii=False) + "\n"

    def _checked(self, name: str, value: Any, kind: type) -> Any:
        if isinstance(value, Unknown):
            raise self.fault(name, f"depends on {value.reason}, and a config is never executed")
        if kind is bool and value in (0, 1):
            return bool(value)
        if kind is float and type(value) in (int, float) and abs(value) < 1e300:
            return float(value)
        is_odd = isinstance(value, float) and not math.isfinite(value)
        if kind is object or (type(value) is kind and not is_odd):
            return value
        raise self.fault(name, f"is {value!r:.80}, and must be {_KIND_NAMES.get(kind, 'a dict')}")
