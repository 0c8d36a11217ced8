"""ONNX Runtime, on a user's file or on one that `torch.onnx` exports."""

import importlib
import os
import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from ....core.arrays import Inputs, Tensors
from ....core.errors import InputError, one_line
from ...failures import model_failure
from ...protocols import OWN_DTYPE, Export, Layout, ModelSpec, Opened, RuntimeFacts
from .base import GraphRunner
from .binding import Declared, fixed_batch

if TYPE_CHECKING:  # a timed worker imports neither `onnx` nor PyTorch, whose memory would count
    from .onnx_graph import OnnxGraph

_LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
_FILE = "model.onnx"
_CUDA = "CUDAExecutionProvider"
_DTYPES = {"float": "float32", "double": "float64"}
_NO_OPERATOR = re.compile(
    r"(\S+?)\(-?\d+\) is not a registered|No Op registered for (\S+)|implementation for (\w+)\("
)


class OnnxRunner(GraphRunner):
    _graph: "OnnxGraph"

    def __init__(self, threads: int) -> None:
        super().__init__(threads)
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read as it is imported
        self._ort: Any = importlib.import_module("onnxruntime")
        self._ort.disable_telemetry_events()
        self._caveats: list[str] = []
        self._repeats = False

    def describe(self) -> RuntimeFacts:
        sees_cuda = _CUDA in self._ort.get_available_providers()
        numerics = {"threads": self.threads, "tf32": False, "optimisation": self.levels()[-1]}
        return RuntimeFacts("onnxruntime", self._ort.__version__, sees_cuda, numerics)

    def use_device(self, device: str) -> str | None:
        self.device = device
        if device == "cuda":
            self._ort.preload_dlls()  # CUDA's libraries, from the packages that PyTorch brings
        return _CUDA if device == "cuda" else None

    def prefer_repeatable_kernels(self) -> None:
        self._repeats = self.device == "cuda"

    def caveats(self) -> list[str]:
        return self._caveats

    def levels(self) -> list[str]:
        return list(_LEVELS)

    def options(self, level: str) -> Any:
        options = self._ort.SessionOptions()
        options.graph_optimization_level = getattr(self._ort.GraphOptimizationLevel, _LEVELS[level])
        options.intra_op_num_threads, options.log_severity_level = self.threads, 4
        options.use_deterministic_compute = self._repeats
        return options

    def _session(self, model: Path | bytes, options: Any) -> Any:
        providers = [(_CUDA, {"use_tf32": 0})] if self.device == "cuda" else []
        session = self._ort.InferenceSession(
            model, options, [*providers, "CPUExecutionProvider"], enable_fallback=0
        )
        if providers and _CUDA not in session.get_providers():
            raise RuntimeError("its CUDA provider did not load, and it would compute on the CPU")
        return session

    def _open(self, path: Path) -> None:
        try:
            self._shipped = self._session(path, self.options(self.levels()[-1]))
        except Exception as error:
            raise self._unloadable(path, model_failure(error), str(error)) from error
        self._declared = _declared(self._shipped)
        self._other: tuple[str, Any] | None = None  # a level, and its session
        self._opened: Path | None = None

    def _unloadable(self, path: Path, line: str, text: str) -> InputError:
        from .onnx_graph import data_files, read_model, scope_of

        data_files(model := read_model(path), path)
        runtime = f"ONNX Runtime {self._ort.__version__}"
        if not (found := _NO_OPERATOR.search(text)):
            return InputError(f"{runtime} cannot load {path}: {line.rpartition(' : ')[2]}")
        operator = next(filter(None, found.groups()))
        nodes = (node for node in model.graph.node if node.op_type == operator.rpartition(":")[2])
        place = next((f", in {scope_of(node) or f'node {node.name!r}'}" for node in nodes), "")
        has_others = found[3] is not None
        return InputError(
            f"{path.name} uses the operator {operator}{place}, which {runtime} "
            + (
                f"lacks for that dtype on the {self.device.upper()}. Export it in float32."
                if has_others
                else "does not know. Export it with standard operators."
            )
        )

    def describe_file(self) -> Layout:
        from .onnx_graph import data_files, layout_of, read_model

        model = read_model(self._path)
        return replace(
            layout_of(model),
            inputs=[one.name for one in self._declared],
            batch_size=fixed_batch(self._declared),
            files=[self._path, *data_files(model, self._path)],
        )

    def _outputs(self, level: str, feed: Tensors) -> Tensors:
        session = self._shipped
        if level != self.levels()[-1]:
            if not self._other or self._other[0] != level:
                self._other = level, self._session(self._path, self.options(level))
            session = self._other[1]
        found: Tensors = {}
        for output, value in zip(session.get_outputs(), session.run(None, feed), strict=True):
            is_sequence = isinstance(value, list)
            parts = enumerate(value) if is_sequence else [(0, value)]
            name = self._renamed.get(output.name, output.name)
            found |= {f"{name}.{at}" if is_sequence else name: array for at, array in parts}
        return found

    def stage_inference(self, inputs: Inputs) -> None:
        if self.device == "cpu":
            self._step = partial(self._shipped.run, None, self._feed(inputs))
            return
        bound = self._shipped.io_binding()  # so that no copy is timed, as on PyTorch's side
        self._held = {
            name: self._ort.OrtValue.ortvalue_from_numpy(array, "cuda", 0)
            for name, array in self._feed(inputs).items()
        }
        for name, value in self._held.items():
            bound.bind_ortvalue_input(name, value)
        for output in self._shipped.get_outputs():
            bound.bind_output(output.name, "cuda")
        self._step = partial(self._shipped.run_with_iobinding, bound)

    def open_graph(self, level: str, inputs: Inputs, sizes: list[int]) -> Opened:
        from .onnx_graph import OnnxGraph

        path, plain = self._path, self.options("none")
        if level != "none":
            self._scratch, options = TemporaryDirectory(), self.options(level)
            path = Path(self._scratch.name, "optimised.onnx")
            options.optimized_model_filepath = str(path)
            key = "session.optimized_model_external_initializers_file_name"
            options.add_session_config_entry(key, "optimised.data")
            self._session(self._path, options)
        plain.intra_op_num_threads = 1  # each node has a session, and each session its own threads
        plain.enable_cpu_mem_arena = False
        if self._opened != path:
            self._graph, self._opened = OnnxGraph(path, partial(self._session, options=plain)), path
        outputs = {self._renamed.get(o.name, o.name): o.name for o in self._shipped.get_outputs()}
        return Opened(self._graph.nodes, self._graph.constants(sizes) | self._feed(inputs), outputs)

    def run_node(self, index: int, given: dict[str, Any], dithers: bool) -> dict[str, Any] | str:
        try:
            return self._graph.run(index, given, dithers)
        except Exception as error:
            return self._worded(error)

    def _worded(self, error: Exception) -> str:
        """Leave out the place in the runtime's own source, which comes first."""
        model_failure(error)
        text = str(error).rpartition(" Status Message: ")[2].strip().partition("\n")[0]
        return re.sub(r"^/\S+:\d+ .*?\)(?: const)? (?!const)", "", text)[:400] or one_line(error)

    def import_exporter(self) -> None:
        for name in ("torch._dynamo", "torch.onnx", "onnxscript.function_libs.torch_lib.ops"):
            with suppress(ImportError):  # which the export then reports
                importlib.import_module(name)

    def convert(self, source: ModelSpec, seed: int, state: Tensors, export: Export) -> ModelSpec:
        if export.dtype != "int8":
            return source if source.is_file else self._exported(source, seed, state, export)
        from .quantising import quantise

        with TemporaryDirectory() as scratch:
            plain = replace(export, folder=Path(scratch), dtype=OWN_DTYPE)
            self.load(source := self.convert(source, seed, state, plain), seed, OWN_DTYPE)
            if self.describe_file().dtype == "int8":
                return source
            path, batches = export.folder / _FILE, map(self._feed, export.calibration)
            self._caveats.append(quantise(self._path, path, export, batches))
        return replace(source, path=path)

    def _exported(self, source: ModelSpec, seed: int, state: Tensors, export: Export) -> ModelSpec:
        from .exporting import Exporter

        exporter = Exporter(source, seed, state, export, (self.threads, "cpu"))
        torch: Any = importlib.import_module("torch")

        def translate(program: Any) -> None:
            taken = set(program.graph_signature.user_inputs)
            names = [f"output_{p}" if p in taken else p or "output" for p in exporter.paths]
            options = {"output_names": names, "optimize": export.optimises, "verbose": False}
            torch.onnx.export(program, **options).save(path)

        path = export.folder / _FILE
        exporter.make(translate, "ONNX")
        self._caveats = exporter.caveats
        return ModelSpec("", path, {"inputs": exporter.order})


def _declared(session: Any) -> list[Declared]:
    found = []
    for one in session.get_inputs():
        if not (kind := re.fullmatch(r"tensor\((bool|double|u?int\d+|float(16)?)\)", one.type)):
            raise InputError(f"The graph's input {one.name!r} is a {one.type}, which no array is.")
        shape = [size if isinstance(size, int) and size >= 0 else None for size in one.shape]
        found.append(Declared(one.name, _DTYPES.get(kind[1], kind[1]), shape or None))
    return found
