"""An NNX model. Each pass runs a fresh copy, so nothing of it stays."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from ...trees import Arguments
from ..sources import caller
from .network import FLAGS, LIB, Network, Pass, Values, current

_NAME = "_samerun_layer"  # an attribute, so that it survives the copies that transforms make


@contextmanager
def births() -> Iterator[dict[int, str | None]]:
    """Yield a dict that gains each module that is made, with the line that makes it."""
    made: dict[int, str | None] = {}
    meta = type(nnx.Module)

    def noting(kind: Any, *args: Any, **kwargs: Any) -> Any:
        made[id(module := plain(kind, *args, **kwargs))] = caller(LIB)
        return module

    plain, meta.__call__ = meta.__call__, noting
    try:
        yield made
    finally:
        meta.__call__ = plain


def _dotted(path: Any) -> str:
    return ".".join(map(str, path))


def _held(leaf: Any) -> Any:
    return leaf.get_value() if isinstance(leaf, nnx.Variable) else leaf


def _route_calls(kind: Any) -> None:
    plain = kind.__call__

    @wraps(plain)
    def call(module: Any, *args: Any, **kwargs: Any) -> Any:
        forward, how = partial(plain, module), current.now
        if not (how and type(module) is kind and _NAME in vars(module)):  # or it is `super()`
            return forward(*args, **kwargs)
        return how.route(vars(module)[_NAME], module, forward, args, kwargs)

    if _NAME not in vars(kind):
        kind.__call__ = call
        setattr(kind, _NAME, None)


class NnxNetwork(Network):
    def __init__(self, model: Any, made: dict[int, str | None]) -> None:
        self.model = model
        self.modules = {_dotted(path): module for path, module in nnx.iter_modules(model)}
        self.births = {name: made.get(id(module)) for name, module in self.modules.items()}
        for name, module in self.modules.items():
            setattr(module, _NAME, name)
            if callable(module):
                _route_calls(type(module))
        self._graph, state = nnx.split(model)
        self._leaves = dict(nnx.to_flat_state(state))
        leaves = {
            _dotted(path): leaf
            for path, leaf in self._leaves.items()
            if hasattr(_held(leaf), "shape") and not isinstance(leaf, nnx.RngState)
        }
        self.values = {name: _held(leaf) for name, leaf in leaves.items()}
        self.parameters = [n for n, leaf in leaves.items() if isinstance(leaf, nnx.Param)]
        self.statistics = [n for n, leaf in leaves.items() if isinstance(leaf, nnx.BatchStat)]

    def prepare(self, arguments: Arguments, seed: int, is_abstract: bool = False) -> None:
        return

    def apply(self, values: Values, arguments: Arguments, how: Pass) -> tuple[Any, Values]:
        def leaf(path: Any) -> Any:
            old = self._leaves[path]
            new = values.get(_dotted(path), _held(old))
            if isinstance(old, nnx.RngCount):
                new = new + (jnp.uint32(how.seed) << 16)
            return old.replace(new) if isinstance(old, nnx.Variable) else new

        state = {path: leaf(path) for path in self._leaves}
        model = nnx.merge(self._graph, nnx.from_flat_state(state), copy=True)
        (type(model).train if how.is_training else type(model).eval)(model)
        for _, module in nnx.iter_modules(model):
            own = [n for n, flag in vars(module).items() if isinstance(flag, bool) and FLAGS.get(n)]
            vars(module).update(how.flags(own))  # which Flax's two methods do not know
            how.override(vars(module)[_NAME], module)
        names = inspect.signature(type(model).__call__).parameters
        more = {"rngs": nnx.Rngs(jax.random.key(how.seed))} if "rngs" in names else {}
        output = model(*arguments[0], **arguments[1], **how.flags(names), **more)
        after = {_dotted(path): _held(one) for path, one in nnx.to_flat_state(nnx.state(model))}
        return output, {name: after.get(name, old) for name, old in values.items()}

    def variance(self, norm: Any) -> Any:
        return norm.var[...]

    def set_variance(self, norm: Any, values: Any) -> None:
        norm.var[...] = values
