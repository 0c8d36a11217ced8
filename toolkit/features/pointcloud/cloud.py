"""A scan as it was read, and the model's input that is made of it."""

from dataclasses import dataclass, field
from pathlib import Path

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


@dataclass(frozen=True)
class VoxelBatch:
    """One row for each voxel. `offset` has the end of each cloud."""

    feat: Array
    grid_coord: Array
    offset: Array
    index: Array  # of each row's point in the file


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
