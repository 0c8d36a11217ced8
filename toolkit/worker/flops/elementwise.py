"""Finds the contractions that run as elementwise operators, such as `(a * b).sum(-1)`.

That is how `linalg.vecdot`, `cosine_similarity`, `outer`, `kron` and some paths of `einsum` and
`tensordot` reach the counter, and how many models are written.
"""

import importlib
import re
from dataclasses import dataclass
from typing import Any

from .operands import stored_values

_PRODUCTS = ("mul", "addcmul")
_COPIES = ("clone", "_to_copy", "_unsafe_view")
_SCALINGS = ("mul", "div", "neg")
_SUMS = ("sum", "nansum", "mean", "_sparse_sum", "_sparse_csr_sum", "index_add", "scatter_add")
_REDUCTIONS = (*_SUMS, "linalg_vector_norm", "norm", "logsumexp", "amax", "amin", "max", "min")
# A sum of squares is part of a normalisation, except in these functions.
_DOT_FUNCTIONS = ("linalg_vecdot", "tensordot")
_FREE_FUNCTIONS = re.compile(r"pool|norm")


@dataclass
class Terms:
    """A tensor's values as terms of a contraction."""

    operator: str  # which made them
    macs: int | None  # None for what is no product, such as the differences between all pairs
    is_reported: bool = False


class Contractions:
    """Is shown each operator that has no formula, and remembers which tensors hold terms."""

    def __init__(self) -> None:
        self._torch = importlib.import_module("torch")
        self._terms = importlib.import_module("torch.utils.weak").WeakIdKeyDictionary()

    def completed_by(self, operator: Any, args: Any, output: Any, function: str) -> Terms | None:
        """Return the contraction that this call completes. `function` is the one that runs it."""
        name = operator.overloadpacket.__name__.removesuffix("_")
        tensors = [arg for arg in args if isinstance(arg, self._torch.Tensor)]
        if name in _REDUCTIONS and self._torch.Tag.pointwise not in operator.tags and tensors:
            terms = self._terms.get(tensors[-1])
            if not terms or terms.is_reported or _FREE_FUNCTIONS.search(function):
                return None
            terms.is_reported = terms.macs is None or name in _SUMS
            return terms if terms.is_reported else None
        if not (tensors and isinstance(output, self._torch.Tensor)):
            return None
        if operator.is_view or name in _COPIES:
            self._terms[output] = self._terms.get(tensors[0])
        elif self._torch.Tag.pointwise in operator.tags and output.dtype != self._torch.bool:
            return self._pointwise(operator, name, tensors, output, function)
        return None

    def _pointwise(
        self, operator: Any, name: str, tensors: list[Any], output: Any, function: str
    ) -> Terms | None:
        operands = [t for t in (tensors[-2:] if name in _PRODUCTS else tensors) if _distinct(t) > 1]
        size, label = stored_values(output), str(operator.overloadpacket)
        meets_all_pairs = len(operands) > 1 and size > max(map(_distinct, operands))
        is_unary = len(set(map(id, operands))) == 1
        terms = None
        if (
            name in _PRODUCTS
            and len(operands) == 2
            and (not is_unary or function in _DOT_FUNCTIONS)
        ):
            macs = size * 2 ** sum(operand.is_complex() for operand in operands)
            terms = Terms(label, macs, is_reported=meets_all_pairs)  # an outer product, unsummed
        elif meets_all_pairs:
            terms = Terms(label, None)
        elif is_unary and (before := self._terms.get(operands[0])):
            stays_product = name in _SCALINGS and len(operands) == 1
            self._terms[output] = before if before.macs is None or stays_product else None
            return None
        self._terms[output] = terms
        return terms if terms and terms.is_reported else None


def _distinct(tensor: Any) -> int:
    """Count its values, less the repeats that `expand` makes."""
    count = int(tensor.numel())
    if count and str(tensor.layout) == "torch.strided" and not tensor.is_nested:
        for size, stride in zip(tensor.shape, tensor.stride(), strict=True):
            count //= 1 if stride else size
    return count
