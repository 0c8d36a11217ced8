"""The work of a recipe."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, Generic, TypeVar

R = TypeVar("R")


class Job(ABC, Generic[R]):
    """`result` is a frozen dataclass that grows as `run` goes, and holds up if `run` raises."""

    result: R

    @abstractmethod
    def run(self) -> R: ...

    def note(self, **fields: Any) -> None:
        self.result = replace(self.result, **fields)  # type: ignore[type-var]
