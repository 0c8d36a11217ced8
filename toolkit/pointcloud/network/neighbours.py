"""Finds which voxels touch, and lays the pairs out for a sparse convolution."""

from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor


@dataclass(frozen=True)
class Pairs:
    """The (voxel, neighbour) pairs of some consecutive voxels, sorted by the kernel's tap."""

    neighbours: Tensor  # (pairs,) rows to read
    per_tap: list[int]
    by_voxel: Tensor  # (pairs,) the same pairs' numbers, sorted by voxel
    starts: Tensor  # (voxels,) where each voxel's begin in `by_voxel`


def neighbour_table(grid: Tensor, cloud: Tensor, size: int) -> Tensor:
    """Return (size³, N): the row at each tap of a kernel centred on each voxel, or -1."""
    count, reach, device = len(grid), size // 2, grid.device
    side = int(grid.max()) + size  # with a margin, so that no step wraps into another line
    x, y, z = grid.unbind(1)
    keys, rows = (((cloud * side + x) * side + y) * side + z).sort()
    keys_on = torch.cat([keys, keys.new_full((1,), torch.iinfo(keys.dtype).max)])
    rows_on = torch.cat([rows, rows[:1]]).int()
    table = torch.empty((size**3, count), dtype=torch.int32, device=device)
    # Voxels along z are consecutive in `keys`, so one search finds a whole line of taps.
    for line, (dx, dy) in enumerate(product(range(-reach, reach + 1), repeat=2)):
        wanted = keys + ((dx * side + dy) * side - reach)
        at = torch.searchsorted(keys, wanted)
        for dz in range(size):
            found = keys_on.index_select(0, at) == wanted + dz
            table[line * size + dz] = rows_on.index_select(0, at).where(found, -1)
            at += found
    return table.index_select(1, rows.argsort())


def inner_taps(table: Tensor) -> Tensor:
    """Return the table for a kernel of size 3 from that for size 5."""
    return table.view(5, 5, 5, -1)[1:4, 1:4, 1:4].reshape(27, -1)


def pairs_of(table: Tensor, voxels: int) -> list[Pairs]:
    """Return the pairs of each so many voxels."""
    return [_pairs(part.contiguous()) for part in torch.split(table, voxels, dim=1)]


def _pairs(table: Tensor) -> Pairs:
    taps, voxels = (table >= 0).nonzero().unbind(1)
    counts = torch.bincount(voxels, minlength=table.shape[1])
    return Pairs(
        neighbours=table.view(-1).index_select(0, taps * table.shape[1] + voxels),
        per_tap=torch.bincount(taps, minlength=len(table)).tolist(),
        by_voxel=voxels.int().argsort(stable=True),
        starts=counts.cumsum(0) - counts,
    )
