"""The options that name models and their inputs, for the recipes that run any."""

from dataclasses import dataclass, replace
from typing import Any

from ..backends.config import Options, SidesConfig, WorkerConfig, checked_pythons
from ..backends.registry import BACKENDS, ROLES
from ..core.errors import InputError
from ..core.files import Locate
from .batches import Batches, batch_form
from .input_files import RealInputs
from .name_map import NameMap
from .zoo import ModelSource, resolve_model


@dataclass(frozen=True, kw_only=True)
class PairConfig(SidesConfig):
    model: ModelSource
    candidate_model: ModelSource

    @property
    def models(self) -> tuple[ModelSource, ModelSource]:
        return self.model, self.candidate_model


@dataclass(frozen=True, kw_only=True)
class BatchConfig(WorkerConfig):
    batch_size: int
    input_shape: tuple[int, ...]
    inputs: RealInputs | None

    @property
    def batches(self) -> Batches:
        return Batches(self.seed, self.batch_size, self.input_shape, self.inputs)


def settle_batch(options: Options, model: ModelSource, inputs: RealInputs | None) -> dict[str, Any]:
    size, shape = batch_form(
        options["batch_size"], options["input_shape"], model.input_shape, inputs
    )
    return {"batch_size": size, "input_shape": shape, "inputs": inputs}


def settle_pair(options: Options, locate: Locate, names: NameMap | None) -> dict[str, Any]:
    """Return the fields that name files: both models, and the interpreters that were given."""
    if unknown := [role for role in ROLES if options[role] not in BACKENDS]:
        raise InputError(f"The {unknown[0]} must be one of: {', '.join(BACKENDS)}.")
    model, other = options["model"], options["candidate_model"]
    texts = model, model if str(other).strip().lower() == "same" else other
    ours, theirs = (
        text
        if isinstance(text, ModelSource)
        else resolve_model(text, locate, BACKENDS[options[role]].framework)
        for text, role in zip(texts, ROLES, strict=True)
    )
    for role, source in zip(ROLES, (ours, theirs), strict=True):
        suffix = source.path.suffix.lower() if source.path and source.spec.is_file else None
        if suffix not in (None, BACKENDS[options[role]].suffix):
            able = " or ".join(name for name, one in BACKENDS.items() if one.suffix == suffix)
            raise InputError(f"{options[role]} cannot run {source}. Give --{role} {able}.")
    models = {"model": ours, "candidate_model": replace(theirs, names=names)}
    return models | checked_pythons(options, locate)
