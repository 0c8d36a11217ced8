"""A user's Flax model behind PyTorch's ways: its three modes, and the channels first."""

import inspect
import math
from collections import OrderedDict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen, nnx
from jax.extend.core import get_opaque_trace_state

from ....core.arrays import Inputs, arrays_of, map_inputs
from ....core.errors import InputError
from ...failures import blame_user, input_failure, model_failure
from ...models import build_from_file
from ...protocols import INPUT, Mode, ModelSpec
from ...trees import Arguments, as_arguments, outputs_in
from ..sources import caller, definition
from .conventions import flax_class
from .network import FLAGS, GELU, LIB, Network, Pass, Values, current, is_float
from .of_linen import LinenNetwork
from .of_nnx import NnxNetwork, births

_REMEDY = (
    "This side needs a function without arguments that returns an nnx.Module, a Linen module, or "
    "a Linen module and its variables; --model and --candidate-model give each side its own."
)
_UNTRACEABLE = jax.errors.JAXTypeError, jax.errors.JAXIndexError

Watch = Callable[[str, Callable[..., Any], Any, Any], Any]  # gets a layer, its forward, arguments


@dataclass(frozen=True)
class How:
    mode: Mode = "eval"
    seed: int = 0
    overrides: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    watch: Watch | None = None
    is_native: bool = False  # as the user runs it: BatchNorm's variance is not corrected
    sees: Callable[[str, Any, Any, Any], None] = lambda *_: None  # each call, in transforms too


def build_network(spec: ModelSpec, seed: int) -> Network:
    with births() as made:
        built = build_from_file(spec, seed, _REMEDY)
    module, variables = built if isinstance(built, tuple) and len(built) == 2 else (built, None)
    if isinstance(built, nnx.Module) and callable(built):
        return NnxNetwork(built, made)
    if isinstance(module, linen.Module) and isinstance(variables, (Mapping, type(None))):
        if module.scope is not None:
            module, variables = module.unbind()
        return LinenNetwork(module, variables, definition(type(module).__call__) or "")
    kind = f"{type(built).__module__}.{type(built).__name__}"
    raise InputError(f"{spec.path}:{spec.function} returned a {kind}. {_REMEDY}")


class Model:
    """`turned` names what it has with the channels last: the input, and outputs by their paths."""

    def __init__(self, spec: ModelSpec, seed: int) -> None:
        if spec.example is None:
            raise InputError("JAX is a side of `compare` and `bisect` only.")
        self.network = build_network(spec, seed)
        self._call = type(self.network.model).__call__
        taken = list(inspect.signature(self._call).parameters.values())[1:]
        self._inputs = SimpleNamespace(forward=lambda: None)
        self._inputs.forward.__signature__ = inspect.Signature(
            [one for one in taken if one.name not in ("rngs", *FLAGS)]
        )
        self.input_names = list(self._inputs.forward.__signature__.parameters)
        self._rank = max((a.ndim for a in arrays_of(spec.example) if is_float(a)), default=0)
        self.turned, self.turnable, self.doubtful = set[str](), list[str](), list[str]()
        self.called: list[str] = []
        self.gelus: dict[str, tuple[bool, str | None]] = {}  # a layer's `approximate`, and its line
        self.in_training: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {}
        self.obeys_training, self.is_traceable = any(one.name in FLAGS for one in taken), True
        with blame_user(*input_failure(spec.example)):
            self._choose_input_order(spec.example, seed, INPUT in spec.flipped)
            self.network.prepare(self.arguments(spec.example), seed)
            self._survey(spec.example, spec.flipped)

    def _choose_input_order(self, example: Inputs, seed: int, is_flipped: bool) -> None:
        """Take the first order in which it runs. Linen fits its weights to either."""
        if self._rank < 3:
            return
        orders = [{INPUT}, set()] if self._rank > 3 else [set(), {INPUT}]
        tried = [self._try(order, example, seed) for order in orders]
        (_, first), (_, second) = tried
        if first is not None and second is not None:
            self.turnable.append(INPUT)
            self.doubtful += [INPUT] if first == second else []
            self.turned = orders[is_flipped]
        else:  # if it fails both ways, the further failure is the one to tell
            reach = [math.inf if shapes is not None else calls for calls, shapes in tried]
            self.turned = orders[reach[1] > reach[0]]

    def _try(self, order: set[str], example: Inputs, seed: int) -> tuple[int, Values | None]:
        """Return how many layers it has entered, and its tensors' shapes unless it has failed."""
        self.turned, entered = order, []
        try:
            try:
                self.network.prepare(self.arguments(example), seed, is_abstract=True)
            except _UNTRACEABLE:
                self.network.prepare(self.arguments(example), seed)
            self.dry_run(example, How(sees=lambda layer, *_: entered.append(layer)))
        except Exception as error:
            model_failure(error)
            return len(entered), None
        return len(entered), {name: one.shape for name, one in self.network.values.items()}

    def dry_run(self, example: Inputs, how: How) -> dict[str, Any]:
        """Return the outputs, of which only the shapes are computed if that is possible."""

        def outputs(values: Values) -> dict[str, Any]:
            return OrderedDict(self.outputs(self.run(values, self.arguments(example), how)[0]))

        with suppress(*_UNTRACEABLE):
            return dict(jax.eval_shape(outputs, self.network.values))
        self.is_traceable = False
        return outputs({n: jnp.ones(v.shape, v.dtype) for n, v in self.network.values.items()})

    def _survey(self, example: Inputs, flipped: list[str]) -> None:
        norms = {name.rpartition(".")[0] for name in self.network.statistics}
        found = {}

        def note(layer: str, module: Any, args: Any, kwargs: Any) -> None:
            self.called.append(layer)
            own = {name: flag for name, flag in vars(module).items() if name in FLAGS}
            if layer in norms:
                given = _bound(module, args, kwargs).arguments
                found[layer] = own, {name: given[name] for name in given if name in FLAGS}
            self.obeys_training |= bool(own) and layer not in norms

        self.is_traceable, outputs = True, dict[str, Any]()
        # What fails here fails again in a stage, which can then name the layer.
        with suppress(Exception):
            self.dry_run(example, How("train", sees=note, is_native=True))
        with suppress(Exception):
            outputs = self.dry_run(example, How(is_native=True))
        self.in_training = found
        for path, output in ((f"output {p}", o) for p, o in outputs.items() if o.ndim > 2):
            self.turnable.append(path)
            self.doubtful += [path] if len(set(output.shape[1:])) == 1 else []
            if (INPUT in self.turned and output.ndim == self._rank) != (path in flipped):
                self.turned.add(path)

    def arguments(self, tensors: Any) -> Arguments:
        """Return what the model takes for these inputs, or for tensors in their place."""

        def turn(tensor: Any) -> Any:
            is_image = INPUT in self.turned and tensor.ndim == self._rank and is_float(tensor)
            return jnp.moveaxis(tensor, 1, -1) if is_image else jnp.asarray(tensor)

        return as_arguments(self._inputs, map_inputs(tensors, turn))

    def run(self, values: Values, arguments: Arguments, how: How) -> tuple[Any, Values, bool]:
        """Return what the model returns, the values afterwards, and whether it drew numbers."""
        level, running = get_opaque_trace_state(), [""]

        def route(layer: str, module: Any, forward: Any, args: Any, kwargs: Any) -> Any:
            how.sees(layer, module, args, kwargs)
            if how.mode == "steady" and layer in self.in_training:
                args, kwargs = self._as_in_training(layer, module, args, kwargs)
            if how.mode != "eval" and not how.is_native and _is_batch_norm(module):
                forward = partial(self._unbiased, module, forward)
            running.append(layer)
            try:
                # Within a transform there are no values, so such a call is its caller's code.
                if how.watch and get_opaque_trace_state() == level:
                    return how.watch(layer, forward, args, kwargs)
                return forward(*args, **kwargs)
            finally:
                running.pop()

        def gelu(approximate: bool) -> bool:
            if running[-1] not in self.gelus:
                self.gelus[running[-1]] = approximate, caller(LIB)
            return bool(how.overrides.get(running[-1], {}).get(GELU, approximate))

        outer, keys = current.now, current.keys
        current.now = Pass(how.mode == "train", how.seed, route, how.overrides, gelu)
        try:
            output, after = self.network.apply(values, arguments, current.now)
        finally:
            current.now = outer
        return output, after, current.keys > keys

    def outputs(self, output: Any) -> dict[str, Any]:
        """Return the tensors in what the model has returned, with the channels first."""
        found = outputs_in(LIB, output)
        turned = (path for path in found if f"output {path}" in self.turned)
        return found | {path: jnp.moveaxis(found[path], -1, 1) for path in turned}

    def _as_in_training(self, layer: str, module: Any, args: Any, kwargs: Any) -> Arguments:
        own, given = self.in_training[layer]
        vars(module).update(own)
        (bound := _bound(module, args, kwargs)).arguments.update(given)
        return bound.args[1:], bound.kwargs

    def _unbiased(self, norm: Any, forward: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
        """Keep the running variance as PyTorch does, which no setting of Flax's can."""
        old, output = self.network.variance(norm), forward(x, *args, **kwargs)
        new = self.network.variance(norm)
        share = (new - norm.momentum * old) / max(x.size // old.size - 1, 1)
        self.network.set_variance(norm, jnp.where(new == old, new, new + share))
        return output


def _bound(module: Any, args: Any, kwargs: Any) -> inspect.BoundArguments:
    return inspect.signature(type(module).__call__).bind(module, *args, **kwargs)


def _is_batch_norm(module: Any) -> bool:
    """With a `__call__` of the user's, the variance is the user's matter."""
    code = inspect.unwrap(type(module).__call__).__module__
    return flax_class(module) == "BatchNorm" and code.startswith("flax.")
