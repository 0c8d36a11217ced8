"""The place of each voxel along a space-filling curve."""

import torch
from torch import Tensor

# Each step parts the groups of bits of the step before, until two zeros follow every bit.
_SPREAD = ((16, 0x0000FF0000FF), (8, 0x00F00F00F00F), (4, 0x0C30C30C30C3), (2, 0x249249249249))


def encode(grid: Tensor, cloud: Tensor, depth: int, order: str) -> Tensor:
    """Return a code for each row of `grid` (N, 3). The cloud's index is in the highest bits."""
    x, y, z = grid.unbind(1)
    axes = [y, x, z] if order.endswith("-trans") else [x, y, z]
    along = _hilbert(axes, depth) if order.startswith("hilbert") else _interleave(axes)
    return cloud << 3 * depth | along


def _interleave(axes: list[Tensor]) -> Tensor:
    bits = torch.stack(axes)
    for shift, mask in _SPREAD:
        bits = (bits | bits << shift) & mask
    return bits[0] << 2 | bits[1] << 1 | bits[2]


def _hilbert(axes: list[Tensor], depth: int) -> Tensor:
    """J. Skilling, "Programming the Hilbert curve", AIP Conference Proceedings 707, 2004."""
    for bit in range(depth - 1, 0, -1):
        lower = (1 << bit) - 1
        for axis in range(3):
            inverted = (axes[axis] >> bit & 1) * lower
            swapped = (axes[0] ^ axes[axis]) & (inverted ^ lower)
            axes[axis] = axes[axis] ^ swapped
            axes[0] = axes[0] ^ (inverted | swapped)
    code = _interleave(axes)
    for shift in (1, 2, 4, 8, 16, 32):  # from Gray code to binary
        code = code ^ code >> shift
    return code
