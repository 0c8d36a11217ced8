"""Flax's tensors, classes and settings, in the words and layouts of PyTorch."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ....core.arrays import Array
from ..eager.loaded import single
from .network import FLAGS

_KINDS = {
    "Dense": "Linear",
    "DenseGeneral": "Linear",
    "LinearGeneral": "Linear",
    "Embed": "Embedding",
    "MultiHeadAttention": "MultiheadAttention",
    "MultiHeadDotProductAttention": "MultiheadAttention",
    "SelfAttention": "MultiheadAttention",
}
_TENSORS = {"scale": "weight", "embedding": "weight", "mean": "running_mean", "var": "running_var"}
_SETTINGS = {
    "strides": "stride",
    "padding": "padding",
    "kernel_dilation": "dilation",
    "feature_group_count": "groups",
    "epsilon": "eps",
    "momentum": "momentum",
    "num_groups": "num_groups",
    "rate": "p",
    "dropout_rate": "dropout",
    "num_heads": "num_heads",
}
_PLAIN = (bool, int, float, str)


def flax_class(module: Any) -> str | None:
    """Return the name of the layer of Flax's that it is, or is derived from."""
    kinds = (k for k in type(module).__mro__ if k.__module__.startswith("flax."))
    name = next(kinds, object).__name__
    return None if name in ("Module", "object") else name


def is_builtin(module: Any) -> bool:
    return type(module).__module__.startswith("flax.")


def kind_of(module: Any) -> str:
    name = type(module).__name__
    return _KINDS.get(name, name) if is_builtin(module) else name


@dataclass(frozen=True)
class View:
    """How one of Flax's tensors is shown: with its axes `merged`, and then in another order."""

    name: str  # PyTorch's
    own_shape: tuple[int, ...]
    merged: tuple[int, ...]
    axes: tuple[int, ...]
    mirrored: tuple[int, ...] = ()
    is_oriented: bool = False  # a matrix that is known to be shown as (out, in)

    @property
    def shape(self) -> list[int]:
        return [self.merged[axis] for axis in self.axes]

    def shown(self, own: Array) -> Array:
        return np.flip(own.reshape(self.merged), self.mirrored).transpose(self.axes)

    def own(self, shown: Array) -> Array:
        merged = shown.reshape(self.shape).transpose(np.argsort(self.axes))
        return np.flip(merged, self.mirrored).reshape(self.own_shape)


def view_of(name: str, shape: tuple[int, ...], module: Any) -> View:
    layer, dot, word = name.rpartition(".")
    kind, rank = flax_class(module) or "", len(shape)
    weight, spatial = f"{layer}{dot}weight", tuple(range(rank - 2))
    is_general = kind.endswith("General") and not (
        getattr(module, "batch_dims", None) or getattr(module, "batch_axis", None)
    )
    if word == "kernel" and (is_general or (rank == 2 and "Einsum" not in kind)):
        taken = math.prod(shape[: np.size(module.axis) if is_general else 1])
        return View(weight, shape, (taken, math.prod(shape) // taken), (1, 0), is_oriented=True)
    if word == "kernel" and kind == "ConvTranspose" and not module.transpose_kernel:
        return View(weight, shape, shape, (rank - 2, rank - 1, *spatial), spatial)
    if word == "kernel" and (kind in ("Conv", "ConvTranspose") or (rank > 3 and not kind)):
        return View(weight, shape, shape, (rank - 1, rank - 2, *spatial))
    if word == "bias" and is_general:
        return View(name, shape, (math.prod(shape),), (0,))
    shown = f"{layer}{dot}{_TENSORS.get(word, word)}" if kind else name
    return View(shown, shape, shape, tuple(range(rank)), is_oriented=word == "embedding")


@dataclass(frozen=True)
class FlaxSetting:
    attribute: str
    value: Any
    to_flax: Callable[[Any], Any] = lambda value: tuple(value) if isinstance(value, list) else value


def settings_of(module: Any) -> dict[str, FlaxSetting]:
    """Of Flax's own layers, only those that PyTorch's have too."""
    kind = flax_class(module)
    held = {
        name: value
        for name, value in vars(module).items()
        if not (name.startswith("_") or name in ("name", *FLAGS))
        if name in _SETTINGS or not is_builtin(module)
    }
    names: Mapping[str, str] = _SETTINGS if kind else {"epsilon": "eps"}
    found = {}
    for name, value in held.items():
        setting = FlaxSetting(name, _collapsed(value))
        if kind == "BatchNorm" and name == "momentum":  # the share of the old value, not the new
            setting = FlaxSetting(name, 1 - value, lambda share: 1 - share)
        elif kind in ("Conv", "ConvTranspose") and name in ("strides", "kernel_dilation"):
            setting = FlaxSetting(name, _collapsed(value or 1))
        elif kind == "Conv" and name == "padding":
            setting = FlaxSetting(name, _padding(module))
        if name == "padding" and kind == "ConvTranspose":  # which PyTorch counts otherwise
            continue
        if (shown := names.get(name, name)) in ("eps", "momentum") and setting.value is not None:
            setting = FlaxSetting(name, single(setting.value), setting.to_flax)
        if setting.value is not None:
            found[shown] = setting
    return found


def _collapsed(value: Any) -> Any:
    items = list(value) if isinstance(value, (list, tuple)) else [value]
    if not (items and all(isinstance(item, _PLAIN) for item in items)):
        return None
    return items[0] if len(set(items)) == 1 else items


def _padding(conv: Any) -> Any:
    """`SAME` is a fixed number only at stride 1, or with a kernel of 1."""
    padding = conv.padding.upper() if isinstance(conv.padding, str) else conv.padding
    dilation, stride = conv.kernel_dilation or 1, conv.strides or 1
    reach = (np.atleast_1d(conv.kernel_size) - 1) * dilation
    if padding == "SAME" and not (reach % 2).any() and not (reach * (np.array(stride) - 1)).any():
        return _collapsed((reach // 2).tolist())
    if isinstance(padding, (str, int)):
        return 0 if padding == "VALID" else padding
    sides = [_collapsed(pair) for pair in padding]
    return str(padding) if any(isinstance(side, list) for side in sides) else _collapsed(sides)
