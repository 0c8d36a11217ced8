"""A config's validation set: the steps that prepare a scene, and the scenes on disk."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ....core.errors import InputError, suggest
from ....core.files import text_lines
from ..cloud import WIDTHS
from .sections import Section

# They handle labels, types or the order of the rows, none of which bears on the logits.
_WITHOUT_EFFECT = ("Copy", "ShufflePoint", "ToTensor", "Update", "Add")
_PLAIN = ("NormalizeColor", "NormalizeCoord", "PositiveShift")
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
    """Return the steps, which end with `Collect`. Without any, they are ScanNet's."""
    transforms = config.section("data").section("val").sections("transform")
    steps = [step for step in map(_step, transforms) if step] or [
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
    return [
        replace(step, argument=grid_size or step.argument) if step.name == "GridSample" else step
        for step in steps
    ]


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
    if kind == "NuScenesDataset":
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
    if kind == "SemanticKITTIDataset" and split == "val":
        return sorted(root.glob("dataset/sequences/08/velodyne/*.bin"))
    if (listing := root / split).is_file():
        try:
            names = json.loads("".join(text_lines(listing, 16 * 2**20)))
            return sorted(root / name for name in names)
        except (ValueError, TypeError, RecursionError):
            raise InputError(f"{listing} is not a JSON list of the scenes' paths.") from None
    found = listing.glob("[!.]*")
    return sorted(path for path in found if path.suffix == ".pth" or (path / "coord.npy").exists())
