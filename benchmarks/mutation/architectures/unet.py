"""A U-Net conditioned on a noise level, as in diffusion models."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SIZES = (12, 13, 18, 24)


class LevelEmbedding(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("frequencies", 100.0 ** (-torch.arange(4) / 4))
        self.mix = nn.Linear(8, 8)

    def forward(self, level: Tensor) -> Tensor:
        angles = level[:, None] * self.frequencies
        waves = torch.cat([angles.sin(), angles.cos()], dim=1)
        return F.silu(self.mix(waves))


class Stage(nn.Module):
    def __init__(self, inward: int, outward: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inward, outward, 3, padding=1)
        self.norm = nn.GroupNorm(2, outward)
        self.film = nn.Linear(8, 2 * outward)
        self.act = nn.LeakyReLU(0.1)
        self.conv2 = nn.Conv2d(outward, outward, 3, padding=1, padding_mode="reflect")

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        scale, shift = self.film(condition)[:, :, None, None].chunk(2, dim=1)
        x = self.norm(self.conv1(x)) * (1 + scale) + shift
        return x + self.conv2(self.act(x))


class Up(nn.Module):
    def __init__(self, inward: int, outward: int) -> None:
        super().__init__()
        self.upsample = nn.Upsample(scale_factor=2, mode="bilinear", align_corners=False)
        self.stage = Stage(inward + outward, outward)

    def forward(self, x: Tensor, skip: Tensor, condition: Tensor) -> Tensor:
        x = self.upsample(x)
        if x.shape[2:] != skip.shape[2:]:
            x = F.interpolate(x, size=skip.shape[2:], mode="bilinear", align_corners=True)
        return self.stage(torch.cat([x, skip], dim=1), condition)


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = LevelEmbedding()
        self.down1 = Stage(2, 4)
        self.pool1 = nn.MaxPool2d(2)
        self.down2 = Stage(4, 6)
        self.pool2 = nn.AvgPool2d(2)
        self.middle = Stage(6, 6)
        self.dropout = nn.Dropout(0.1)
        self.up2 = Up(6, 6)
        self.up1 = Up(6, 4)
        self.head = nn.Conv2d(4, 2, 1)

    def forward(self, image: Tensor, level: Tensor) -> Tensor:
        condition = self.embed(level)
        fine = self.down1(image, condition)
        coarse = self.down2(self.pool1(fine), condition)
        x = self.dropout(self.middle(self.pool2(coarse), condition))
        x = self.up1(self.up2(x, coarse, condition), fine, condition)
        return image - 0.5 * self.head(x)


def build() -> nn.Module:
    return UNet()


def inputs(batch: int = 4, size: int = SIZES[0]) -> tuple[Tensor, Tensor]:
    return torch.randn(batch, 2, size, size), 5 * torch.rand(batch)
