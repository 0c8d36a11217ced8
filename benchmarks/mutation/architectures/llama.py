"""A Llama with rotary tables, grouped heads, a sliding window and RMSNorm in float32."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SIZES = (8, 11, 17, 32)
VOCABULARY, WIDTH, HEAD_WIDTH, CONTEXT = 23, 16, 4, 32


class RmsNorm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.eps = 1e-5
        self.weight = nn.Parameter(torch.ones(WIDTH))

    def forward(self, x: Tensor) -> Tensor:
        single = x.float()
        power = single.pow(2).mean(dim=-1, keepdim=True)
        return self.weight * (single * torch.rsqrt(power + self.eps)).to(x.dtype)


class Rotary(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        rates = 1 / 1000.0 ** (torch.arange(0, HEAD_WIDTH, 2) / HEAD_WIDTH)
        angles = torch.outer(torch.arange(CONTEXT), rates).repeat(1, 2)
        self.register_buffer("cosines", angles.cos(), persistent=False)
        self.register_buffer("sines", angles.sin(), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        length = x.shape[2]
        first, second = x.chunk(2, dim=-1)
        turned = torch.cat([-second, first], dim=-1)
        return x * self.cosines[:length] + turned * self.sines[:length]


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.window = 10
        self.q_proj = nn.Linear(WIDTH, WIDTH, bias=False)
        self.k_proj = nn.Linear(WIDTH, WIDTH // 2, bias=False)
        self.v_proj = nn.Linear(WIDTH, WIDTH // 2, bias=False)
        self.rotary = Rotary()
        self.o_proj = nn.Linear(WIDTH, WIDTH, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        parts = self.q_proj(x), self.k_proj(x), self.v_proj(x)
        q, k, v = (part.unflatten(-1, (-1, HEAD_WIDTH)).transpose(1, 2) for part in parts)
        q, k = self.rotary(q), self.rotary(k)
        steps = torch.arange(x.shape[1], device=x.device)
        distance = steps[:, None] - steps
        visible = (distance >= 0) & (distance < self.window)
        k, v = k.repeat_interleave(2, dim=1), v.repeat_interleave(2, dim=1)
        mixed = F.scaled_dot_product_attention(q, k, v, attn_mask=visible)
        return self.o_proj(mixed.transpose(1, 2).flatten(2))


class Mlp(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gate_proj = nn.Linear(WIDTH, 24, bias=False)
        self.up_proj = nn.Linear(WIDTH, 24, bias=False)
        self.act = nn.SiLU()
        self.down_proj = nn.Linear(24, WIDTH, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        gate, up = self.gate_proj(x), self.up_proj(x)
        return self.down_proj(self.act(gate) * up)


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1 = RmsNorm()
        self.attention = Attention()
        self.norm2 = RmsNorm()
        self.mlp = Mlp()

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class Llama(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.blocks = nn.ModuleList([Block(), Block()])
        self.norm = RmsNorm()
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)

    def forward(self, ids: Tensor) -> Tensor:
        x = self.tokens(ids)
        for block in self.blocks:
            x = block(x)
        logits = self.head(self.norm(x))
        return 30.0 * torch.tanh(logits / 30.0)


def build() -> nn.Module:
    return Llama()


def inputs(batch: int = 4, size: int = SIZES[0]) -> Tensor:
    return torch.randint(VOCABULARY, (batch, size))
