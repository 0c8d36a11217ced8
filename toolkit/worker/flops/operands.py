"""How an operator's tensors are stored, which bears on its cost as their shapes do."""

import importlib
from typing import Any


def tensors_among(*values: Any) -> list[Any]:
    torch = importlib.import_module("torch")
    items = (item for v in values for item in (v if isinstance(v, (list, tuple)) else [v]))
    return [item for item in items if isinstance(item, torch.Tensor)]


def is_sparse(tensor: Any) -> bool:
    return str(tensor.layout).startswith("torch.sparse")


def is_irregular(tensor: Any) -> bool:
    """Neither its shape nor its layout tells how much it holds: it is nested, or 2:4 sparse."""
    return bool(tensor.is_nested) or "SemiStructured" in type(tensor).__name__


def stored_values(tensor: Any) -> int:
    """A sparse tensor's explicit zeros and repeated indices are multiplied too, and so count."""
    if is_sparse(tensor):
        tensor = tensor._values() if tensor.is_sparse else tensor.values()
    return int(tensor.numel())
