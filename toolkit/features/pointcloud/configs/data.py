"""A config's validation set: the steps that prepare a scene, and the scenes on disk."""

import json
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ....core.errors import InputError, suggest
from ....core.files import text_lines
from ..cloud import WIDTHS
from .sections import Section

# They handle labels, types or the order of the rows, none of which bears on the logits.
_WITHOUT_EFFECT = ("Copy", "ShufflePoint", "ToTensor", "Update", "Add")
_PLAIN = ("NormalizeColor", "NormalizeCoord", "PositiveShift")
DROPS = {"RandomDropColor": "color", "RandomDropNormal": "normal"}
_USUAL_FEATURES = {
    3: ("coord",),
    4: ("coord", "strength"),
    6: ("color", "normal"),
    9: ("coord", "color", "normal"),
}
_USUAL_GRID = 0.02
_GIVE_INPUT = "Give a scan as --input, or --input generated."


@dataclass(frozen=True)
class Transform:
    """One of Pointcept's transforms, with the one argument of it that matters."""

    name: str
    argument: Any = None


def transforms_of(config: Section, channels: int, grid_size: float | None) -> list[Transform]:
    """Return the steps, which end with `Collect`. Without any, they are ScanNet's.

    `grid_size` is in the units of the file, whatever `RandomScale` makes of those.
    """
    val = config.section("data").section("val")
    steps = [step for step in map(_step, val.sections("transform")) if step] or [
        Transform("CenterShift", True),
        Transform("GridSample", _USUAL_GRID),
        Transform("CenterShift", False),
        Transform("NormalizeColor"),
        Transform("Collect", _USUAL_FEATURES.get(channels, ())),
    ]
    names = [step.name for step in steps]
    if "GridSample" not in names or names[-1] != "Collect" or names.count("Collect") > 1:
        raise InputError("The config's data.val.transform needs a GridSample, and Collect last.")
    if (width := sum(WIDTHS[name] for name in steps[-1].argument)) != channels:
        raise InputError(
            f"The model takes {channels} channels, and the config's data.val.transform collects "
            f"{width}. Change its feat_keys, or give an .npz of ready features as --input."
        )
    for at, step in enumerate(steps):
        if grid_size and step.name == "GridSample":
            steps[at] = Transform(step.name, grid_size * _scale_of(steps[:at]))
    if val.get("type", str, "").endswith("ColorNormalDataset"):  # which gives zeros as both
        steps[:0] = [Transform(name, (1.0, 1.0)) for name in DROPS]
    return steps


def voxel_side(steps: Sequence[Transform]) -> float:
    """Return that of the coarsest grid, in the units of the file."""
    grids = [(at, step) for at, step in enumerate(steps) if step.name == "GridSample"]
    return float(max(step.argument / _scale_of(steps[:at]) for at, step in grids))


def _scale_of(steps: Sequence[Transform]) -> float:
    return math.prod(sum(s.argument[:2]) / 2 for s in steps if s.name == "RandomScale")


def _step(transform: Section) -> Transform | None:
    match name := transform.get("type", str):
        case "CenterShift":
            return Transform(name, transform.get("apply_z", bool, True))
        case "GridSample":
            if (size := transform.get("grid_size", float, 0.05)) <= 0:
                raise transform.fault("grid_size", "must be over 0")
            return Transform(name, size)
        case "PointClip":
            box = transform.several("point_cloud_range", float, (-80, -80, -3, 80, 80, 1))
            if len(box) != 6:
                raise transform.fault("point_cloud_range", "must list 3 minima and 3 maxima")
            return Transform(name, box)
        case "SphereCrop" if transform.get("mode", str, "random") == "center":
            if (most := transform.get("point_max", int, 80_000)) < 1:
                raise transform.fault("point_max", "must be over 0")
            return Transform(name, most)
        case "RandomScale":
            scale = transform.several("scale", float, (0.95, 1.05))
            if len(scale) != 2 or not 1e-6 <= scale[0] <= scale[1] <= 1e6:
                raise transform.fault("scale", "must list the least and the largest factor")
            return Transform(name, (*scale, transform.get("anisotropic", bool, False)))
        case "RandomDropColor" | "RandomDropNormal":
            usual = {"drop_ratio": 0.2, "drop_application_ratio": 0.5}
            shares = {key: transform.get(key, float, share) for key, share in usual.items()}
            if odd := [key for key, share in shares.items() if not 0 <= share <= 1]:
                raise transform.fault(odd[0], "must be 0 to 1")
            return Transform(name, tuple(shares.values()))
        case "Collect":
            if not set(features := transform.several("feat_keys", str)) <= set(WIDTHS):
                raise transform.fault("feat_keys", f"may list only {', '.join(WIDTHS)}")
            return Transform(name, features)
    if name not in (*_PLAIN, *_WITHOUT_EFFECT):
        raise InputError(
            f"The config's {transform.prefix}type is {name}, which is not built. Take it out, or "
            "give an .npz of ready features as --input."
        )
    return Transform(name) if name in _PLAIN else None


def has_validation_set(config: Section) -> bool:
    val = config.section("data").section("val")
    return "data_root" in val or "type" in val


def validation_scene(config: Section, scene: str, find: Callable[[str], Path]) -> str:
    """Return the path of the scene with that name, or with that number in the sorted list."""
    val = config.section("data").section("val")
    kind, root = val.get("type", str, ""), val.get("data_root", str, "data/scannet")
    if kind.startswith("NuScenes"):
        raise InputError(f"nuScenes lists its scans in a pickle, which is not read. {_GIVE_INPUT}")
    if not os.path.isdir(folder := find(root)):
        raise InputError(
            f"The config's validation set is in {folder}, which does not exist. Add --options "
            f"data.val.data_root=FOLDER. Or: {_GIVE_INPUT}"
        )
    splits = val.several("split", str, ("val",))
    paths = [path for split in splits for path in _scenes(folder, split, kind)]
    if not paths:
        raise InputError(f"{folder} has no scene of the split {', '.join(splits)}. {_GIVE_INPUT}")
    by_name = {path.stem if path.is_file() else path.name: path for path in paths}
    if scene in by_name:
        return str(by_name[scene])
    if scene.isdecimal() and int(scene) < len(paths):
        return str(paths[int(scene)])
    raise InputError(
        f"--scene takes a name or 0 to {len(paths) - 1}, not {scene!r}.{suggest(scene, by_name)}"
    )


def _scenes(root: Path, split: str, kind: str) -> list[Path]:
    if kind.startswith("SemanticKITTI") and split == "val":
        return sorted(root.glob("dataset/sequences/08/velodyne/*.bin"))
    if (listing := root / split).is_file():
        try:
            names = json.loads("".join(text_lines(listing, 16 * 2**20)))
            return sorted(root / name for name in names)
        except (ValueError, TypeError, RecursionError):
            raise InputError(f"{listing} is not a JSON list of the scenes' paths.") from None
    found = listing.glob("[!.]*/[!.]*" if kind.startswith("Waymo") else "[!.]*")
    return sorted(path for path in found if path.suffix == ".pth" or (path / "coord.npy").exists())
