"""Finds which voxels touch, and lays the pairs out for a sparse convolution."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor


@dataclass(frozen=True)
class Pairs:
    """The (voxel, neighbour) pairs of some consecutive voxels, sorted by the kernel's tap."""

    neighbours: Tensor  # (pairs,) rows to read
    per_tap: list[int]
    by_voxel: Tensor  # (pairs,) the same pairs' numbers, sorted by voxel
    starts: Tensor  # (voxels,) where each voxel's begin in `by_voxel`


@dataclass
class Neighbours:
    """The voxels under each tap of a kernel. PyTorch's operators take them as `pairs`."""

    table: Tensor  # as `neighbour_table` gives it
    voxels_at_once: int

    @cached_property
    def pairs(self) -> list[Pairs]:
        parts = torch.split(self.table, self.voxels_at_once, dim=1)
        return [_pairs(part.contiguous()) for part in parts]


def numbered_cells(grid: Tensor, cloud: Tensor, size: int) -> tuple[int, Tensor, Tensor, Tensor]:
    """Return a cube's side, each voxel's cell, those sorted with an end mark, and their rows."""
    side = int(grid.max()) + size  # with a margin, so that no step wraps into another line
    x, y, z = grid.unbind(1)
    keys = ((cloud * side + x) * side + y) * side + z
    ordered, rows = torch.cat([keys, keys.new_full((1,), torch.iinfo(keys.dtype).max)]).sort()
    return side, keys, ordered, rows


def neighbour_table(grid: Tensor, cloud: Tensor, size: int) -> Tensor:
    """Return (size³, N): the row at each tap of a kernel centred on each voxel, or -1."""
    side, keys, ordered, rows = numbered_cells(grid, cloud, size)
    steps, rows = torch.arange(size, device=grid.device) - size // 2, rows.int()
    table = rows.new_empty(size, size, size, len(grid))
    # Voxels along z are consecutive in `ordered`, so one search finds a whole line of taps.
    for dx in range(size):
        wanted = keys + ((steps[dx] * side + steps[:, None]) * side + steps[0])  # (size, N)
        at = torch.searchsorted(ordered, wanted)
        for dz in range(size):
            found = ordered.take(at) == wanted
            table[dx, :, dz] = rows.take(at).where(found, -1)
            at += found
            wanted += 1
    return table.flatten(0, 2)


def inner_taps(table: Tensor) -> Tensor:
    """Return the table for a kernel of size 3 from that for size 5."""
    return table.view(5, 5, 5, -1)[1:4, 1:4, 1:4].reshape(27, -1)


def _pairs(table: Tensor) -> Pairs:
    taps, voxels = (table >= 0).nonzero().unbind(1)
    counts = torch.bincount(voxels, minlength=table.shape[1])
    return Pairs(
        neighbours=table.take(taps * table.shape[1] + voxels),
        per_tap=torch.bincount(taps, minlength=len(table)).tolist(),
        by_voxel=voxels.int().argsort(stable=True),
        starts=counts.cumsum(0) - counts,
    )
