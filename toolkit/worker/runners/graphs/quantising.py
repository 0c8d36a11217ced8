"""Makes an int8 model with ONNX Runtime's own quantisers."""

import logging
from collections.abc import Iterable
from pathlib import Path
from types import SimpleNamespace

import onnx
from onnxruntime import quantization

from ....core.arrays import Tensors
from ....core.errors import InputError
from ...protocols import Export
from .onnx_graph import scope_of

_PRODUCTS = "Conv", "ConvTranspose", "Gemm", "MatMul", "Gather", "LSTM"
_MAX_INLINE_BYTES = 1 << 30


def quantise(source: Path, target: Path, export: Export, batches: Iterable[Tensors]) -> str:
    """Write `target`, and say how it was made."""
    model = onnx.load(source)
    del model.graph.value_info[:]  # it turns Gemm's weights round, and leaves their shapes here
    has_convolution = any(node.op_type.startswith("Conv") for node in model.graph.node)
    is_static = export.quantiser == "static" or (export.quantiser == "auto" and has_convolution)
    settings = {
        "per_channel": True,
        "reduce_range": True,  # sums of 8-bit weights saturate on an x86 without VNNI
        "weight_type": quantization.QuantType.QInt8,
        "nodes_to_exclude": _kept(model.graph, export.keep_float),
        "use_external_data_format": sum(len(t.raw_data) for t in model.graph.initializer)
        > _MAX_INLINE_BYTES,
    }
    logging.disable(logging.WARNING)  # it advises, on the root logger, what has been done
    try:
        if is_static:
            feeds = iter(batches)
            quantization.quantize_static(
                model,
                target,
                SimpleNamespace(get_next=lambda: next(feeds, None)),
                activation_type=quantization.QuantType.QUInt8,
                op_types_to_quantize=None if has_convolution else ["Gemm", "MatMul"],
                extra_options={"MatMulConstBOnly": True},
                **settings,
            )
        else:
            quantization.quantize_dynamic(model, target, **settings)
    finally:
        logging.disable(logging.NOTSET)
    how = f"statically, from {len(export.calibration)} batches" if is_static else "dynamically"
    return f"ONNX Runtime quantised it {how}, with 7-bit weights and a scale for each channel"


def _kept(graph: onnx.GraphProto, layers: list[str]) -> list[str]:
    """A convolution with BatchNorm folded in has the scope of one and the weight of the other."""
    names = []
    for layer in layers:
        own = [
            node
            for node in graph.node
            if any(f"{name}.".startswith(f"{layer}.") for name in (scope_of(node), *node.input))
        ]
        if not any(node.op_type in _PRODUCTS for node in own):
            raise InputError(f"--keep-float: {layer!r} has no product that would be quantised.")
        names += [name for node in own for name in (node.name, f"{node.name}_MatMul")]
    return names
