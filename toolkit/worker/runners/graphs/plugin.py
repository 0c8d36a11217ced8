"""A runtime that another package brings, behind the interface that samerun makes public."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import EntryPoint
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from ....core.arrays import Array, Inputs, Tensors
from ....core.errors import InputError
from ... import protocols
from ...protocols import OWN_DTYPE, Export, Layout, ModelSpec, Opened
from .base import GraphRunner
from .binding import Declared, declared_by, fixed_batch


class Runtime(Protocol):
    """What a plug-in's class has. It runs on the CPU, in a process of its own."""

    version: str

    def __init__(self, threads: int) -> None:
        """Compute on no more than so many threads."""

    def convert(self, program: Any, folder: Path) -> Path:
        """Write a `torch.export.ExportedProgram` into the folder, and return what `load` takes."""

    def load(self, path: Path) -> Callable[[list[Array]], Sequence[Array]]:
        """Return a function from the program's inputs to its outputs, both in their order."""


class PluginRunner(GraphRunner):
    def __init__(self, threads: int, target: str) -> None:
        """`target` is the entry point's MODULE:CLASS."""
        super().__init__(threads)
        self._target, self._caveats = target, list[str]()
        self._runtime: Runtime = EntryPoint("", target, "").load()(threads)
        if lacking := [n for n in ("version", "convert", "load") if not hasattr(self._runtime, n)]:
            raise TypeError(f"{target} has no {' and no '.join(lacking)}")

    def describe(self) -> protocols.RuntimeFacts:
        version, numerics = str(self._runtime.version), {"threads": self.threads}
        return protocols.RuntimeFacts(self._target, version, numerics=numerics)

    def use_device(self, device: str) -> str | None:
        if device != "cpu":
            raise InputError("A plug-in runs on the CPU. Give --device cpu.")
        return None

    def caveats(self) -> list[str]:
        return self._caveats

    def convert(self, source: ModelSpec, seed: int, state: Tensors, export: Export) -> ModelSpec:
        from .exporting import Exporter  # a timed worker does not import PyTorch

        if export.dtype not in (OWN_DTYPE, "float32"):
            raise InputError(f"A plug-in is compared in float32, and not in {export.dtype}.")
        exporter = Exporter(source, seed, state, export, (self.threads, "cpu"))
        declared, path = exporter.make(
            lambda program: (declared_by(program), self._runtime.convert(program, export.folder)),
            self._target,
        )
        self._caveats = exporter.caveats
        known = {"inputs": exporter.order, "declared": declared, "paths": exporter.paths}
        return ModelSpec("", Path(path), known)

    def load(self, model: ModelSpec, seed: int, dtype: str) -> Layout:
        self._declared: list[Declared] = model.arguments["declared"]
        self._paths: list[str] = model.arguments["paths"]
        return super().load(model, seed, dtype)

    def _open(self, path: Path) -> None:
        self._function = self._runtime.load(path)

    def describe_file(self) -> Layout:
        names = [one.name for one in self._declared]
        layout = Layout({}, [], inputs=names, batch_size=fixed_batch(self._declared))
        return replace(layout, files=[f for f in self._path.parent.rglob("*") if f.is_file()])

    def _outputs(self, level: str, feed: Tensors) -> Tensors:
        """Only a finished array will do, or the clock would stop before the work has."""
        made = self._function(list(feed.values()))
        is_listed = isinstance(made, Sequence) and len(made) == len(self._paths)
        if not (is_listed and all(isinstance(one, np.ndarray) for one in made)):
            raise TypeError(f"{self._target} must return a list of {len(self._paths)} NumPy arrays")
        names = (self._renamed.get(path, path) for path in self._paths)
        return {name: array.copy() for name, array in zip(names, made, strict=True)}

    def stage_inference(self, inputs: Inputs) -> None:
        self._step = partial(self._function, list(self._feed(inputs).values()))

    def levels(self) -> list[str]:
        return ["compiled"]

    def open_graph(self, level: str, inputs: Inputs, sizes: list[int]) -> Opened | None:
        return None

    def run_node(self, index: int, given: dict[str, Any], dithers: bool) -> dict[str, Any] | str:
        return "a plug-in shows no nodes"
