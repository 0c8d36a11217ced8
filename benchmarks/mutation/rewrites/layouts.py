"""The known weight mappings of rewrites. Each also maps gradients, and any subset of the keys."""

from collections.abc import Callable, Collection

import torch
from torch import Tensor

from mutation.port import Tensors

Convert = Callable[[Tensors], Tensors]


def renamed(names: dict[str, str]) -> Convert:
    def rename(key: str) -> str:
        return ".".join(names.get(part, part) for part in key.split("."))

    return lambda tensors: {rename(key): tensor for key, tensor in tensors.items()}


def reshaped(layers: Collection[str], name: str, reshape: Callable[[Tensor], Tensor]) -> Convert:
    """The `weight` of each of `layers` is held in another shape, as `name`."""

    def convert(tensors: Tensors) -> Tensors:
        result = dict(tensors)
        for layer in layers:
            if f"{layer}.weight" in result:
                result[f"{layer}.{name}"] = reshape(result.pop(f"{layer}.weight"))
        return result

    return convert


def fused(parts: list[str], whole: str) -> Convert:
    def convert(tensors: Tensors) -> Tensors:
        result = dict(tensors)
        for key in tensors:
            if f".{parts[0]}." in key:
                pieces = [result.pop(key.replace(parts[0], part)) for part in parts]
                result[key.replace(parts[0], whole)] = torch.cat(pieces)
        return result

    return convert


def split(whole: str, parts: list[str]) -> Convert:
    def convert(tensors: Tensors) -> Tensors:
        result = dict(tensors)
        for key in tensors:
            if f".{whole}." in key:
                for part, piece in zip(parts, result.pop(key).chunk(len(parts)), strict=True):
                    result[key.replace(whole, part)] = piece
        return result

    return convert


def without(buffer: str) -> Convert:
    """The port holds this constant in its own way, or not at all."""
    return lambda tensors: {key: tensors[key] for key in tensors if not key.endswith(f".{buffer}")}
