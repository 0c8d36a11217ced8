"""Lets a candidate answer in the reference's names and shapes."""

from dataclasses import dataclass
from typing import Any

from ...wire import Array


@dataclass(frozen=True)
class Naming:
    """What has no entry has no counterpart in the reference, and cannot be reached."""

    tensors: dict[str, str]  # the reference's name: this model's
    layers: dict[str, str]
    shapes: dict[str, list[int]]  # the reference's, where they differ from this model's
    transposed: list[str]

    @classmethod
    def unchanged(cls, model: Any) -> "Naming":
        layers = {name: name for name, _ in model.named_modules()}
        return cls({name: name for name in model.state_dict()}, layers, {}, [])

    def outward(self, name: str, values: Array) -> Array:
        if name in self.transposed:
            return values.T
        return values.reshape(self.shapes[name]) if name in self.shapes else values

    def inward(self, name: str, values: Array, like: Any) -> Array:
        return values.T.copy() if name in self.transposed else values.reshape(tuple(like.shape))
