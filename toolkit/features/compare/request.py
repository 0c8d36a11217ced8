"""Resolves what a user asks for, on the command line or from Python, into a `CompareConfig`."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...backends.config import checked_pythons
from ...backends.pool import default_threads
from ...backends.registry import BACKENDS, ROLES
from ...core.errors import InputError
from ...core.files import readable
from ...measure.memory import choose_allocator
from ...parity.batches import batch_form
from ...parity.input_files import RealInputs
from ...parity.name_map import NameMap
from ...parity.zoo import resolve_model
from .config import CompareConfig


def resolve(
    *,
    model: str,
    candidate_model: str | None,
    name_map: NameMap | None,
    weights: str | None,
    inputs: RealInputs | None,
    batch_size: int,
    input_shape: tuple[int, ...] | None,
    threads: int | None,
    allocator: str,
    locate: Callable[[str], Path],
    **others: Any,
) -> CompareConfig:
    """None stands for `auto` or `same`. `others` are fields of the config."""
    frameworks = []
    for role in ROLES:
        if others[role] not in BACKENDS:
            raise InputError(f"The {role} must be one of: {', '.join(BACKENDS)}.")
        frameworks.append(BACKENDS[others[role]].framework)
    ours = resolve_model(model, locate, frameworks[0])
    theirs = resolve_model(candidate_model or model, locate, frameworks[1])
    others |= checked_pythons(others, locate)
    batch_size, input_shape = batch_form(batch_size, input_shape, ours.input_shape, inputs)
    return CompareConfig(
        model=ours,
        candidate_model=replace(theirs, names=name_map),
        weights=readable(locate(weights), "the weights file") if weights else None,
        inputs=inputs,
        batch_size=batch_size,
        input_shape=input_shape,
        threads=default_threads() if threads is None else threads,
        allocator=choose_allocator(allocator),
        **others,
    )
