"""The cost of each PyTorch operator: `torch.utils.flop_counter`'s formulas, and those it lacks.

A formula here takes the operator's arguments and returns multiply-accumulates.
"""

import importlib
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

from .operands import is_irregular, is_sparse, stored_values, tensors_among

# Operators whose cost grows faster than their tensors. Without a formula they are reported.
_HEAVY = re.compile(
    r"mm(_|$)|mv(_|$)|matmul|conv(?!ert)|linear(_|$)|attention|transformer|rnn|cdist|pdist"
    r"|fft(?!_?r?fftfreq|freq)|euclidean|linalg_(?!vector_norm|cross|check|_powsum)|solve|cholesky"
    r"|geqrf|ormqr|einsum|(?<!fused_)(lstm|gru)|affine_grid"
)
# Functions that multiply in code of their own, and run no operator for it.
_OPAQUE = re.compile(r"fbgemm_linear_(int8|fp16)|quantized_.*_cell|_wrapped_quantized_linear")
# The products whose last two tensors are the factors, of which one may be sparse.
_MATRIX_PRODUCTS = ("mm", "addmm", "bmm", "baddbmm", "mv", "addmv", "_sparse_addmm", "hspmm")
_KINDS = (
    ("conv", "convolution"),
    ("attention", "attention"),
    ("rnn", "recurrent"),
    ("addmm", "linear"),
)


def _rows(tensor: Any) -> int:
    return math.prod(tensor.shape[:-1])


def _product(*args: Any, **_: Any) -> int:
    left, right = tensors_among(*args)[-2:]
    return int(left.numel() * right.shape[-1])


def _attention(query: Any, key: Any, value: Any, *_: Any, **__: Any) -> int:
    """Scores and their weighted sum. A mask, causal or not, takes nothing off."""
    return _rows(query) * int(key.shape[-2]) * int(query.shape[-1] + value.shape[-1])


def _recurrent(sequence: Any, weights: Sequence[Any], *_: Any, **__: Any) -> int:
    """Each step of each sample meets every matrix once, packed or padded."""
    return _rows(sequence) * sum(int(weight.numel()) for weight in weights if weight.dim() == 2)


def _multi_head(query: Any, key: Any, _value: Any, width: int, *_: Any, **__: Any) -> int:
    projections = 2 * (_rows(query) + _rows(key)) * width * width
    return projections + 2 * _rows(query) * int(key.shape[-2]) * width


def _encoder_layer(source: Any, width: int, *others: Any, **_: Any) -> int:
    feed_forward = 2 * _rows(source) * int(others[12].numel())  # ffn_weight_1
    return _multi_head(source, source, source, width) + feed_forward


_ADDED: dict[str, Callable[..., int]] = {
    "_scaled_dot_product_flash_attention_for_cpu": _attention,
    "_scaled_dot_product_fused_attention_overrideable": _attention,
    "_native_multi_head_attention": _multi_head,
    "_transformer_encoder_layer_fwd": _encoder_layer,
    "mkldnn_rnn_layer": lambda x, w_ih, w_hh, *_, **__: _recurrent(x, (w_ih, w_hh)),
    "_cudnn_rnn": _recurrent,
    "miopen_rnn": _recurrent,
    "mv": lambda matrix, *_, **__: int(matrix.numel()),
    "addmv": lambda _bias, matrix, *_, **__: int(matrix.numel()),
    "dot": lambda vector, *_, **__: int(vector.numel()),
    "vdot": lambda vector, *_, **__: int(vector.numel()),
    **dict.fromkeys(("addr", "addr_"), lambda _bias, a, b, *_, **__: int(a.numel() * b.numel())),
    **dict.fromkeys(("addbmm", "_int_mm", "_sparse_addmm", "hspmm"), _product),
}


def _registry() -> dict[Any, Callable[..., int]]:
    return importlib.import_module("torch.utils.flop_counter").flop_registry  # type: ignore[no-any-return]


def _own_name(operator: Any) -> str:
    return str(operator.overloadpacket.__name__)


def has_formula(operator: Any) -> bool:
    added = operator.namespace == "aten" and _own_name(operator) in _ADDED
    return added or operator.overloadpacket in _registry()


def macs_of(operator: Any, args: Any, kwargs: dict[str, Any], output: Any) -> int | None:
    """Return real MACs, or None if the formula does not hold for such operands."""
    tensors = tensors_among(*args)
    is_product = _own_name(operator) in _MATRIX_PRODUCTS
    sparse = list(filter(is_sparse, tensors[-2:] if is_product else tensors))
    if any(map(is_irregular, tensors)) or len(sparse) > (1 if is_product else 0):
        return None
    if formula := _registry().get(operator.overloadpacket):
        macs = int(formula(*args, **kwargs, out_val=output)) // 2
    else:
        macs = _ADDED[_own_name(operator)](*args, **kwargs)
    for factor in sparse:
        macs = macs * stored_values(factor) // max(int(factor.numel()), 1)
    return 4 * macs if any(tensor.is_complex() for tensor in tensors) else macs


def kind_of(operator: Any) -> str:
    name = _own_name(operator).replace("transformer", "attention").replace("_sparse_addmm", "mm")
    return next((kind for part, kind in _KINDS if part in name), "matmul")


def is_opaque(function: str) -> bool:
    return bool(_OPAQUE.match(function))


def is_heavy(operator: Any, args: Any) -> bool:
    """Any extension's operator may be: torchvision's, a quantised one, a user's own."""
    if operator.namespace != "aten":
        return operator.namespace not in ("prim", "prims", "profiler")
    name = _own_name(operator)
    if name.startswith("_embedding_bag"):  # with `per_sample_weights` it is a sparse product
        return len(tensors_among(*args)) > 3
    return bool(_HEAVY.search(name)) and not name.startswith(("upsample", "_upsample"))
