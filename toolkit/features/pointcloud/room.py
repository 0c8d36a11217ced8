"""A generated room: a floor, two walls and furniture, with colours and normals."""

import numpy as np

from .cloud import Scan

_POINTS_PER_VOXEL = 3
_NOISE = 0.15  # of a voxel's side, along the normal
_ROOM = (4.0, 3.0, 2.2)
# Each is a corner, the opposite corner and a colour.
_FURNITURE = (
    ((0.0, 0.0, 0.0), (2.0, 1.4, 0.5), (170, 60, 70)),  # bed
    ((3.4, 0.0, 0.0), (4.0, 1.1, 1.8), (120, 85, 50)),  # wardrobe
    ((2.0, 2.0, 0.7), (3.3, 2.8, 0.75), (190, 150, 100)),  # table
    ((2.55, 2.3, 0.0), (2.75, 2.5, 0.7), (60, 60, 60)),  # its foot
    ((1.3, 2.1, 0.0), (1.75, 2.55, 0.45), (50, 90, 150)),  # chair
    ((1.25, 2.1, 0.0), (1.3, 2.55, 0.9), (50, 90, 150)),  # its back
)


def generate_room(voxels: int, grid_size: float, seed: int) -> Scan:
    """Scale the room so that its surfaces cover that many voxels. It then fills some more."""
    # A face is a flat box, the axis of its normal, that normal's sign and a colour.
    inside = [_face((0, 0, 0), _ROOM, axis, end) for axis, end in ((0, 1), (1, 1), (2, 0))]
    faces = [(*box, axis, -sign, (205, 200, 190)) for *box, axis, sign in inside]
    for low, high, colour in _FURNITURE:
        sides = [_face(low, high, axis, end) for axis in range(3) for end in (0, 1)]
        faces += [(*side, colour) for side in sides[:4] + sides[5:]]
    lows, highs, axes, signs, colours = map(np.array, zip(*faces, strict=True))
    areas = np.where(highs > lows, highs - lows, 1).prod(axis=1)
    scale = grid_size * np.sqrt(voxels / areas.sum())

    rng, count = np.random.default_rng(seed), _POINTS_PER_VOXEL * voxels
    on = rng.choice(len(faces), count, p=areas / areas.sum())
    normal = np.eye(3)[axes[on]] * signs[on, None]
    coord = scale * rng.uniform(lows[on], highs[on])
    coord += normal * rng.normal(0, _NOISE * grid_size, (count, 1))
    color = (colours[on] + rng.normal(0, 6, (count, 3))).clip(0, 255).round()
    strength = color.mean(axis=1, keepdims=True) / 255
    arrays = {"coord": coord, "color": color, "normal": normal, "strength": strength}
    return Scan("generated", arrays)


def _face(
    low: tuple[float, ...], high: tuple[float, ...], axis: int, end: int
) -> tuple[list[float], list[float], int, int]:
    corners = list(low), list(high)
    corners[1 - end][axis] = corners[end][axis]
    return *corners, axis, 2 * end - 1
