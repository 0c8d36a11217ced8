"""Loads an architecture's source file, and makes its reference model and inputs."""

import linecache
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

Inputs = Tensor | tuple[Tensor, ...] | dict[str, Tensor]

BATCH = 4
REFERENCE_SEED, CANDIDATE_SEED = 0, 1


@dataclass(frozen=True)
class Architecture:
    path: Path

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def source(self) -> str:
        return self.path.read_text()

    @property
    def sizes(self) -> tuple[int, ...]:
        return self._module("reference").SIZES

    @property
    def casts_to_float32(self) -> bool:
        return ".float()" in self.source

    @property
    def has_float_inputs(self) -> bool:
        return any(tensor.is_floating_point() for tensor in tensors(self.inputs()))

    def reference(self) -> nn.Module:
        """Build the model with weights as after training: no zero bias, no gain of one."""
        torch.manual_seed(REFERENCE_SEED)
        model = self._module("reference").build()
        with torch.no_grad():
            for layer in model.modules():
                _perturb(layer)
        return model.eval()

    def copy(self) -> nn.Module:
        """Build an untrained model that shares no class with the reference, as a port would."""
        return _build_candidate(self._module("candidate"))

    def edited(self, label: str, source: str) -> nn.Module:
        """Build an untrained model from another text of the source file."""
        filename = f"{self.name}_{label}.py"
        linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
        return _build_candidate(_execute(f"{self.name}_{label}", source, filename))

    def inputs(self, batch: int = BATCH, size: int | None = None, seed: int = 0) -> Inputs:
        torch.manual_seed(seed)
        return self._module("reference").inputs(batch, size or self.sizes[0])

    def _module(self, side: str) -> ModuleType:
        return _execute(f"{self.name}_{side}", self.source, str(self.path))


def architectures(held_out: bool) -> list[Architecture]:
    folder = Path(__file__).parent / ("held_out" if held_out else "architectures")
    return [Architecture(path) for path in sorted(folder.glob("[a-z]*.py"))]


def call(model: nn.Module, inputs: Inputs) -> list[Tensor]:
    """Run the model, and list its outputs in order, whether they come in a dict or a tuple."""
    if isinstance(inputs, dict):
        return tensors(model(**inputs))
    return tensors(model(*tensors(inputs)))


def tensors(value: Any) -> list[Tensor]:
    if isinstance(value, dict):
        return list(value.values())
    return list(value) if isinstance(value, tuple) else [value]


@cache
def _execute(name: str, source: str, filename: str) -> ModuleType:
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = filename
    exec(compile(source, filename, "exec"), vars(module))
    return module


def _build_candidate(module: ModuleType) -> nn.Module:
    torch.manual_seed(CANDIDATE_SEED)
    return module.build().eval()


def _perturb(layer: nn.Module) -> None:
    for parameter in layer.parameters(recurse=False):
        if parameter.ndim == 1:
            parameter.add_(0.2 * torch.randn_like(parameter))
        elif not isinstance(layer, nn.Embedding):
            parameter.normal_(std=parameter[0].numel() ** -0.5)  # keeps activations near 1
    if hasattr(layer, "running_mean"):
        layer.running_mean.normal_(std=0.2)
        layer.running_var.uniform_(0.5, 1.5)
