"""A Linen module, with the variables that it came with or else those of its `init`."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any

import jax
from flax import linen
from flax.traverse_util import flatten_dict, unflatten_dict

from ...trees import Arguments
from ..sources import caller
from .network import LIB, Network, Pass, Values

_PARAMS = "params"  # also the stream from which any other that a layer asks for is drawn
_RECORDS = "intermediates", "losses"  # collections that only gather what a pass has made


class LinenNetwork(Network):
    def __init__(self, model: Any, variables: Mapping[str, Any] | None, line: str) -> None:
        is_bare = variables is not None and _PARAMS not in variables
        self.model, self._line = model, line
        self._given = {_PARAMS: variables} if is_bare else variables

    def prepare(self, arguments: Arguments, seed: int, is_abstract: bool = False) -> None:
        self.modules, self.births = {"": self.model}, {"": self._line}
        model, kwargs = self._in_mode(Pass(True, seed, lambda *_: None))
        init = partial(model.init, jax.random.key(seed), *arguments[0], **arguments[1], **kwargs)
        with self._noting_births():
            variables = jax.eval_shape(init) if is_abstract or self._given else init()
        found = flatten_dict(linen.meta.unbox(self._given or variables))
        kept = {path: value for path, value in found.items() if path[0] not in _RECORDS}
        self._paths = {".".join(path[1:]): path for path in kept}
        self.values = {name: kept[path] for name, path in self._paths.items()}
        self.parameters = [name for name, path in self._paths.items() if path[0] == _PARAMS]
        self.statistics = [name for name, path in self._paths.items() if path[0] == "batch_stats"]

    @contextmanager
    def _noting_births(self) -> Iterator[None]:
        def noting(module: Any) -> None:
            plain(module)
            if module.scope is not None and (name := ".".join(module.path)) not in self.modules:
                self.modules[name], self.births[name] = module, caller(LIB, module)

        plain, linen.Module.__post_init__ = linen.Module.__post_init__, noting
        try:
            yield
        finally:
            linen.Module.__post_init__ = plain

    def _in_mode(self, how: Pass) -> tuple[Any, dict[str, bool]]:
        """A flag that is both a field and an argument may be given only once."""
        fields = [f.name for f in dataclasses.fields(self.model)]
        set_fields = how.flags(name for name in fields if getattr(self.model, name) is not None)
        given = how.flags(inspect.signature(self.model.__call__).parameters.keys() - set_fields)
        return self.model.clone(**how.flags(set(fields) - given.keys())), given

    def apply(self, values: Values, arguments: Arguments, how: Pass) -> tuple[Any, Values]:
        running: list[Any] = []

        def intercept(method: Any, args: Any, kwargs: Any, context: Any) -> Any:
            if (module := context.module).scope is None:
                return method(*args, **kwargs)
            how.override(name := ".".join(module.path), module)
            if context.method_name != "__call__" or (running and running[-1] is module):
                return method(*args, **kwargs)  # the second is `super()`
            running.append(module)
            try:
                forward = _repeatable(module, method, context.orig_method)
                return how.route(name, module, forward, args, kwargs)
            finally:
                running.pop()

        model, flags = self._in_mode(how)
        with linen.intercept_methods(intercept):
            output, changed = model.apply(
                unflatten_dict({self._paths[name]: value for name, value in values.items()}),
                *arguments[0],
                **arguments[1],
                **flags,
                rngs={_PARAMS: jax.random.key(how.seed)},
                mutable=list({path[0] for path in self._paths.values()} - {_PARAMS}),
            )
        after = flatten_dict(changed)
        return output, {name: after.get(self._paths[name], old) for name, old in values.items()}

    def variance(self, norm: Any) -> Any:
        return norm.get_variable("batch_stats", "var")

    def set_variance(self, norm: Any, values: Any) -> None:
        norm.put_variable("batch_stats", "var", values)


def _repeatable(module: Any, method: Callable[..., Any], original: Any) -> Callable[..., Any]:
    """A compact method names its layers as it goes, so a second run must start afresh."""
    has_run = False

    @wraps(getattr(original, "func", original))
    def forward(*args: Any, **kwargs: Any) -> Any:
        nonlocal has_run
        if has_run:
            object.__setattr__(module, "scope", module.scope.rewound())
            module._state.autoname_cursor.clear()
        has_run = True
        return method(*args, **kwargs)

    return forward
