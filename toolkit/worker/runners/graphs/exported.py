"""Programs of `torch.export`."""

import importlib
import re
import zipfile
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from ....core.arrays import Inputs, Tensors
from ....core.errors import InputError
from ...failures import blame_user, model_failure
from ...protocols import Export, Layout, ModelSpec, Opened, RuntimeFacts
from ...trees import outputs_in
from ..eager.adapter import dtype_of
from ..pytorch import TorchRunner
from .base import GraphRunner
from .binding import Refused, declared_by, fixed_batch
from .exporting import Exporter
from .fx_graph import FxGraph

_OUTSIDE = re.compile("Guard failed|Expected input at|unmatched dim value|dim value is too")


def holds_program(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return any("/models/" in name for name in archive.namelist())
    except zipfile.BadZipFile:
        raise InputError(
            f"{path} is no whole .pt2 archive ({path.stat().st_size:,} bytes). It may have been "
            "cut short: copy or export it again."
        ) from None


class ExportRunner(GraphRunner):
    _program: Any = None

    def __init__(self, threads: int) -> None:
        super().__init__(threads)
        self._adapter = TorchRunner(threads)
        self._torch, self._caveats = self._adapter.lib, list[str]()
        self._trees = importlib.import_module("torch.utils._pytree")

    def describe(self) -> RuntimeFacts:
        return self._adapter.describe()

    def use_device(self, device: str) -> str | None:
        self.device = device
        return self._adapter.use_device(device)

    def prefer_repeatable_kernels(self) -> None:
        self._adapter.prefer_repeatable_kernels()

    def synchronize(self) -> None:
        self._adapter.synchronize()

    def import_ahead(self) -> None:
        self._adapter.import_ahead()

    def caveats(self) -> list[str]:
        return self._caveats

    def levels(self) -> list[str]:
        return ["none"]

    def _open(self, path: Path) -> None:
        if not holds_program(path):
            raise InputError(
                f"{path} holds no exported program. If AOTInductor compiled it, its side is "
                "aot-inductor."
            )
        self._read_program(path)

    def _read_program(self, path: Path) -> None:
        passes = importlib.import_module("torch.export.passes")
        with blame_user(f"PyTorch cannot load {path}", "Export it again with this PyTorch."):
            self._program = passes.move_to_device_pass(self._torch.export.load(path), self.device)
        specs = self._program.graph_signature.input_specs
        self._flat = [spec.arg for spec in specs if spec.kind.name == "USER_INPUT"]
        self._declared = declared_by(self._program)
        self._module = self._program.module()
        self._graph: FxGraph | None = None
        self._buffers = [(buffer, buffer.clone()) for buffer in self._module.buffers()]

    def _reset(self) -> None:
        for buffer, first in self._buffers if self._program else ():
            buffer.data.copy_(first)

    def describe_file(self) -> Layout:
        state = self._program.state_dict if self._program else {}
        sizes = Counter[str]()
        for tensor in state.values():
            sizes[dtype_of(tensor)] += tensor.numel()
        sizes.update(one.dtype for one in self._declared)
        return Layout(
            {name: list(tensor.shape) for name, tensor in state.items()},
            list(self._program.graph_signature.parameters) if self._program else [],
            dtype=max(("float32", "float64", "bfloat16", "float16", "int8"), key=sizes.__getitem__),
            inputs=[one.name for one in self._declared],
            batch_size=fixed_batch(self._declared),
            files=[self._path],
        )

    def _tensors(self, feed: Tensors) -> dict[str, Any]:
        return {one.name: self._adapter.inputs(feed[one.name], one.dtype) for one in self._declared}

    def _call(self, level: str, feed: Tensors) -> Callable[[], Any]:
        tensors = self._tensors(feed)
        flat = [tensors.get(arg.name, getattr(arg, "value", None)) for arg in self._flat]
        args, kwargs = self._trees.tree_unflatten(flat, self._program.call_spec.in_spec)
        return partial(self._module, *args, **kwargs)

    def _outputs(self, level: str, feed: Tensors) -> Tensors:
        try:
            with self._torch.no_grad():
                output = self._call(level, feed)()
        except (AssertionError, RuntimeError) as error:
            if _OUTSIDE.search(str(error)):
                raise Refused(str(error).strip().partition("\n")[0]) from error
            raise
        found = outputs_in(self._torch, output)
        return {path: self._adapter.array(tensor) for path, tensor in found.items()}

    def stage_inference(self, inputs: Inputs) -> None:
        call = self._call(self.levels()[-1], self._feed(inputs))

        def step() -> None:
            with self._torch.no_grad():
                call()

        self._step = step

    def open_graph(self, level: str, inputs: Inputs, sizes: list[int]) -> Opened | None:
        if level != "none":
            return None
        self._reset()
        self._graph = self._graph or FxGraph(self._adapter, self._program)
        given = {
            name: self._adapter.array(t) for name, t in self._tensors(self._feed(inputs)).items()
        }
        return Opened(self._graph.nodes, self._graph.constants(sizes) | given, self._graph.outputs)

    def run_node(self, index: int, given: dict[str, Any], dithers: bool) -> dict[str, Any] | str:
        assert self._graph
        try:
            return self._graph.run(index, given, dithers)
        except Exception as error:
            return model_failure(error)

    def convert(self, source: ModelSpec, seed: int, state: Tensors, export: Export) -> ModelSpec:
        if source.is_file:
            return source
        exporter = Exporter(source, seed, state, export, (self.threads, self.device))
        path = export.folder / "model.pt2"
        exporter.make(lambda program: self._torch.export.save(program, path), "a .pt2 file")
        self._caveats = exporter.caveats
        return ModelSpec("", path, {"inputs": exporter.order})
