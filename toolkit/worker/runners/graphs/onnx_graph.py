"""An ONNX file as nodes that can be run one at a time."""

import ast
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, inliner, numpy_helper

from ....core.errors import InputError
from ...protocols import Layout, Node
from .base import users_line

_EIGHT_BITS = TensorProto.INT8, TensorProto.UINT8
_WEIGHTS = {
    TensorProto.FLOAT: "float32",
    TensorProto.DOUBLE: "float64",
    TensorProto.FLOAT16: "float16",
    TensorProto.BFLOAT16: "bfloat16",
}
_QUANTISED = re.compile("QuantizeLinear|DequantizeLinear|Integer|^QLinear")


def read_model(path: Path) -> onnx.ModelProto:
    """External weights stay on disk."""
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        model = onnx.ModelProto()
    if not (model.graph.output and model.opset_import):
        with path.open("rb") as file:
            is_pointer = file.read(24) == b"version https://git-lfs."
        raise InputError(
            f"{path} is a Git LFS pointer, and no model. Run `git lfs pull`."
            if is_pointer
            else f"{path} is no whole ONNX model ({path.stat().st_size:,} bytes). It may have been "
            "cut short: copy or export it again."
        )
    return model


def data_files(model: onnx.ModelProto, path: Path) -> list[Path]:
    """Return the files of its external weights, which must be there and whole."""
    ends = Counter[str]()
    for tensor in model.graph.initializer:
        if at := {entry.key: entry.value for entry in tensor.external_data}:
            end = int(at.get("offset", 0)) + int(at.get("length", 0))
            ends[at["location"]] = max(ends[at["location"]], end)
    for name, end in ends.items():
        if not (file := path.parent / name).is_file():
            raise InputError(f"{path} keeps its weights in {name}, which is not beside it.")
        if (size := file.stat().st_size) < end:
            raise InputError(
                f"{file} has {size:,} bytes, and {path.name} needs {end:,} of it. It may have "
                "been cut short: copy or export both again."
            )
    return [path.parent / name for name in ends]


def layout_of(model: onnx.ModelProto) -> Layout:
    tensors, sizes = model.graph.initializer, Counter[str]()
    for tensor in tensors:
        if tensor.data_type in _WEIGHTS:
            sizes[_WEIGHTS[tensor.data_type]] += math.prod(tensor.dims)
    is_quantised = any(_QUANTISED.search(node.op_type) for node in model.graph.node)
    return Layout(
        {tensor.name: list(tensor.dims) for tensor in tensors},
        [t.name for t in tensors if t.dims and t.data_type in (*_WEIGHTS, *_EIGHT_BITS)],
        dtype="int8" if is_quantised else max(_WEIGHTS.values(), key=sizes.__getitem__),
    )


def scope_of(node: onnx.NodeProto) -> str | None:
    """The current exporter lists the modules. The older one calls a node /a/a.0/conv/Conv."""
    if listed := _metadata(node).get("pkg.torch.onnx.name_scopes"):
        names = re.findall(r"""'(?:[^'\\]|\\.)*'""", listed)
        return str(ast.literal_eval(names[-2])) if len(names) > 1 else None
    if not node.name.startswith("/"):
        return None
    scope = ""
    for part in node.name.split("/")[1:-1]:
        head = part.partition(".")[0]
        stem = re.sub(rf"(^|\.){re.escape(head)}(\.\d+)*$", "", scope) if "." in part else scope
        scope = f"{stem}.{part}".lstrip(".")
    return scope


def _metadata(node: onnx.NodeProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in node.metadata_props}


def _read_by(node: onnx.NodeProto) -> Iterator[str]:
    """The branches of an `If` and the body of a `Loop` read values without listing them."""
    yield from node.input
    for graph in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        for inner in graph.node:
            yield from _read_by(inner)
        yield from (output.name for output in graph.output)


class OnnxGraph:
    """`session` makes ONNX Runtime's for a model, without optimising it."""

    def __init__(self, path: Path, session: Callable[[bytes], Any]) -> None:
        model, self._folder, self._session = read_model(path), path.parent, session
        self._model = inliner.inline_local_functions(model) if model.functions else model
        graph = self._model.graph
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        self._protos, self._sessions = _in_order(graph), dict[tuple[Any, ...], Any]()
        known = {*self._constants, *(value.name for value in graph.input)}
        known |= {name for node in self._protos for name in node.output if name}
        self.nodes = [
            Node(
                node.op_type,
                [name for name in dict.fromkeys(_read_by(node)) if name in known],
                [name for name in node.output if name],
                scope_of(node),
                users_line(_metadata(node).get("pkg.torch.onnx.stack_trace", "")),
            )
            for node in self._protos
        ]

    def constants(self, sizes: list[int]) -> dict[str, Any]:
        wanted = (t for t in self._constants.values() if math.prod(t.dims) in sizes)
        arrays = {t.name: self._array(t) for t in wanted if t.data_type not in _EIGHT_BITS}
        return {name: array for name, array in arrays.items() if array.dtype.kind in "bif"}

    def run(self, index: int, given: dict[str, Any], dithers: bool) -> dict[str, Any]:
        key = index, dithers, *given
        if key not in self._sessions:
            self._sessions[key] = self._session(self._alone(index, given, dithers))
        made = self._sessions[key].run(None, {self._outer(n): value for n, value in given.items()})
        return dict(zip(self.nodes[index].outputs, made, strict=True))

    @cached_property
    def _bfloat16(self) -> set[str]:
        casts = (node.attribute for node in self._protos if node.op_type == "Cast")
        if not any(a.name == "to" and a.i == TensorProto.BFLOAT16 for own in casts for a in own):
            return set()
        values = onnx.shape_inference.infer_shapes(self._model).graph.value_info
        return {v.name for v in values if v.type.tensor_type.elem_type == TensorProto.BFLOAT16}

    def _outer(self, name: str) -> str:
        """NumPy has no bfloat16, so such a value leaves its node as another, in float32."""
        return f"{name} as float32" if name in self._bfloat16 else name

    def _alone(self, index: int, given: dict[str, Any], dithers: bool) -> bytes:
        node, weights = self.nodes[index], []
        for name in (name for name in node.inputs if name not in given):
            values = self._array(self._constants[name])
            if dithers and values.ndim > 1 and self._constants[name].data_type in _EIGHT_BITS:
                noise = np.random.default_rng(index).normal(0, 0.29, values.shape).round()
                limits = np.iinfo(values.dtype)
                values = np.clip(values + noise, limits.min, limits.max).astype(values.dtype)
            weights.append(numpy_helper.from_array(values, name))
        inputs = [_declaration(self._outer(name), value) for name, value in given.items()]
        outputs = [helper.make_empty_tensor_value_info(self._outer(name)) for name in node.outputs]
        narrow, cast = self._bfloat16, partial(helper.make_node, "Cast")
        nodes = [
            *(cast([self._outer(n)], [n], to=TensorProto.BFLOAT16) for n in given if n in narrow),
            self._protos[index],
            *(
                cast([n], [self._outer(n)], to=TensorProto.FLOAT)
                for n in node.outputs
                if n in narrow
            ),
        ]
        graph = helper.make_graph(nodes, "node", inputs, outputs, weights)
        version, sets = max(self._model.ir_version, 4), self._model.opset_import
        return bytes(
            helper.make_model(graph, ir_version=version, opset_imports=sets).SerializeToString()
        )

    def _array(self, tensor: TensorProto) -> Any:
        (copy := TensorProto()).CopyFrom(tensor)  # reading external data changes it
        return numpy_helper.to_array(copy, str(self._folder))


def _in_order(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """ONNX Runtime takes nodes in any order, and its own tools write such files."""
    makers = {name: at for at, node in enumerate(graph.node) for name in node.output if name}
    order: dict[int, None] = {}
    stack = list(reversed(range(len(graph.node))))
    while stack:
        read = (makers.get(name) for name in _read_by(graph.node[stack[-1]]))
        if waiting := [at for at in read if at is not None and at not in order]:
            stack += waiting
        else:
            order[stack.pop()] = None
    return [graph.node[at] for at in order]


def _declaration(name: str, value: Any) -> onnx.ValueInfoProto:
    if isinstance(value, list):
        kind = helper.np_dtype_to_tensor_dtype(value[0].dtype) if value else TensorProto.FLOAT
        return helper.make_tensor_sequence_value_info(name, kind, None)
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), None)
