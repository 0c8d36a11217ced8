"""Runs a user's function that converts weights. It is code, so the host never does."""

from collections.abc import Mapping
from typing import Any

from ..core.arrays import Tensors
from ..core.errors import InputError
from .failures import blame_user
from .models import function_in
from .protocols import ModelSpec

_REMEDY = (
    "--convert takes a function from a dict of the reference's arrays to one of the candidate's."
)


class WeightConverter:
    def __init__(self, runner: Any) -> None:
        self._runner = runner

    def convert(self, spec: ModelSpec, state: Tensors) -> Tensors:
        function = spec.module or function_in(spec, "samerun_user_converter", _REMEDY)
        with blame_user(f"{spec.function} failed", _REMEDY):
            converted = function({name: values.copy() for name, values in state.items()})
            if not isinstance(converted, Mapping):
                raise InputError(
                    f"{spec.function} returned a {type(converted).__name__}. {_REMEDY}"
                )
            return dict(self._runner.presented(converted))
