"""What NNX and Linen share: a pure function of named arrays, whose layers can be watched."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import wraps
from types import SimpleNamespace
from typing import Any

import flax
import jax
import jax.numpy as jnp
from flax import linen, nnx

from ...trees import Arguments

# What `trees` and `sources` need to know of a framework.
LIB = SimpleNamespace(
    Tensor=jax.Array,
    tensor=jnp.asarray,
    nn=SimpleNamespace(Module=(nnx.Module, linen.Module)),
    __path__=[*jax.__path__, *flax.__path__],
)
# The usual names of a mode's flag, each with its value in training.
FLAGS = {
    "train": True,
    "training": True,
    "is_training": True,
    "deterministic": False,
    "use_running_average": False,
}
GELU = "gelu's approximate"  # a setting of the layer that calls it

Values = dict[str, Any]  # by Flax's dotted names, and in its layouts
Route = Callable[[str, Any, Callable[..., Any], Any, Any], Any]  # layer, module, forward, arguments


@dataclass
class Pass:
    """How to run the model once."""

    is_training: bool
    seed: int
    route: Route  # makes each call of a layer
    overrides: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # layers' attributes
    gelu: Callable[[bool], bool] = bool  # gets each call's `approximate`, and may change it

    def flags(self, names: Any) -> dict[str, bool]:
        return {name: FLAGS[name] == self.is_training for name in names if name in FLAGS}

    def override(self, layer: str, module: Any) -> None:
        for name, value in self.overrides.get(layer, {}).items():
            if name != GELU:
                object.__setattr__(module, name, value)


class _Current(threading.local):
    now: Pass | None = None
    keys = 0  # that have been made for random numbers


current = _Current()


class Network(ABC):
    """`values` are as it was built. `births` has the line that makes each of the `modules`."""

    model: Any
    values: Values
    parameters: list[str]
    statistics: list[str]
    modules: dict[str, Any]
    births: dict[str, str | None]

    @abstractmethod
    def prepare(self, arguments: Arguments, seed: int, is_abstract: bool = False) -> None:
        """Settle all of the above for this input. If abstract, `values` need only their shapes."""

    @abstractmethod
    def apply(self, values: Values, arguments: Arguments, how: Pass) -> tuple[Any, Values]:
        """Return the output, and the values afterwards."""

    @abstractmethod
    def variance(self, norm: Any) -> Any: ...

    @abstractmethod
    def set_variance(self, norm: Any, values: Any) -> None: ...


def is_float(tensor: Any) -> bool:
    return bool(jnp.issubdtype(tensor.dtype, jnp.floating))


def _noting_draws(make_key: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(make_key)
    def noting(*args: Any, **kwargs: Any) -> Any:
        current.keys += 1
        return make_key(*args, **kwargs)

    return noting


def _as_a_setting(plain: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(plain)
    def gelu(x: Any, approximate: bool = True) -> Any:
        return plain(x, current.now.gelu(approximate) if current.now else approximate)

    return gelu


# Outside a pass these change nothing. They must be in place before a user's file imports them.
nnx.RngStream.__call__ = _noting_draws(nnx.RngStream.__call__)
flax.core.Scope.make_rng = _noting_draws(flax.core.Scope.make_rng)
jax.nn.gelu = nnx.gelu = linen.gelu = linen.activation.gelu = _as_a_setting(jax.nn.gelu)
