"""Point Transformer V3 (Wu et al., CVPR 2024) and its successors, with a head, for inference.

The orders are never shuffled, so the same input always gives the same logits.
"""

import copy
from dataclasses import dataclass
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..design import M1, CloudDesign, Revision, curve_depth
from .layers import AttentionBlock, Rotation, SparseConv
from .levels import Patches, Voxels, coarsen, cut_patches, regrid, serialise
from .neighbours import Neighbours, inner_taps, neighbour_table

# Rows that are worked on at once. A CPU wants them to fit its cache, and a GPU few launches.
_ROWS_AT_ONCE = {"cpu": 8192, "cuda": 131_072}
_MAX_BIASES = 1 << 22  # (query, key) pairs of a relative position bias at once


def _norm(design: CloudDesign, channels: int) -> nn.Module:
    return nn.BatchNorm1d(channels, eps=1e-3) if design.type == M1 else nn.LayerNorm(channels)


@dataclass(frozen=True)
class Level:
    """What the encoder and the decoder stage of one resolution share, within one forward pass."""

    voxels: Voxels
    neighbours: Neighbours
    patches: list[Patches]  # for each order that a block uses


class NeighbourSearch(nn.Module):
    """Sorting and searching. It has no weights, and is a module so that it is timed apart."""

    def __init__(self, design: CloudDesign, stage: int) -> None:
        super().__init__()
        self.design, self.stage = design, stage
        self.neighbour_table = neighbour_table

    def level(self, voxels: Voxels, table: Tensor) -> Level:
        design, stage = self.design, self.stage
        size, rows = design.enc_patch_size[stage], _ROWS_AT_ONCE[table.device.type]
        blocks = max([design.enc_depths[stage], *design.dec_depths[stage : stage + 1]])
        attended = min(rows, _MAX_BIASES // size) if design.enable_rpe else rows
        patches = [
            cut_patches(voxels, order, size, design.enable_flash, attended)
            for order in design.order[:blocks]
        ]
        return Level(voxels, Neighbours(table, rows), patches)


class FirstSearch(NeighbourSearch):
    def forward(
        self, grid: Tensor, offset: Tensor, coord: Tensor | None, revision: Revision
    ) -> tuple[Level, Neighbours | None, Tensor]:
        """Return the finest level, the neighbours for m1's stem, and the input's row for each."""
        voxels, rows = serialise(grid, offset, curve_depth(int(grid.max()), revision), coord)
        if self.design.type != M1:
            return (
                self.level(voxels, self.neighbour_table(voxels.grid, voxels.cloud, 3)),
                None,
                rows,
            )
        table = self.neighbour_table(voxels.grid, voxels.cloud, 5)
        wide = Neighbours(table, _ROWS_AT_ONCE[grid.device.type])
        return self.level(voxels, inner_taps(table)), wide, rows


class CoarserSearch(NeighbourSearch):
    def forward(self, fine: Level) -> tuple[Level, Tensor]:
        merge = coarsen if self.design.type == M1 else regrid
        voxels, cluster = merge(fine.voxels, self.design.stride[self.stage - 1])
        return self.level(voxels, self.neighbour_table(voxels.grid, voxels.cloud, 3)), cluster


class Stem(nn.Module):
    def __init__(self, design: CloudDesign) -> None:
        super().__init__()
        inputs, outputs = design.in_channels, design.enc_channels[0]
        if design.type == M1:
            self.conv = SparseConv(inputs, outputs, 5, bias=False)
        else:
            self.linear = nn.Linear(inputs, outputs)
        self.norm = _norm(design, outputs)

    def forward(self, x: Tensor, wide: Neighbours | None) -> Tensor:
        return F.gelu(self.norm(self.linear(x) if wide is None else self.conv(x, wide)))


class Pooling(nn.Module):
    def __init__(self, design: CloudDesign, inputs: int, outputs: int) -> None:
        super().__init__()
        self.proj, self.norm = nn.Linear(inputs, outputs), nn.Sequential(_norm(design, outputs))

    def forward(self, x: Tensor, cluster: Tensor, count: int) -> Tensor:
        fine = self.proj(x)
        largest = fine.new_empty(count, fine.shape[1]).scatter_reduce_(
            0, cluster[:, None].expand_as(fine), fine, "amax", include_self=False
        )
        return F.gelu(self.norm(largest))


class Unpooling(nn.Module):
    def __init__(self, design: CloudDesign, coarse: int, skip: int, outputs: int) -> None:
        super().__init__()
        self.convolves_skip = design.type == M1
        self.proj, self.proj_skip = (
            nn.Sequential(nn.Linear(inputs, outputs), _norm(design, outputs), nn.GELU())
            for inputs in (coarse, skip)
        )

    def forward(self, coarse: Tensor, skip: Tensor, cluster: Tensor) -> tuple[Tensor, Tensor]:
        """Return the sum, and what the next convolution sees: in m1, only the skip branch."""
        skip = self.proj_skip(skip)
        x = self.proj(coarse).index_select(0, cluster).add_(skip)
        return x, skip if self.convolves_skip else x


def _stage(
    design: CloudDesign, half: str, stage: int, first: dict[str, nn.Module]
) -> nn.ModuleDict:
    depth, *sizes = (
        getattr(design, f"{half}_{name}")[stage]
        for name in ("depths", "channels", "num_head", "patch_size")
    )
    sizes.append(design.rotates(half))
    blocks = (AttentionBlock(design, *sizes) for _ in range(depth))
    return nn.ModuleDict(first | {f"block{i}": block for i, block in enumerate(blocks)})


class Backbone(nn.Module):
    def __init__(self, design: CloudDesign, revision: Revision) -> None:
        super().__init__()
        self.revision, wide = revision, design.enc_channels
        self.embedding = nn.ModuleDict({"search": FirstSearch(design, 0), "stem": Stem(design)})
        if design.mask_token:  # only pretraining uses it
            self.embedding.mask_token = nn.Parameter(torch.zeros(1, wide[0]))
        self.enc = nn.ModuleDict({"enc0": _stage(design, "enc", 0, {})})
        for s in range(1, len(wide)):
            down = Pooling(design, wide[s - 1], wide[s])
            first = {"search": CoarserSearch(design, s), "down": down}
            self.enc[f"enc{s}"] = _stage(design, "enc", s, first)
        self.dec, coarse = nn.ModuleDict(), (*design.dec_channels[1:], wide[-1])
        for s in reversed(range(len(design.dec_channels))):
            up = Unpooling(design, coarse[s], wide[s], design.dec_channels[s])
            self.dec[f"dec{s}"] = _stage(design, "dec", s, {"up": up})

    def forward(
        self, feat: Tensor, grid: Tensor, offset: Tensor, coord: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return the features in z order, and the input's row for each."""
        level, wide, rows = self.embedding["search"](grid, offset, coord, self.revision)
        x = self.embedding["stem"](feat.index_select(0, rows), wide)
        del wide
        skipped = []
        for stage in cast("list[nn.ModuleDict]", self.enc.values()):
            if "down" in stage:
                coarse, cluster = stage["search"](level)
                skipped.append((x, level, cluster))
                x, level = stage["down"](x, cluster, len(coarse.voxels.grid)), coarse
            x = self._blocks(stage, level, x, x)
        for stage in cast("list[nn.ModuleDict]", self.dec.values()):
            skip, level, cluster = skipped.pop()
            x = self._blocks(stage, level, *stage["up"](x, skip, cluster))
        for skip, _, cluster in reversed(skipped):  # without a decoder, all levels side by side
            x = torch.cat([skip, x.index_select(0, cluster)], 1)
        return x, rows

    def _blocks(self, stage: nn.Module, level: Level, x: Tensor, conv_input: Tensor) -> Tensor:
        blocks = (module for module in stage.children() if isinstance(module, AttentionBlock))
        for index, block in enumerate(blocks):
            patches = level.patches[index % len(level.patches)]
            x, branch = block(x, conv_input, level.neighbours, patches, level.voxels)
            conv_input = x if self.revision == "current" else branch
        return x


class Segmentor(nn.Module):
    def __init__(self, design: CloudDesign, revision: Revision) -> None:
        super().__init__()
        self.seg_head = nn.Linear(design.head_channels, design.num_classes)
        self.backbone = Backbone(design, revision)

    def forward(
        self, feat: Tensor, grid_coord: Tensor, offset: Tensor, coord: Tensor | None = None
    ) -> Tensor:
        """Return (N, classes) in the input's order. `offset` has the end of each cloud."""
        x, rows = self.backbone(feat.to(self.seg_head.weight.dtype), grid_coord, offset, coord)
        logits = self.seg_head(x)
        return torch.empty_like(logits).index_copy_(0, rows, logits)


def in_bfloat16(model: nn.Module) -> nn.Module:
    """Return a rounded copy. Its angles stay in float32, as bfloat16 would be off by radians."""
    twin = copy.deepcopy(model)
    for module in twin.modules():
        if not isinstance(module, Rotation):
            for tensor in (*module.parameters(recurse=False), *module.buffers(recurse=False)):
                tensor.data = tensor.data.bfloat16() if tensor.is_floating_point() else tensor.data
    return twin
