"""AOTInductor: it compiles an exported program, or runs a package that is compiled already."""

import importlib
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ....core.arrays import Inputs, Tensors
from ....core.errors import InputError
from ...failures import blame_user
from ...protocols import OWN_DTYPE, Export, Layout, ModelSpec
from .binding import Declared
from .exported import ExportRunner, holds_program

_CHECKS = "AOTI_RUNTIME_CHECK_INPUTS"  # without them, another shape reads beyond its memory


class AotRunner(ExportRunner):
    def levels(self) -> list[str]:
        return ["none", "compiled"] if self._source else ["compiled"]

    def load(self, model: ModelSpec, seed: int, dtype: str) -> Layout:
        os.environ[_CHECKS] = "1"  # a package reads it on its first call
        self._source, self._program = model.arguments.get("program"), None
        self._declared = model.arguments.get("declared", [])
        self._floats = "float32" if dtype == OWN_DTYPE else dtype
        return super().load(model, seed, dtype)

    def _open(self, path: Path) -> None:
        packages = importlib.import_module("torch._inductor.package")
        with blame_user(f"PyTorch cannot load {path}", "Compile it again on this machine."):
            self._loader = packages.load_package(str(path)).loader
        if (device := self._loader.get_metadata()["AOTI_DEVICE_KEY"]) != self.device:
            raise InputError(f"{path} is compiled for {device}, and its side is on {self.device}.")
        taken, self._returned = map(self._trees.treespec_loads, self._loader.get_call_spec())
        if not self._source:  # a package tells only how its arguments are passed
            _, keywords = self._trees.tree_unflatten(range(taken.num_leaves), taken)
            names = {at: name for name, at in keywords.items() if isinstance(at, int)}
            self._declared = [
                Declared(names.get(at, f"arr_{at}"), self._floats, None, is_vague=True)
                for at in range(taken.num_leaves)
            ]

    def describe_file(self) -> Layout:
        if self._source:
            self._read_program(self._source)
        layout = super().describe_file()
        return layout if self._source else replace(layout, dtype=self._floats)

    def _call(self, level: str, feed: Tensors) -> Callable[[], Any]:
        if level == "none":
            return super()._call(level, feed)
        tensors, rebuild = list(self._tensors(feed).values()), self._returned.unflatten
        return lambda: rebuild(self._loader.boxed_run(list(tensors)))

    def stage_inference(self, inputs: Inputs) -> None:
        os.environ[_CHECKS] = "0"  # as it is shipped
        super().stage_inference(inputs)

    def convert(self, source: ModelSpec, seed: int, state: Tensors, export: Export) -> ModelSpec:
        source = super().convert(source, seed, state, export)
        assert source.path
        if not holds_program(source.path):
            return source
        self._read_program(source.path)
        inductor, path = importlib.import_module("torch._inductor"), export.folder / "compiled.pt2"
        remedy = "It needs a C++ compiler. --candidate torch-export tests the program without one."
        with blame_user("AOTInductor cannot compile the exported program", remedy):
            inductor.aoti_compile_and_package(self._program, package_path=str(path))
        known = {"program": source.path, "declared": self._declared}
        return replace(source, path=path, arguments=source.arguments | known)
