"""A model that counts objects: it predicts a density, and sums it over cells of 4 by 4 pixels."""

import torch.nn.functional as F
from torch import Tensor, nn


class SumPool(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return F.avg_pool2d(x, 4, divisor_override=1)


class Counter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(3, 16, 3, padding=1),
            nn.BatchNorm2d(16),
            nn.ReLU(),
            nn.Conv2d(16, 16, 3, padding=1),
            nn.ReLU(),
        )
        self.density = nn.Sequential(nn.Conv2d(16, 1, 1), nn.Sigmoid())
        self.pool = SumPool()

    def forward(self, images: Tensor) -> Tensor:
        return self.pool(self.density(self.features(images)))


def build() -> nn.Module:
    return Counter()
