"""A MobileNet with squeeze-and-excitation and a blur before it downsamples."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SIZES = (16, 17, 22, 32)


class BlurPool(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        taps = torch.tensor([1.0, 2.0, 1.0])
        kernel = torch.outer(taps, taps) / 16
        self.register_buffer("kernel", kernel.repeat(width, 1, 1, 1), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        x = F.pad(x, (1, 1, 1, 1), mode="reflect")
        return F.conv2d(x, self.kernel, stride=2, groups=x.shape[1])


class SqueezeExcite(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.reduce = nn.Conv2d(width, 4, 1)
        self.act = nn.SiLU()
        self.expand = nn.Conv2d(4, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        pooled = x.mean(dim=(2, 3), keepdim=True)
        gate = F.hardsigmoid(self.expand(self.act(self.reduce(pooled))))
        return x * gate


class InvertedResidual(nn.Module):
    def __init__(self, inward: int, outward: int) -> None:
        super().__init__()
        hidden = 2 * inward
        self.residual = inward == outward
        self.widen = nn.Sequential(
            nn.Conv2d(inward, hidden, 1, bias=False), nn.BatchNorm2d(hidden), nn.ReLU6()
        )
        self.depthwise = nn.Sequential(
            nn.Conv2d(hidden, hidden, 3, padding=1, groups=hidden, bias=False),
            nn.BatchNorm2d(hidden, eps=1e-3, momentum=0.01),
            nn.Hardswish(),
        )
        self.excite = SqueezeExcite(hidden)
        self.project = nn.Conv2d(hidden, outward, 1, bias=False)
        self.norm = nn.BatchNorm2d(outward)

    def forward(self, x: Tensor) -> Tensor:
        y = self.excite(self.depthwise(self.widen(x)))
        y = self.norm(self.project(y))
        return x + y if self.residual else y


class MobileNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3, 2, 1), nn.Hardswish())
        self.blocks = nn.Sequential(InvertedResidual(4, 4), BlurPool(4), InvertedResidual(4, 6))
        self.pool = nn.AvgPool2d(3, 2, 1)
        self.head = nn.Sequential(nn.Linear(6, 12), nn.ReLU(), nn.Dropout(0.2), nn.Linear(12, 5))

    def forward(self, x: Tensor) -> Tensor:
        x = self.pool(self.blocks(self.stem(x)))
        return self.head(x.flatten(2).mean(dim=-1))


def build() -> nn.Module:
    return MobileNet()


def inputs(batch: int = 4, size: int = SIZES[0]) -> Tensor:
    return torch.randn(batch, 3, size, size)
