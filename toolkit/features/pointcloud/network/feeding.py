"""Finds how a user's model takes a cloud, by trying the usual ways, and reads its scores."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ....core.errors import InputError, one_line
from ....worker.trees import tensors_in
from ..result import Feeding

_LAYOUTS = {
    "BNC": lambda x: x[None],
    "BCN": lambda x: x.T[None].contiguous(),
    "NC": lambda x: x,
}
# In the order of trial. `feat` stands for the features that PTv3 gets.
_ALONE = ("coord", "coord strength", "coord color", "coord color normal", "feat")
_BESIDE_COORD = ("feat", "color", "strength", "coord color", "coord strength", "coord color normal")
_PARAMETERS = {
    **dict.fromkeys(("coord", "coords", "xyz", "pos", "points", "pts", "p"), "coord"),
    **dict.fromkeys(("feat", "feats", "features", "x"), "feat"),
    **{name: name for name in ("grid_coord", "offset", "batch")},
}
_TRIAL_POINTS = 1031  # a prime, so that no wrong layout fits by chance
_SAY_HOW = "Give --model-layout and --model-features, or wrap the model in one that takes those."


def arguments(
    model: nn.Module, layout: str, features: Sequence[str], arrays: Mapping[str, Tensor]
) -> dict[str, Any]:
    """Return fresh tensors, which the model may change, by the names of its parameters."""
    coord, names = arrays["coord"], _required(model)
    named = {
        "coord": coord.clone(),
        "feat": torch.cat([arrays[name] for name in features], 1),
        "grid_coord": arrays["grid_coord"].clone(),
        "offset": torch.tensor([len(coord)], device=coord.device),
        "batch": torch.zeros(len(coord), dtype=torch.int64, device=coord.device),
    }
    if layout == "dict":
        return {names[0]: named}
    roles = [_PARAMETERS[name.lower()] for name in names] if names[1:] else ["feat"]
    laid = (named[r] if named[r].ndim == 1 else _LAYOUTS[layout](named[r]) for r in roles)
    return dict(zip(names, laid, strict=True))


def _required(model: nn.Module) -> list[str]:
    try:
        parameters = inspect.signature(model.forward).parameters.values()
    except ValueError:  # a traced module has no signature
        return ["input"]
    plain = (p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD))
    return [p.name for p in plain if p.default is p.empty] or ["input"]


def find_feeding(
    model: nn.Module, arrays: Mapping[str, Tensor], layout: str | None, features: Sequence[str]
) -> Feeding:
    """Try on a part of the cloud, because a wrong layout can broadcast into all of the memory."""
    names = _required(model)
    if names[1:] and (unknown := [name for name in names if name.lower() not in _PARAMETERS]):
        raise InputError(
            f"The model's forward needs {unknown[0]!r}, and samerun can give it "
            f"{', '.join(dict.fromkeys(_PARAMETERS.values()))}. Wrap it in a module that does."
        )
    layouts = [layout] if layout else [*_LAYOUTS, *([] if names[1:] else ["dict"])]
    failures: dict[str, str] = {}
    part = {name: values[:_TRIAL_POINTS] for name, values in arrays.items()}
    for cloud in (part, arrays) if len(arrays["coord"]) > _TRIAL_POINTS else (arrays,):
        working: dict[Feeding, Tensor] = {}
        for way in layouts:
            for channels in _channels(features, way == "dict" or len(names) > 1, arrays):
                feeding = _described(model, way, channels, arrays)
                try:
                    working[feeding] = _tried(model, feeding, cloud)
                    break
                except Exception as error:
                    failures.setdefault(way, f"as {feeding.arguments}: {one_line(error):.160}")
            if working and cloud is arrays and cloud is not part:
                break
        if working:
            return _only(working)
    tried = "".join(f"\n  {failure}" for failure in failures.values())
    raise InputError(f"The model runs on none of the usual inputs. {_SAY_HOW} It failed{tried}")


def _channels(
    asked: Sequence[str], has_coord: bool, arrays: Mapping[str, Tensor]
) -> Iterator[tuple[str, ...]]:
    usual = (tuple(names.split()) for names in (_BESIDE_COORD if has_coord else _ALONE))
    return (names for names in ([tuple(asked)] if asked else usual) if set(names) <= set(arrays))


def _described(
    model: nn.Module, layout: str, features: tuple[str, ...], arrays: Mapping[str, Tensor]
) -> Feeding:
    given = arguments(model, layout, features, arrays).items()
    shapes = (f"{n} as a dict" if layout == "dict" else f"{n} {tuple(v.shape)}" for n, v in given)
    channels = "PTv3's features" if features == ("feat",) else ", ".join(features)
    return Feeding(layout, features, f"{', '.join(shapes)} with {channels}")


def _tried(model: nn.Module, feeding: Feeding, cloud: Mapping[str, Tensor]) -> Tensor:
    torch.manual_seed(0)
    given = arguments(model, feeding.layout, feeding.features, cloud)
    return scores_in(model(*given.values()), len(cloud["coord"]))


def _only(working: Mapping[Feeding, Tensor]) -> Feeding:
    (first, ours), *others = working.items()
    for other, theirs in others:
        if ours.shape != theirs.shape or not ours.allclose(theirs, 1e-3, 1e-4, equal_nan=True):
            raise InputError(
                f"The model runs on {first.arguments} and on {other.arguments}, with different "
                f"results. Add --model-layout {first.layout} or --model-layout {other.layout}."
            )
    return first


def scores_in(output: Any, points: int) -> Tensor:
    """Return (points, classes) if the output has that, and else its first tensor as one row."""
    if isinstance(output, Mapping):
        output = [v for _, v in sorted(output.items(), key=lambda kv: "logits" not in str(kv[0]))]
    tensors: list[Tensor] = tensors_in(torch, output)
    if not tensors:
        raise ValueError(f"it returns a {type(output).__name__}, with no tensor")
    for tensor in tensors:
        table = tensor[0] if tensor.ndim == 3 and len(tensor) == 1 else tensor
        if table.ndim == 2 and table.is_floating_point() and points in table.shape:
            return table if len(table) == points else table.T
    return tensors[0].reshape(1, -1).float()
