"""The PyTorch twins of flax_ports.py."""

import torch
from torch import nn


def cube():
    """On 4×4×4, no shape shows where the channels are."""
    return nn.Sequential(nn.Conv2d(4, 4, 1), nn.Tanh())


def sound():
    return nn.Sequential(nn.Conv1d(2, 4, 3, padding=2, dilation=2), nn.GroupNorm(2, 4))


def square():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 3))


class _Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.attention = nn.LayerNorm(8), nn.MultiheadAttention(8, 2, batch_first=True)

    def forward(self, x):
        x = self.norm(x)
        return self.attention(x, x, x)[0]


def encoder():
    return _Encoder()
