"""BiLinearLSR (Qin et al., "BiPointNet", ICLR 2021): as published, and packed for inference."""

import copy
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Product(Protocol):
    """A way to compute scale · sign(x) · signsᵀ exactly."""

    name: str

    def pack(self, signs: Tensor) -> Tensor: ...

    def multiply(self, x: Tensor, packed: Tensor, outputs: int, scale: float) -> Tensor: ...


class Int8Product:
    """For CUDA, where PyTorch has no product of bits. Sums in int32 are exact."""

    name = "int8 product of cached signs"

    def pack(self, signs: Tensor) -> Tensor:
        return _padded(signs, 8)

    def multiply(self, x: Tensor, packed: Tensor, outputs: int, scale: float) -> Tensor:
        sums = torch._int_mm(_padded(x.sign(), 32), packed.t())
        return sums[: len(x), :outputs].float().mul_(scale)


def _padded(signs: Tensor, rows: int) -> Tensor:
    """On CUDA `_int_mm` wants over 16 rows, and multiples of 8 in the other two sizes."""
    return F.pad(signs.to(torch.int8), (0, -signs.shape[1] % 8, 0, -len(signs) % rows))


class BiLinearLSR(nn.Module):
    """The published layer, which takes all signs anew on each call and multiplies floats.

    A scale of 0 means "not set", and the first input sets it. The published one has no `bias`.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None = None, scale: float = 0.0) -> None:
        super().__init__()
        self.weight, self.bias, self.scale = weight, bias, scale

    def centred(self) -> Tensor:
        return self.weight - self.weight.mean()

    def forward(self, x: Tensor) -> Tensor:
        centred = self.centred()
        y = F.linear(x.sign(), centred.sign())
        if self.scale == 0:
            scale = F.linear(x, centred).std() / y.std()
            self.scale = float(scale if not scale.isnan() else centred.std() / centred.sign().std())
        y *= self.scale
        return y if self.bias is None else y.add_(self.bias)


class PackedLinear(nn.Module):
    """The same function as a `BiLinearLSR` whose scale is set, to the last bit."""

    def __init__(self, layer: BiLinearLSR, product: Product) -> None:
        super().__init__()
        self.out_features, self.in_features = layer.weight.shape
        self.scale, self.bias, self.product = layer.scale, layer.bias, product
        self.packed = product.pack(layer.centred().sign())

    def forward(self, x: Tensor) -> Tensor:
        y = self.product.multiply(x, self.packed, self.out_features, self.scale)
        return y if self.bias is None else y.add_(self.bias)

    def declared_macs(self, _inputs: Any, output: Tensor) -> dict[str, int]:
        return {"binary": output.numel() * self.in_features}


def backbone_linears(model: nn.Module) -> list[str]:
    named = model.named_modules()
    return [n for n, layer in named if isinstance(layer, nn.Linear) and n.startswith("backbone.")]


def simulated_twin(model: nn.Module, scales: Mapping[str, float], adds_bias: bool) -> nn.Module:
    """Return a model with these Linears binary. It shares all weights with the float one."""
    return _replaced(
        model,
        scales,
        lambda name, old: BiLinearLSR(old.weight, old.bias if adds_bias else None, scales[name]),
    )


def packed_twin(simulated: nn.Module, product: Product) -> nn.Module:
    """The simulated model must have run once, or have come with all its scales."""
    names = [name for name, layer in simulated.named_modules() if isinstance(layer, BiLinearLSR)]
    return _replaced(simulated, names, lambda _, old: PackedLinear(old, product))


def packed_bytes(model: nn.Module) -> int:
    """Return the size of the parameters, with a bit for each binary weight and a float32 scale."""
    layers = [layer for layer in model.modules() if isinstance(layer, PackedLinear)]
    bits = sum(layer.in_features * layer.out_features + 32 for layer in layers)
    return sum(parameter.nbytes for parameter in model.parameters()) + -(-bits // 8)


def _replaced(
    model: nn.Module, names: Iterable[str], make: Callable[[str, Any], nn.Module]
) -> nn.Module:
    twin = copy.deepcopy(model, {id(t): t for t in (*model.parameters(), *model.buffers())})
    for name in names:
        twin.set_submodule(name, make(name, twin.get_submodule(name)))
    return twin
