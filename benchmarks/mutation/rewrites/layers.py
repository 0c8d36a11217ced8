"""Other implementations of PyTorch's layers, each built from the layer that it replaces."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class TransposedLinear(nn.Module):
    """Holds its matrix as (in, out) under the name `kernel`, as Flax and Keras do."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.kernel = nn.Parameter(layer.weight.detach().T.contiguous())
        self.bias = layer.bias

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.kernel if self.bias is None else x @ self.kernel + self.bias


class PointwiseLinear(nn.Linear):
    """A 1×1 convolution as a linear map over the channels."""

    def __init__(self, layer: nn.Conv1d | nn.Conv2d) -> None:
        super().__init__(layer.in_channels, layer.out_channels, layer.bias is not None)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.movedim(1, -1)).movedim(-1, 1).contiguous()


class WrittenLayerNorm(nn.Module):
    def __init__(self, layer: nn.LayerNorm) -> None:
        super().__init__()
        self.weight, self.bias, self.epsilon = layer.weight, layer.bias, layer.eps

    def forward(self, x: Tensor) -> Tensor:
        centred = x - x.mean(-1, keepdim=True)
        variance = centred.square().mean(-1, keepdim=True)
        return centred / (variance + self.epsilon).sqrt() * self.weight + self.bias


class WrittenDropout(nn.Module):
    def __init__(self, layer: nn.Dropout) -> None:
        super().__init__()
        self.rate = layer.p

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        return x * (torch.rand(x.shape, device=x.device) >= self.rate) / (1 - self.rate)


class PaddedConv(nn.Conv2d):
    """Pads first, then convolves without padding."""

    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__(
            layer.in_channels,
            layer.out_channels,
            layer.kernel_size,
            layer.stride,
            groups=layer.groups,
            bias=layer.bias is not None,
        )
        self.margins = (layer.padding[0],) * 4
        self.fill = "constant" if layer.padding_mode == "zeros" else layer.padding_mode

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(F.pad(x, self.margins, mode=self.fill))
