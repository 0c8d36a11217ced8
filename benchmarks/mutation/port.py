"""A port is a recipe for one candidate: a mutant with its true layer, or a harmless rewrite."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor, nn

from mutation.architecture import Architecture, Inputs

Tensors = dict[str, Tensor]


class Pair(NamedTuple):
    reference: nn.Module
    candidate: nn.Module
    inputs: Inputs


@dataclass(frozen=True)
class Port:
    architecture: Architecture
    family: str  # source, settings, buffers or rewrite
    operator: str
    description: str
    build: Callable[[], nn.Module]
    layer: str | None = None  # the true layer: "" is the root, and a rewrite has none
    variant: str = ""  # tells apart one operator's mutants of one layer
    convert: Callable[[Tensors], Tensors] = dict  # the reference's tensors in this port's layout
    same_draws: bool = True  # False if equal seeds give other dropout masks

    @property
    def harmless(self) -> bool:
        return self.layer is None

    @property
    def id(self) -> str:
        layer = "root" if self.layer == "" else self.layer
        parts = self.architecture.name, self.family, layer, self.operator, self.variant
        return "/".join(part for part in parts if part)

    def pair(self) -> Pair:
        """Build both models anew, in eval mode. The candidate has weights of its own."""
        return Pair(self.architecture.reference(), self.build(), self.architecture.inputs())


@dataclass(frozen=True)
class Change:
    """What an operator does to one module. `apply` returns a module to put in its place, if any."""

    operator: str
    variant: str
    description: str
    apply: Callable[[nn.Module], nn.Module | None]

    def port(self, architecture: Architecture, family: str, layer: str) -> Port:
        def build() -> nn.Module:
            model = architecture.copy()
            if (replacement := self.apply(model.get_submodule(layer))) is not None:
                model.set_submodule(layer, replacement.eval())
            return model

        return Port(
            architecture, family, self.operator, self.description, build, layer, self.variant
        )
