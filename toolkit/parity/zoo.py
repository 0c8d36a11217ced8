"""Turns `NAME` or `FILE.py:FUNC` into something that a worker can build."""

import os
import re
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..core.arrays import Inputs
from ..core.errors import InputError, suggest
from ..core.files import Locate, readable
from ..worker.protocols import ModelSpec
from .name_map import NameMap, name_map_of

_DATA = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
ZOO: dict[str, dict[str, Any]] = _DATA["pairs"]
TORCHVISION_ONLY: list[str] = _DATA["torchvision_only"]
DEFAULT_INPUT_SHAPE = (3, 224, 224)
GRAPH_SUFFIXES = ".onnx", ".pt2"
_ON_PYTORCH = "torch", "torchvision", "torchaudio", "transformers", "timm", "diffusers"


@dataclass(frozen=True)
class ModelSource:
    """A function that builds a model, in a user's file or in a zoo. A graph's file has none."""

    function: str
    path: Path | None = None
    arguments: dict[str, Any] = field(default_factory=dict)
    input_shape: tuple[int, ...] = DEFAULT_INPUT_SHAPE
    # Of a candidate: how the reference's names lead to its own.
    names: NameMap | None = field(default=None, compare=False)
    outputs: list[str] | None = field(default=None, repr=False, compare=False)
    example: Inputs | None = field(default=None, repr=False, compare=False)
    live: Any = field(default=None, repr=False)  # a module of this process, instead of a function
    flipped: list[str] = field(default_factory=list, repr=False, compare=False)

    def __str__(self) -> str:
        return ":".join(filter(None, (self.path.name if self.path else "", self.function)))

    @property
    def zoo_entry(self) -> dict[str, Any]:
        return {} if self.path or self.live else ZOO.get(self.function, {})

    @property
    def spec(self) -> ModelSpec:
        zoo_names = {"flowvision": self.zoo_entry.get("flowvision", self.function)}
        built = self.function, self.path, self.arguments, zoo_names
        return ModelSpec(*built, self.outputs, self.example, self.live, self.flipped)


def names_between(models: Sequence[ModelSource], frameworks: Sequence[str]) -> NameMap:
    """Return the user's map, or else the zoo's if flowvision's model meets a PyTorch one."""
    if models[1].names is not None:
        return models[1].names
    if frameworks.count("oneflow") != 1:
        return NameMap()
    side = frameworks.index("oneflow")
    return replace(name_map_of(models[side].zoo_entry.get("names", {})), backwards=side == 0)


def resolve_model(text: str, locate: Locate = Path, framework: str = "oneflow") -> ModelSource:
    """Look a name up, in any case, or find a file. `locate` turns its name into a path."""
    name = text.strip()
    if name.lower().endswith(GRAPH_SUFFIXES):
        return ModelSource("", readable(locate(name), "the model file"))
    known = [*ZOO, *(TORCHVISION_ONLY if framework != "oneflow" else ())]
    key = _DATA["aliases"].get(name.lower(), name.lower())
    if key in known:
        entry = ZOO.get(key, {})
        shape = tuple(entry.get("input_shape", DEFAULT_INPUT_SHAPE))
        return ModelSource(key, None, entry.get("arguments", {}), shape)
    if key in TORCHVISION_ONLY:
        raise InputError(
            f"{key} has no twin in OneFlow's zoo. It works where both sides are PyTorch, or with "
            f"a port as --candidate-model. These have twins: {', '.join(ZOO)}."
        )
    if name.lower().endswith(".py"):
        raise InputError(f"{name!r} names no function. Write it as {name}:FUNC.")
    if ":" not in name:
        others = ", or another classifier of torchvision" if framework != "oneflow" else ""
        raise InputError(
            f"Unknown model {name!r}.{suggest(name, known)} "
            f"Give FILE.py:FUNC, or one of: {', '.join(ZOO)}{others}."
        )
    return function_source(name, locate, "the model file")


def function_source(name: str, locate: Locate, what: str) -> ModelSource:
    file, _, function = name.rpartition(":")
    if not file.lower().endswith(".py") or not function.isidentifier():
        raise InputError(f"{name!r} is not of the form FILE.py:FUNC.")
    return ModelSource(function, readable(locate(file), what))


def framework_of(path: Path) -> str | None:
    """Say whether it is for `torch` or `jax`, by what it and its neighbours import."""
    files, imported = [path], set[str]()
    for file in files:
        with suppress(OSError):  # which is told when the model is resolved
            source = file.read_text(errors="replace")
            if re.search(r"""(import|from) +(oneflow|flowvision)|["']oneflow["']""", source):
                return None
            names = set(re.findall(r"(?m)(?:^|;)\s*(?:import|from) +([\w.]+)", source)) - imported
            imported |= names
            stems = [path.parent / name.strip(".").replace(".", "/") for name in names]
            files += [Path(f"{stem}{end}") for stem in stems for end in (".py", "/__init__.py")]
    packages = {name.partition(".")[0] for name in imported}
    if "flax" in packages and "torch" not in packages:
        return "jax"
    return "torch" if packages & {*_ON_PYTORCH} else None


def split_models(text: str, locate: Locate) -> list[str]:
    """Return the models of `a,b` or `all`. The name of a file that exists may hold commas."""
    if text.strip().lower() == "all":
        return list(ZOO)
    file = text.strip()
    file = file if file.lower().endswith(GRAPH_SUFFIXES) else file.rpartition(":")[0]
    if file and os.path.isfile(locate(file)):
        return [text.strip()]
    return [item.strip() for item in text.split(",") if item.strip()] or [text]
