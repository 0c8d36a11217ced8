"""Point Transformer V3 (Wu et al., CVPR 2024) with Pointcept's segmentation head, for inference.

The orders are never shuffled, so the same input always gives the same logits.
"""

from dataclasses import dataclass
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..design import CloudDesign, Revision, curve_depth
from .layers import AttentionBlock, SparseConv
from .levels import Patches, Voxels, coarsen, cut_patches, serialise
from .neighbours import Pairs, inner_taps, neighbour_table, pairs_of

# Rows that are worked on at once. A CPU wants them to fit its cache, and a GPU few launches.
_ROWS_AT_ONCE = {"cpu": 8192, "cuda": 131_072}
_MAX_BIASES = 1 << 22  # (query, key) pairs of a relative position bias at once


def _batch_norm(channels: int) -> nn.BatchNorm1d:
    return nn.BatchNorm1d(channels, eps=1e-3)


@dataclass(frozen=True)
class Level:
    """What the encoder and the decoder stage of one resolution share, within one forward pass."""

    voxels: Voxels
    pairs: list[Pairs]
    patches: list[Patches]  # for each order that a block uses


class Search(nn.Module):
    """Sorting and searching. It has no weights, and is a module so that it is timed apart."""

    def __init__(self, design: CloudDesign, stage: int) -> None:
        super().__init__()
        self.design, self.stage = design, stage

    def level(self, voxels: Voxels, table: Tensor) -> Level:
        design, stage = self.design, self.stage
        size, rows = design.enc_patch_size[stage], _ROWS_AT_ONCE[table.device.type]
        blocks = max([design.enc_depths[stage], *design.dec_depths[stage : stage + 1]])
        attended = min(rows, _MAX_BIASES // size) if design.enable_rpe else rows
        patches = [
            cut_patches(voxels, order, size, design.enable_flash, attended)
            for order in design.order[:blocks]
        ]
        return Level(voxels, pairs_of(table, rows), patches)


class FirstSearch(Search):
    def forward(
        self, grid: Tensor, offset: Tensor, revision: Revision
    ) -> tuple[Level, list[Pairs], Tensor]:
        """Return the finest level, its pairs for the stem, and the input's row for each row."""
        voxels, rows = serialise(grid, offset, curve_depth(int(grid.max()), revision))
        table = neighbour_table(voxels.grid, voxels.cloud, 5)
        wide = pairs_of(table, _ROWS_AT_ONCE[grid.device.type])
        return self.level(voxels, inner_taps(table)), wide, rows


class CoarserSearch(Search):
    def forward(self, fine: Level) -> tuple[Level, Tensor]:
        voxels, cluster = coarsen(fine.voxels, self.design.stride[self.stage - 1])
        return self.level(voxels, neighbour_table(voxels.grid, voxels.cloud, 3)), cluster


class Stem(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv, self.norm = SparseConv(inputs, outputs, 5, bias=False), _batch_norm(outputs)

    def forward(self, x: Tensor, pairs: list[Pairs]) -> Tensor:
        return F.gelu(self.norm(self.conv(x, pairs)))


class Pooling(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.proj, self.norm = nn.Linear(inputs, outputs), nn.Sequential(_batch_norm(outputs))

    def forward(self, x: Tensor, cluster: Tensor, count: int) -> Tensor:
        fine = self.proj(x)
        largest = fine.new_empty(count, fine.shape[1]).scatter_reduce_(
            0, cluster[:, None].expand_as(fine), fine, "amax", include_self=False
        )
        return F.gelu(self.norm(largest))


class Unpooling(nn.Module):
    def __init__(self, coarse: int, skip: int, outputs: int) -> None:
        super().__init__()
        self.proj, self.proj_skip = (
            nn.Sequential(nn.Linear(inputs, outputs), _batch_norm(outputs), nn.GELU())
            for inputs in (coarse, skip)
        )

    def forward(self, coarse: Tensor, skip: Tensor, cluster: Tensor) -> tuple[Tensor, Tensor]:
        """Return the sum, and the skip branch, which is all that the next convolution sees."""
        skip = self.proj_skip(skip)
        return self.proj(coarse).index_select(0, cluster).add_(skip), skip


def _stage(
    design: CloudDesign, half: str, stage: int, first: dict[str, nn.Module]
) -> nn.ModuleDict:
    depth, *sizes = (
        getattr(design, f"{half}_{name}")[stage]
        for name in ("depths", "channels", "num_head", "patch_size")
    )
    return nn.ModuleDict(
        first | {f"block{i}": AttentionBlock(design, *sizes) for i in range(depth)}
    )


class Backbone(nn.Module):
    def __init__(self, design: CloudDesign, revision: Revision) -> None:
        super().__init__()
        self.revision, wide = revision, design.enc_channels
        stem = Stem(design.in_channels, wide[0])
        self.embedding = nn.ModuleDict({"search": FirstSearch(design, 0), "stem": stem})
        self.enc = nn.ModuleDict({"enc0": _stage(design, "enc", 0, {})})
        for s in range(1, len(wide)):
            first = {"search": CoarserSearch(design, s), "down": Pooling(wide[s - 1], wide[s])}
            self.enc[f"enc{s}"] = _stage(design, "enc", s, first)
        self.dec, coarse = nn.ModuleDict(), (*design.dec_channels[1:], wide[-1])
        for s in reversed(range(len(wide) - 1)):
            up = Unpooling(coarse[s], wide[s], design.dec_channels[s])
            self.dec[f"dec{s}"] = _stage(design, "dec", s, {"up": up})

    def forward(self, feat: Tensor, grid: Tensor, offset: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features in z order, and the input's row for each."""
        level, wide_pairs, rows = self.embedding["search"](grid, offset, self.revision)
        x = self.embedding["stem"](feat.index_select(0, rows), wide_pairs)
        del wide_pairs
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
        return x, rows

    def _blocks(self, stage: nn.Module, level: Level, x: Tensor, conv_input: Tensor) -> Tensor:
        blocks = (module for module in stage.children() if isinstance(module, AttentionBlock))
        for index, block in enumerate(blocks):
            patches = level.patches[index % len(level.patches)]
            x, branch = block(x, conv_input, level.pairs, patches, level.voxels.grid)
            conv_input = x if self.revision == "current" else branch
        return x


class Segmentor(nn.Module):
    def __init__(self, design: CloudDesign, revision: Revision) -> None:
        super().__init__()
        channels = (*design.dec_channels, design.enc_channels[0])[0]
        self.seg_head = nn.Linear(channels, design.num_classes)
        self.backbone = Backbone(design, revision)

    def forward(self, feat: Tensor, grid_coord: Tensor, offset: Tensor) -> Tensor:
        """Return (N, classes) in the input's order. `offset` has the end of each cloud."""
        x, rows = self.backbone(feat, grid_coord, offset)
        logits = self.seg_head(x)
        return torch.empty_like(logits).index_copy_(0, rows, logits)
