"""Exports ports to ONNX, and checks the files. It uses nothing of samerun."""

import contextlib
import io
import math
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from torch import nn

from mutation import oracle
from mutation.architecture import Architecture, Inputs, call, tensors
from mutation.port import Port

GRAPH_THRESHOLD = 1e-5  # a graph runs in float32


def program(model: nn.Module, inputs: Inputs) -> torch.export.ExportedProgram:
    """Every axis is free that the model lets be."""
    shapes = torch.export.ShapesCollection()
    for tensor in tensors(inputs):
        shapes[tensor] = dict.fromkeys(range(tensor.ndim), torch.export.Dim.AUTO)
    args, kwargs = ((), inputs) if isinstance(inputs, dict) else (tuple(tensors(inputs)), {})
    with contextlib.redirect_stderr(io.StringIO()):
        return torch.export.export(model, args, kwargs, dynamic_shapes=shapes)


@cache
def reference_program(architecture: Architecture) -> torch.export.ExportedProgram:
    return program(architecture.reference(), architecture.inputs())


def exported(port: Port, folder: Path) -> Path | None:
    """Return the port with the reference's weights as a file, or None if it cannot be one."""
    path = folder / f"{port.id.replace('/', '~')}.onnx"
    if not path.exists():
        path.touch()  # an empty file keeps a failure
        with contextlib.suppress(Exception):
            captured = program(oracle.with_reference_weights(port), port.architecture.inputs())
            model = torch.onnx.export(captured, verbose=False).model_proto
            run(model.SerializeToString(), port.architecture.inputs())
            onnx.save(model, path)
    if not path.stat().st_size:
        return None
    if takes_other_sizes(port.architecture):
        return path
    model = onnx.load(path)
    for declared, tensor in zip(
        model.graph.input, tensors(port.architecture.inputs()), strict=True
    ):
        for axis, size in list(zip(declared.type.tensor_type.shape.dim, tensor.shape, strict=True))[
            1:
        ]:
            axis.dim_value = size
    onnx.save(model, fixed := path.with_suffix(".fixed.onnx"))
    return fixed


def without_names(path: Path) -> Path:
    """As a simplifier or a foreign exporter leaves it: only inputs and outputs keep their names."""
    model = onnx.load(path)
    graph, target = model.graph, path.with_suffix(".nameless.onnx")
    names = {value.name: value.name for value in (*graph.input, *graph.output)} | {"": ""}

    def strip(graph: onnx.GraphProto) -> None:
        del graph.value_info[:], graph.metadata_props[:]
        for value in (*graph.input, *graph.initializer, *graph.output):
            value.name = names.setdefault(value.name, f"v{len(names)}")
        for node in graph.node:
            for listed in (node.input, node.output):
                listed[:] = [names.setdefault(name, f"v{len(names)}") for name in listed]
            node.name = ""
            del node.metadata_props[:]
            for attribute in (attribute for attribute in node.attribute if attribute.HasField("g")):
                strip(attribute.g)

    strip(graph)
    onnx.save(model, target)
    return target


def session_of(model: Path | bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model, options)


def feed(session: onnxruntime.InferenceSession, inputs: Inputs) -> dict[str, Any]:
    pairs = zip(session.get_inputs(), tensors(inputs), strict=True)
    return {declared.name: tensor.numpy() for declared, tensor in pairs}


def run(model: Path | bytes, inputs: Inputs) -> list[np.ndarray]:
    session = session_of(model)
    return session.run(None, feed(session, inputs))


def differs_in_size(port: Port, path: Path) -> bool:
    """An export follows only the branch that its example takes, which may drop such a fault."""
    architecture = port.architecture
    trials = (trial for trial in oracle.trials(architecture) if trial.place == "size")
    return _differs(architecture, path, [architecture.inputs(t.batch, t.size) for t in trials])


@cache
def takes_other_sizes(architecture: Architecture) -> bool:
    """Say whether the reference's own export is right at other sizes, of one axis or of all.

    If not, the exporter has followed one branch or frozen a length, and the files of all its ports
    declare that only the batch size is free.
    """
    model = torch.onnx.export(reference_program(architecture), verbose=False).model_proto
    batches = [architecture.inputs(size=size) for size in architecture.sizes]
    for inputs in (one for one in batches[:] if isinstance(one, torch.Tensor) and one.ndim == 4):
        batches += [inputs[..., :8], inputs[..., :8, :]]
    return not _differs(architecture, model.SerializeToString(), batches)


def _differs(architecture: Architecture, path: Path | bytes, batches: list[Inputs]) -> bool:
    for inputs in batches:
        with torch.no_grad():
            expected = [output.numpy() for output in call(architecture.reference(), inputs)]
        try:
            pairs = list(zip(expected, run(path, inputs), strict=True))
            errors = [np.abs(a - b).max() / np.abs(a).max() for a, b in pairs]
        except onnxruntime.capi.onnxruntime_pybind11_state.InvalidArgument:  # the axis is fixed
            continue
        except Exception:
            errors = [math.inf]
        if not max(errors) <= GRAPH_THRESHOLD:
            return True
    return False
