"""The layers of a PTv3 block. Their attributes are named as in Pointcept's checkpoints."""

import math
from collections.abc import Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..design import CloudDesign
from .levels import Patches, Voxels
from .neighbours import Neighbours


class SparseConv(nn.Module):
    """A submanifold convolution that multiplies only occupied pairs, and adds in a fixed order."""

    def __init__(self, inputs: int, outputs: int, size: int, bias: bool) -> None:
        super().__init__()
        bound = 1 / math.sqrt(size**3 * inputs)
        weight = torch.empty(outputs, size, size, size, inputs)
        self.weight = nn.Parameter(weight.uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(outputs).uniform_(-bound, bound)) if bias else None

    def forward(self, x: Tensor, neighbours: Neighbours) -> Tensor:
        taps = self.weight.flatten(1, 3).permute(1, 2, 0).unbind()  # each (in, out)
        sums = []
        for pairs in neighbours.pairs:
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
        pairs = int((inputs[1].table >= 0).sum())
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


class Rotation(nn.Module):
    """Rotary positions: each axis of `coord` turns a third of a head's channels."""

    inv_freq: Tensor

    def __init__(self, width: int, base: float) -> None:
        super().__init__()
        self.register_buffer("inv_freq", base ** -(torch.arange(width // 6) / (width // 6)))

    def forward(self, x: Tensor, coord: Tensor) -> None:
        """Turn `x`, of shape (N, heads, width), in place."""
        angles = coord[:, :, None, None] * self.inv_freq  # (N, axes, 1, frequencies)
        cos, sin = angles.cos(), angles.sin()
        cos, sin = torch.cat([cos, cos], 2).flatten(1), torch.cat([-sin, sin], 2).flatten(1)
        partners = torch.arange(x.shape[2], device=x.device).view(3, 2, -1).flip(1).flatten()
        turned = x.gather(2, partners.expand_as(x)) * sin[:, None]
        torch.addcmul(turned, x, cos[:, None], out=x)

    def declared_macs(self, _inputs: Any, _output: None) -> dict[str, int]:
        return {}  # the angles would count as an outer product


class Attention(nn.Module):
    def __init__(
        self, design: CloudDesign, channels: int, heads: int, patch_size: int, rotates: bool = False
    ) -> None:
        super().__init__()
        self.heads, self.scale = heads, design.qk_scale or None
        self.qkv = nn.Linear(channels, 3 * channels, bias=design.qkv_bias)
        self.proj = nn.Linear(channels, channels)
        self.rpe = RelativePositionBias(patch_size, heads) if design.enable_rpe else None
        self.rope = Rotation(channels // heads, design.rope_base) if rotates else None
        self.products: nn.Module = PatchProducts()

    def forward(self, x: Tensor, patches: Patches, voxels: Voxels) -> Tensor:
        qkv = self.qkv(x).view(len(x), 3, self.heads, -1)
        if self.rope is not None:
            self.rope(qkv[:, :2].flatten(1, 2), voxels.coord)
        biases = (self.rpe and self.rpe(voxels.grid[rows]) for rows in patches.groups)
        output: Tensor = self.proj(self.products(qkv, patches, self.scale, biases))
        return output


class PatchProducts(nn.Module):
    def forward(
        self, qkv: Tensor, patches: Patches, scale: float | None, biases: Iterable[Tensor | None]
    ) -> Tensor:
        """From (N, 3, heads, width) to (N, channels). There is a bias for each group of patches."""
        attended = []
        for rows, bias in zip(patches.groups, biases, strict=True):
            group = qkv.index_select(0, rows.flatten()).view(*rows.shape, *qkv.shape[1:])
            q, k, v = group.permute(2, 0, 3, 1, 4)  # each (patches, heads, length, width)
            y = F.scaled_dot_product_attention(q, k, v, bias, scale=scale)
            attended.append(y.transpose(1, 2).reshape(rows.numel(), -1))
        return torch.cat(attended).index_select(0, patches.places)


class Mlp(nn.Module):
    def __init__(self, channels: int, hidden: int) -> None:
        super().__init__()
        self.fc1, self.fc2 = nn.Linear(channels, hidden), nn.Linear(hidden, channels)

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.fc2(torch.ops.aten.gelu_(self.fc1(x)))
        return output


class LayerScale(nn.Module):
    def __init__(self, channels: int, initial: float) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.full((channels,), initial))

    def forward(self, x: Tensor) -> Tensor:
        return x.mul_(self.gamma)


class AttentionBlock(nn.Module):
    def __init__(
        self, design: CloudDesign, channels: int, heads: int, patch_size: int, rotates: bool = False
    ) -> None:
        super().__init__()
        self.pre_norm = design.pre_norm
        conv = SparseConv(channels, channels, 3, bias=True)
        self.cpe = nn.ModuleList([conv, nn.Linear(channels, channels), nn.LayerNorm(channels)])
        self.norm1 = nn.Sequential(nn.LayerNorm(channels))
        self.attn = Attention(design, channels, heads, patch_size, rotates)
        self.norm2 = nn.Sequential(nn.LayerNorm(channels))
        self.mlp = nn.Sequential(Mlp(channels, int(channels * design.mlp_ratio)))
        scales = [] if design.layer_scale is None else [design.layer_scale]
        self.ls1, self.ls2 = (
            nn.Sequential(*(LayerScale(channels, scale) for scale in scales)) for _ in range(2)
        )

    def forward(
        self, x: Tensor, conv_input: Tensor, near: Neighbours, patches: Patches, voxels: Voxels
    ) -> tuple[Tensor, Tensor]:
        """Return the output, and what v1.5.1 hands to the next block's convolution."""
        conv, linear, norm = self.cpe
        x = norm(linear(conv(conv_input, near))).add_(x)
        if self.pre_norm:
            x += self.ls1(self.attn(self.norm1(x), patches, voxels))
            branch = self.ls2(self.mlp(self.norm2(x)))
            return x.add_(branch), branch
        x = self.norm1(x + self.ls1(self.attn(x, patches, voxels)))
        x = self.norm2(x + self.ls2(self.mlp(x)))
        return x, x
