"""A scan as it was read, and the model's input that is made of it."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ...core.arrays import Array, Tensors
from ...core.errors import InputError

WIDTHS = {"coord": 3, "color": 3, "normal": 3, "strength": 1}
MAX_POINTS = 20_000_000
MAX_VOXELS = 2_000_000


@dataclass(frozen=True)
class Scan:
    """`arrays` has some of `WIDTHS`, always `coord`. Colours are 0 to 255, and strength 0 to 1."""

    format: str
    arrays: Tensors
    notes: list[str] = field(default_factory=list)
    labels: Tensors = field(default_factory=dict)  # as they are, by their names in the file
    withheld: Array | None = None  # the points that a LAS file marks as deleted


@dataclass(frozen=True)
class VoxelBatch:
    """One row for each voxel. `offset` has the end of each cloud."""

    feat: Array
    grid_coord: Array
    offset: Array
    index: Array  # of each row's point in the file
    arrays: Tensors  # `coord` and others of `WIDTHS`, as the last transform left them
    scan: Scan
    inverse: Array  # the row for each of the scan's points, or -1

    def inputs(self, with_coord: bool = False) -> Tensors:
        named = {"feat": self.feat, "grid_coord": self.grid_coord, "offset": self.offset}
        return named | ({"coord": self.arrays["coord"]} if with_coord else {})


def finite_rows(coord: Array) -> Array:
    """Some scanners write the largest float for a missing point."""
    return np.asarray((abs(coord.astype(np.float64)) < 1e30).all(axis=1))


def check_count(points: int, path: Path) -> None:
    if points > MAX_POINTS:
        raise InputError(f"{path} has over {MAX_POINTS:,} points, the limit. Thin it or cut it.")
    if points < 1:
        raise InputError(f"{path} holds no point.")


def cut_short(path: Path, found: int, promised: int, unit: str = "points") -> InputError:
    return InputError(
        f"{path} is cut short or damaged: it promises {promised:,} {unit} and holds {found:,}. "
        "Copy or export it again."
    )
