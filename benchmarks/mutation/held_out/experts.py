"""A mixture of experts with top-2 routing, a balance loss and ALiBi attention."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SIZES = (8, 11, 17, 32)
VOCABULARY, WIDTH, EXPERTS = 23, 12, 3


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.proj = nn.Linear(WIDTH, WIDTH)
        self.register_buffer("slopes", torch.tensor([0.3, 0.1, 0.03]).view(3, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(-1, (3, 3, -1)).permute(2, 0, 3, 1, 4)
        steps = torch.arange(x.shape[1], device=x.device)
        scores = 0.5 * q @ k.mT - self.slopes * (steps[:, None] - steps).abs()
        mixed = F.softmax(scores, dim=-1) @ v
        return self.proj(mixed.transpose(1, 2).flatten(2))


class Router(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.temperature = 1.5
        self.gate = nn.Linear(WIDTH, EXPERTS, bias=False)

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        shares = F.softmax(self.gate(rows) / self.temperature, dim=-1)
        weights, chosen = shares.topk(2, dim=-1)
        weights = weights / weights.sum(dim=-1, keepdim=True)
        balance = EXPERTS * shares.mean(dim=0).pow(2).sum()
        return weights, chosen, balance


class Mixture(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.router = Router()
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(WIDTH, 10), nn.GELU(), nn.Linear(10, WIDTH))
            for _ in range(EXPERTS)
        )

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        rows = x.flatten(0, 1)
        weights, chosen, balance = self.router(rows)
        total = torch.zeros_like(rows)
        for index, expert in enumerate(self.experts):
            row, slot = torch.where(chosen == index)
            total = total.index_add(0, row, expert(rows[row]) * weights[row, slot, None])
        return total.view_as(x), balance


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(WIDTH)
        self.attention = Attention()
        self.norm2 = nn.LayerNorm(WIDTH)
        self.mixture = Mixture()
        self.dropout = nn.Dropout(0.1)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        x = x + self.attention(self.norm1(x))
        y, balance = self.mixture(self.norm2(x))
        return x + self.dropout(y), balance


class Experts(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.blocks = nn.ModuleList([Block(), Block()])
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, ids: Tensor) -> dict[str, Tensor]:
        x = self.tokens(ids)
        losses = []
        for block in self.blocks:
            x, balance = block(x)
            losses.append(balance)
        return {"logits": self.head(x), "balance": 0.01 * torch.stack(losses).mean()}


def build() -> nn.Module:
    return Experts()


def inputs(batch: int = 4, size: int = SIZES[0]) -> Tensor:
    return torch.randint(VOCABULARY, (batch, size))
