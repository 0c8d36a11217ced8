"""Looks into the layers of a Flax model: their calls, their replay and their settings."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ....core.arrays import Array, Tensors
from ...failures import model_failure
from ...models import seed_generators
from ...protocols import (
    Boundary,
    Cut,
    Drawn,
    Inspectable,
    LayerCall,
    LayerSettings,
    Place,
    Scene,
    Stop,
)
from ...trees import map_tensors, outputs_in, tensors_in
from ..eager.objective import pattern
from ..eager.sources import assignment, caller, definition, is_users
from ..stepping import Stepping, replaced, untied
from .conventions import is_builtin, kind_of, settings_of
from .network import GELU, LIB, Values, current, is_float
from .runner import FlaxRunner

_NARROW = "bfloat16", "float16"

Routed = Callable[[LayerCall, Any, Any, Any], Any]  # gets a call, its forward and its arguments


class JaxRunner(FlaxRunner, Inspectable):
    lib = LIB
    _names: dict[str, str] | None = None

    def adopt_layers(self, names: dict[str, str]) -> None:
        self._names = names

    def _layers(self) -> dict[str, str]:
        """Return its own name for each that the host uses."""
        return self._names or {name: name for name in self.model.network.modules}

    def seed(self, seed: int) -> None:
        """Keys are values, so a pass goes on with those that it has."""
        seed_generators(seed)
        self._keys = current.keys

    def has_drawn(self, seed: int) -> bool:
        return current.keys > self._keys

    def play(self, scene: Scene, values: Values, call: Routed, counts: Counter[str]) -> Values:
        """Route each layer's call. The model itself takes and returns the channels first."""
        model, how = self.model, self.how(scene.mode, scene.seed)
        known = {own: name for name, own in self._layers().items() if own}
        if scene.before is not None:
            values = model.run(values, model.arguments(self.tensors(scene.before)), how)[1]
        runs: list[Values] = []  # what each has left. All but the first are further draws.

        def watch(own: str, forward: Any, args: Any, kwargs: Any) -> Any:
            if own not in known:
                return forward(*args, **kwargs)
            counts[known[own]] += 1
            return call((known[own], counts[known[own]]), forward, args, kwargs)

        def whole(tensors: Any) -> Any:
            this = replace(how, watch=watch, seed=how.seed + len(runs))
            output, left, _ = model.run(values, model.arguments(tensors), this)
            runs.append(left)
            own, turned = outputs_in(LIB, output), model.outputs(output)
            shown = {id(own[path]): turned[path] for path in own}
            return map_tensors(LIB, output, lambda tensor: shown.get(id(tensor), tensor))

        whole.__wrapped__ = type(model.network.model).__call__  # type: ignore[attr-defined]
        counts[""] = 1
        call(("", 1), whole, (self.tensors(scene.inputs),), {})
        return runs[0]

    def _dry_play(self, scene: Scene, call: Routed) -> None:
        def play(values: Values) -> None:
            self.play(scene, values, call, Counter())

        with self.playing(scene.seed):
            values = jax.device_put(self.values) if not self.model.is_traceable else None
            play(values) if values else jax.eval_shape(play, self.values)

    def list_places(self, scene: Scene, backward: bool) -> list[Place] | None:
        places: list[Place] = []

        def call(which: LayerCall, forward: Any, args: Any, kwargs: Any) -> Any:
            places.append(("enter", *which))
            output = forward(*args, **kwargs)
            places.append(("exit", *which))
            return output

        try:
            self._dry_play(scene, call)
        except Exception as error:
            model_failure(error)
            return None
        return places

    def narrowings(self, scene: Scene) -> dict[str, tuple[str, str | None]]:
        found: dict[str, tuple[str, str | None]] = {}

        def call(which: LayerCall, forward: Any, args: Any, kwargs: Any) -> Any:
            known, output = len(found), forward(*args, **kwargs)
            given, made = (
                {t.dtype.name for t in tensors_in(LIB, v)} for v in ((args, kwargs), output)
            )
            if (narrow := set(_NARROW) & (made - given)) and len(found) == known:
                found[which[0]] = narrow.pop(), self.source_of(which[0], None) or caller(LIB)
            return output

        self._dry_play(scene, call)
        return found

    def trace(self, scene: Scene, inside: list[str]) -> list[Boundary] | None:
        return None

    def replay(self, scene: Scene, calls: list[LayerCall], backward: bool, draws: bool) -> Stop:
        self._replay = Replay(self, scene, calls, backward, draws)
        return self._replay.next_stop()

    def resume(self, cuts: list[Cut] | None) -> Stop:
        return self._replay.resume(cuts)

    def draw(self, wanted: list[Drawn], seed: int) -> list[Array]:
        return self._replay.draw(wanted, seed)

    def end_replay(self) -> None:
        self._replay.end()
        del self._replay

    def read_settings(self) -> dict[str, LayerSettings]:
        modules, found = self.model.network.modules, {}
        parents = {name.rpartition(".")[0] for name in modules if name}
        for name, own in self._layers().items():
            values = {key: one.value for key, one in settings_of(modules[own]).items()}
            gelu = self.model.gelus.get(own)
            found[name] = LayerSettings(
                kind_of(modules[own]),
                own not in parents,
                values,
                is_builtin(modules[own]),
                {GELU: (not gelu[0], gelu[0])} if gelu else {},
            )
        return found

    def _in_flax(self, layer: str, values: dict[str, Any]) -> dict[str, Any]:
        """Return attributes. A value that the layer has anyway stays in the form that it has."""
        module = self.model.network.modules[self._layers()[layer]]
        settings, found = settings_of(module), {GELU: values[GELU]} if GELU in values else {}
        for name in values.keys() & settings.keys():
            attribute, is_own = settings[name].attribute, settings[name].value == values[name]
            own = getattr(module, attribute)
            found[attribute] = own if is_own else settings[name].to_flax(values[name])
        return found

    def write_settings(self, layer: str, values: dict[str, Any]) -> None:
        self.patched.setdefault(self._layers()[layer], {}).update(self._in_flax(layer, values))

    def spell(self, layer: str, values: dict[str, Any]) -> str | None:
        written = (
            f"{name.rpartition(' ')[2]}={f'{value:.6g}' if isinstance(value, float) else repr(value)}"
            for name, value in self._in_flax(layer, values).items()
        )
        return f"in Flax, write {', '.join(written)}"

    def source_of(self, layer: str, name: str | None) -> str | None:
        network, own = self.model.network, self._layers()[layer]
        if name == GELU:
            return self.model.gelus[own][1]
        module = network.modules[own]
        lines = [name and assignment(LIB, module, name), network.births.get(own)]
        code = definition(type(module).__call__) if callable(module) else None
        lines.insert(0 if name is None and code and is_users(LIB, code) else len(lines), code)
        return next(filter(None, lines), None)


class Replay(Stepping):
    """JAX has no gradient halfway through a pass. So a second one repeats the cuts of the first.

    The last stop then brings all gradients, each summed over the stops that sent one back.
    """

    def __init__(
        self, runner: JaxRunner, scene: Scene, calls: list[LayerCall], backward: bool, draws: bool
    ) -> None:
        self._runner, self._scene, self._backward = runner, scene, backward
        self._script: list[list[Cut] | None] = []
        self._stand_ins: Values = {}  # by the key of their gradient
        self._tracked: dict[str, Cut] = {}
        self._sent: Any = None  # in the second pass, what its gradients are of
        super().__init__(runner, calls, draws)

    def _pass(self) -> None:
        runner, scene = self._runner, self._scene
        with runner.playing(scene.seed):
            parameters, rest = runner.split(runner.values)
            self._counts = Counter()
            after = runner.play(scene, parameters | rest, self._call, self._counts)
            runner.left = {name: np.asarray(after[name]) for name in rest}
            if self._backward:
                self._differentiate(parameters, rest)

    def _differentiate(self, parameters: Values, rest: Values) -> None:
        def total(parameters: Values, tracked: Values, stand_ins: Values, rest: Values) -> Any:
            self._stand_ins = stand_ins | tracked
            self._stops, self._sent = 0, jnp.zeros(())
            self._runner.play(self._scene, parameters | rest, self._call, Counter())
            return self._sent

        leaves = {key: self._stand_ins[key] for key in self._tracked}
        of_weights, arrived = self._runner.jit(jax.grad(total, (0, 1)))(parameters, leaves, self._stand_ins, rest)
        self._runner.keep_gradients(of_weights)
        for key, cut in self._tracked.items():
            values, gradient = (self._runner.array(one[key]) for one in (leaves, arrived))
            self._gradients[key] = _turned(gradient * untied(values), cut)

    def _stop(self, place: Place, tensors: list[Any], source: str | None) -> list[Any] | None:
        if self._sent is None:
            return super()._stop(place, tensors, source)
        cuts, self._stops = self._script[self._stops], self._stops + 1
        seed_generators(self._stops)
        if cuts is None:
            return None
        for cut in (cut for cut in cuts if is_float(tensors[cut.slot])):
            tensor = _turned(tensors[cut.slot], cut)
            self._sent += (tensor * pattern(tensor.shape, cut.key).astype(tensor.dtype)).sum()
        return replaced(tensors, cuts, [self._stand_ins[f"{self._stops}.{c.key}"] for c in cuts])

    def _shown(self, tensor: Any) -> Array:
        is_key = jnp.issubdtype(tensor.dtype, jax.dtypes.prng_key)
        return np.empty(0) if is_key else self._runner.array(tensor)

    def _is_tracked(self, tensor: Any) -> bool:
        return self._backward and is_float(tensor)

    def _send_back(self, tensors: Sequence[Any], cuts: list[Cut] | None) -> Tensors:
        self._script.append(cuts and [replace(cut, values=None) for cut in cuts])
        return {}

    def _stand_in(self, tensor: Any, cut: Cut, own: Array) -> Any:
        if cut.values is not None:
            values = cut.values.transpose(np.argsort(cut.axes)) if cut.axes else cut.values
            tensor = jnp.asarray(values.astype(tensor.dtype))
        if self._backward:
            self._stand_ins[key := f"{self._stops}.{cut.key}"] = tensor
            self._tracked |= {key: cut} if cut.tracked and is_float(tensor) else {}
        return tensor


def _turned(tensor: Any, cut: Cut) -> Any:
    return tensor.transpose(cut.axes) if cut.axes else tensor
