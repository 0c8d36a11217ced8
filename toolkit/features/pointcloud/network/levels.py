"""The geometry of one resolution: its voxels, their neighbours and their attention patches."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..design import curve_depth
from .curves import encode


@dataclass(frozen=True)
class Voxels:
    """The rows are always in z order, which keeps near voxels near in memory."""

    grid: Tensor  # (N, 3)
    cloud: Tensor  # (N,) the index in the batch
    codes: Tensor  # (N,) along the z curve
    depth: int
    coord: Tensor | None = None  # (N, 3), for rotary positions


@dataclass(frozen=True)
class Patches:
    groups: list[Tensor]  # each (patches, length), of rows
    places: Tensor  # (N,) each row's own place, when all groups are laid end to end


def serialise(
    grid: Tensor, offset: Tensor, depth: int, coord: Tensor | None = None
) -> tuple[Voxels, Tensor]:
    """Return the finest level, and the input's row for each of its rows."""
    sizes = offset.diff(prepend=offset.new_zeros(1))
    cloud = torch.repeat_interleave(sizes, output_size=len(grid))
    codes, rows = encode(grid, cloud, depth, "z").sort()
    return Voxels(grid[rows], cloud, codes, depth, None if coord is None else coord[rows]), rows


def coarsen(fine: Voxels, stride: int) -> tuple[Voxels, Tensor]:
    """Return m1's next level, which inherits its depth, and its row for each fine row."""
    shift = stride.bit_length() - 1
    if shift > fine.depth:
        shift = 0
    codes, cluster, sizes = torch.unique_consecutive(
        fine.codes >> 3 * shift, return_inverse=True, return_counts=True
    )
    first = sizes.cumsum(0) - sizes
    return Voxels(fine.grid[first] >> shift, fine.cloud[first], codes, fine.depth - shift), cluster


def regrid(fine: Voxels, stride: int) -> tuple[Voxels, Tensor]:
    """The same for m2 and m3, which take any stride, and serialise each level afresh."""
    cells = fine.grid // stride
    depth = curve_depth(int(cells.max()), "current")
    codes = encode(cells, fine.cloud, depth, "z")
    codes, cluster, sizes = torch.unique(codes, return_inverse=True, return_counts=True)
    order = cluster.argsort(stable=True)
    first, coord = order[sizes.cumsum(0) - sizes], fine.coord
    if coord is not None:
        coord = torch.segment_reduce(coord[order], "mean", lengths=sizes)
    return Voxels(cells[first], fine.cloud[first], codes, depth, coord), cluster


def cut_patches(voxels: Voxels, order: str, size: int, flash: bool, max_rows: int) -> Patches:
    """Cut each cloud along the curve. A short last patch borrows the points before it."""
    rows = encode(voxels.grid, voxels.cloud, voxels.depth, order).argsort()
    clouds = rows.split_with_sizes(torch.bincount(voxels.cloud).tolist())
    if not flash:
        size = min(size, *map(len, clouds))
    groups: list[Tensor] = []
    places, taken = torch.empty_like(rows), 0
    for cloud in clouds:
        length = min(size, len(cloud))
        left = len(cloud) % length
        # The borrowed points come last, so that the cloud's own are laid without a gap.
        padded = torch.cat([cloud, cloud[-length:-left]]) if left else cloud
        groups += torch.split(padded.view(-1, length), max(1, max_rows // length))
        places[cloud] = torch.arange(taken, taken + len(cloud), device=rows.device)
        taken += len(padded)
    return Patches(groups, places)
