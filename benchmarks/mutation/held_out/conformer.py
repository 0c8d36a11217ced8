"""A Conformer block on PyTorch's own attention, after a strided convolution."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SIZES = (12, 15, 22, 40)
FEATURES, WIDTH, CONTEXT = 6, 12, 24


class Frontend(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gain = 2.0
        self.conv = nn.Conv1d(FEATURES, WIDTH, 3, stride=2, padding=1)
        self.act = nn.ReLU()
        angles = torch.outer(torch.arange(CONTEXT), 0.4 ** torch.arange(WIDTH // 2))
        self.register_buffer("table", torch.stack([angles.sin(), angles.cos()], -1).flatten(1))

    def forward(self, frames: Tensor) -> Tensor:
        x = self.act(self.conv(frames.transpose(1, 2))).transpose(1, 2)
        return x * self.gain + self.table[: x.shape[1]]


class FeedForward(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.widen = nn.Linear(WIDTH, 20)
        self.act = nn.SiLU()
        self.dropout = nn.Dropout(0.1)
        self.narrow = nn.Linear(20, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        y = self.act(self.widen(self.norm(x)))
        return x + 0.5 * self.narrow(self.dropout(y))


class Convolution(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.widen = nn.Conv1d(WIDTH, 2 * WIDTH, 1)
        self.depthwise = nn.Conv1d(WIDTH, WIDTH, 3, padding=1, groups=WIDTH)
        self.norm = nn.BatchNorm1d(WIDTH)
        self.project = nn.Conv1d(WIDTH, WIDTH, 1)

    def forward(self, x: Tensor) -> Tensor:
        value, gate = self.widen(x.transpose(1, 2)).chunk(2, dim=1)
        y = F.silu(self.norm(self.depthwise(value * torch.sigmoid(gate))))
        return x + self.project(y).transpose(1, 2)


class Conformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.frontend = Frontend()
        self.before = FeedForward()
        self.norm = nn.LayerNorm(WIDTH)
        self.attention = nn.MultiheadAttention(WIDTH, 2, dropout=0.1, batch_first=True)
        self.convolution = Convolution()
        self.after = FeedForward()
        self.head = nn.Linear(WIDTH, 7)

    def forward(self, frames: Tensor) -> Tensor:
        x = self.before(self.frontend(frames))
        y = self.norm(x)
        x = x + self.attention(y, y, y, need_weights=False)[0]
        x = self.after(self.convolution(x))
        return F.log_softmax(self.head(x), dim=-1)


def build() -> nn.Module:
    return Conformer()


def inputs(batch: int = 4, size: int = SIZES[0]) -> Tensor:
    return torch.randn(batch, size, FEATURES)
