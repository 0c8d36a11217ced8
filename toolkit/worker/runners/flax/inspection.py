"""Looks into the layers of a Flax model: their calls, their replay and their settings."""

from collections import Counter
from typing import Any

import jax

from ...failures import model_failure
from ...protocols import (
    Boundary,
    LayerCall,
    LayerSettings,
    Place,
    Scene,
    Stop,
)
from ...trees import tensors_in
from ..sources import assignment, caller, definition, is_users
from ..stepping import Steppable, noting
from .conventions import is_builtin, kind_of, settings_of
from .network import GELU, LIB, Values
from .replay import FlaxReplay
from .runner import FlaxRunner, Routed

_NARROW = "bfloat16", "float16"


class JaxRunner(FlaxRunner, Steppable):
    def adopt_layers(self, names: dict[str, str]) -> None:
        self._names = names

    def _dry_play(self, scene: Scene, call: Routed) -> None:
        def play(values: Values) -> None:
            self.play(scene, values, call, Counter())

        with self.playing(scene.seed):
            values = jax.device_put(self.values) if not self.model.is_traceable else None
            play(values) if values else jax.eval_shape(play, self.values)

    def list_places(self, scene: Scene, backward: bool) -> list[Place] | None:
        places: list[Place] = []
        try:
            self._dry_play(scene, noting(places))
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
        self._replay = FlaxReplay(self, scene, calls, backward, draws)
        return self._replay.next_stop()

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
        written = [
            f"{name.rpartition(' ')[2]}={float(f'{v:.6g}') if isinstance(v, float) else v!r}"
            for name, v in self._in_flax(layer, values).items()
        ]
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
