"""The layers of a PTv3 block. Their attributes are named as in Pointcept's checkpoints."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..design import CloudDesign
from .levels import Patches
from .neighbours import Pairs


class SparseConv(nn.Module):
    """A submanifold convolution that multiplies only occupied pairs, and adds in a fixed order."""

    def __init__(self, inputs: int, outputs: int, size: int, bias: bool) -> None:
        super().__init__()
        bound = 1 / math.sqrt(size**3 * inputs)
        weight = torch.empty(outputs, size, size, size, inputs)
        self.weight = nn.Parameter(weight.uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(outputs).uniform_(-bound, bound)) if bias else None

    def forward(self, x: Tensor, parts: Sequence[Pairs]) -> Tensor:
        taps = self.weight.flatten(1, 3).permute(1, 2, 0).unbind()  # each (in, out)
        sums = []
        for pairs in parts:
            read = x.index_select(0, pairs.neighbours)
            products = x.new_empty(len(read), len(self.weight))
            pieces = read.split_with_sizes(pairs.per_tap), products.split_with_sizes(pairs.per_tap)
            for tap, count, source, target in zip(taps, pairs.per_tap, *pieces, strict=True):
                if count:
                    torch.mm(source, tap, out=target)
            sums.append(F.embedding_bag(pairs.by_voxel, products, pairs.starts, mode="sum"))
        y = torch.cat(sums)
        return y if self.bias is None else y.add_(self.bias)

    def declared_macs(self, inputs: Any, _output: Tensor) -> dict[str, int]:
        pairs = sum(len(part.neighbours) for part in inputs[1])
        return {"sparse_conv": pairs * self.weight.shape[0] * self.weight.shape[-1]}


class RelativePositionBias(nn.Module):
    def __init__(self, patch_size: int, heads: int) -> None:
        super().__init__()
        self.reach = int((4 * patch_size) ** (1 / 3) * 2)
        table = torch.empty(3 * (2 * self.reach + 1), heads)
        self.rpe_table = nn.Parameter(nn.init.trunc_normal_(table, std=0.02))

    def forward(self, grid: Tensor) -> Tensor:
        """From (patches, length, 3) to (patches, heads, queries, keys)."""
        biases = (
            F.embedding(
                (axis[:, :, None] - axis[:, None]).clamp_(-self.reach, self.reach) + self.reach,
                table,
            )
            for axis, table in zip(grid.unbind(2), self.rpe_table.chunk(3), strict=True)
        )
        return (next(biases) + next(biases) + next(biases)).permute(0, 3, 1, 2)


class Attention(nn.Module):
    def __init__(self, design: CloudDesign, channels: int, heads: int, patch_size: int) -> None:
        super().__init__()
        self.heads, self.scale = heads, design.qk_scale or None
        self.qkv = nn.Linear(channels, 3 * channels, bias=design.qkv_bias)
        self.proj = nn.Linear(channels, channels)
        self.rpe = RelativePositionBias(patch_size, heads) if design.enable_rpe else None

    def forward(self, x: Tensor, patches: Patches, grid: Tensor) -> Tensor:
        qkv, attended = self.qkv(x), []
        for rows in patches.groups:
            group = qkv.index_select(0, rows.flatten()).view(*rows.shape, 3, self.heads, -1)
            q, k, v = group.permute(2, 0, 3, 1, 4)  # each (patches, heads, length, channels)
            bias = None if self.rpe is None else self.rpe(grid[rows])
            y = F.scaled_dot_product_attention(q, k, v, bias, scale=self.scale)
            attended.append(y.transpose(1, 2).reshape(rows.numel(), -1))
        output: Tensor = self.proj(torch.cat(attended).index_select(0, patches.places))
        return output


class Mlp(nn.Module):
    def __init__(self, channels: int, hidden: int) -> None:
        super().__init__()
        self.fc1, self.fc2 = nn.Linear(channels, hidden), nn.Linear(hidden, channels)

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.fc2(torch.ops.aten.gelu_(self.fc1(x)))
        return output


class AttentionBlock(nn.Module):
    def __init__(self, design: CloudDesign, channels: int, heads: int, patch_size: int) -> None:
        super().__init__()
        self.pre_norm = design.pre_norm
        conv = SparseConv(channels, channels, 3, bias=True)
        self.cpe = nn.ModuleList([conv, nn.Linear(channels, channels), nn.LayerNorm(channels)])
        self.norm1 = nn.Sequential(nn.LayerNorm(channels))
        self.attn = Attention(design, channels, heads, patch_size)
        self.norm2 = nn.Sequential(nn.LayerNorm(channels))
        self.mlp = nn.Sequential(Mlp(channels, int(channels * design.mlp_ratio)))

    def forward(
        self, x: Tensor, conv_input: Tensor, pairs: Sequence[Pairs], patches: Patches, grid: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the output, and what v1.5.1 hands to the next block's convolution."""
        conv, linear, norm = self.cpe
        x = norm(linear(conv(conv_input, pairs))).add_(x)
        if self.pre_norm:
            x += self.attn(self.norm1(x), patches, grid)
            branch = self.mlp(self.norm2(x))
            return x.add_(branch), branch
        x = self.norm1(x + self.attn(x, patches, grid))
        x = self.norm2(x + self.mlp(x))
        return x, x
