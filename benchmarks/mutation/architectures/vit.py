"""A vision transformer with drop path, layer scale and a fixed position table."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SIZES = (12, 13, 20, 24)
WIDTH, HEADS, GRID = 16, 2, 3


class Patches(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(3, WIDTH, 4, stride=4)
        rates = 100.0 ** (-torch.arange(WIDTH // 2) / (WIDTH // 2))
        angles = torch.outer(rates, torch.arange(GRID * GRID))
        table = torch.cat([angles.sin(), angles.cos()])
        self.register_buffer("table", table.view(1, WIDTH, GRID, GRID))

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv(x)
        table = self.table
        if x.shape[2:] != table.shape[2:]:
            table = F.interpolate(table, size=x.shape[2:], mode="bicubic", align_corners=False)
        return (x + table).flatten(2).transpose(1, 2)


class DropPath(nn.Module):
    def __init__(self, p: float) -> None:
        super().__init__()
        self.p = p

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        keep = 1 - self.p
        return x * x.new_empty(x.shape[0], 1, 1).bernoulli_(keep) / keep


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.scale = (WIDTH // HEADS) ** -0.5
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.proj = nn.Linear(WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        parts = self.qkv(x).chunk(3, dim=-1)
        q, k, v = (part.unflatten(-1, (HEADS, -1)).transpose(1, 2) for part in parts)
        scores = q @ k.transpose(-2, -1) * self.scale
        mixed = scores.softmax(dim=-1) @ v
        return self.proj(mixed.transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self, drop: float) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(WIDTH, eps=1e-6)
        self.attention = Attention()
        self.drop1 = DropPath(drop)
        self.norm2 = nn.LayerNorm(WIDTH, eps=1e-6)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 24), nn.GELU(), nn.Linear(24, WIDTH))
        self.gamma = nn.Parameter(torch.full((WIDTH,), 0.5))
        self.drop2 = DropPath(drop)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.drop1(self.attention(self.norm1(x)))
        return x + self.drop2(self.gamma * self.mlp(self.norm2(x)))


class ViT(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.patches = Patches()
        self.token = nn.Parameter(torch.zeros(1, 1, WIDTH))
        self.dropout = nn.Dropout(0.1)
        self.blocks = nn.Sequential(Block(0.1), Block(0.2))
        self.norm = nn.LayerNorm(WIDTH, eps=1e-6)
        self.head = nn.Linear(WIDTH, 5)

    def forward(self, x: Tensor) -> Tensor:
        x = torch.cat([self.token.expand(x.shape[0], -1, -1), self.patches(x)], dim=1)
        x = self.norm(self.blocks(self.dropout(x)))
        return self.head(x[:, 0])


def build() -> nn.Module:
    return ViT()


def inputs(batch: int = 4, size: int = SIZES[0]) -> Tensor:
    return torch.randn(batch, 3, size, size)
