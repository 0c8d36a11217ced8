"""The candidate: net.py with fused attention and other names. It has two faults."""

import torch.nn.functional as F
from torch import Tensor, nn

WIDTH, HEADS = 32, 4


class FusedAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.proj = nn.Linear(WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        # Each is (batch, heads, tokens, width of a head).
        q, k, v = self.qkv(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        return self.proj(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))


class Port(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Conv2d(3, WIDTH, kernel_size=4, stride=4)
        self.ln = nn.LayerNorm(WIDTH, eps=1e-6)
        self.attn = FusedAttention()
        self.drop = nn.Dropout(0.2)
        self.classifier = nn.Linear(WIDTH, 10)

    def forward(self, images: Tensor) -> Tensor:
        x = self.embed(images).flatten(2).mT  # (batch, tokens, width)
        x = x + self.drop(self.attn(self.ln(x)))
        return self.classifier(x.mean(dim=1))


def build() -> nn.Module:
    return Port()
