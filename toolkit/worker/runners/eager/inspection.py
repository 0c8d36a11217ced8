"""Looks into the layers of a model: their calls, their replay and their plain attributes."""

from functools import partial
from typing import Any

from ...failures import is_for_the_host, model_failure
from ...protocols import (
    Boundary,
    LayerCall,
    LayerSettings,
    Place,
    Ran,
    Scene,
    Stop,
)
from ...trees import outputs_in
from ..sources import assignment, definition, is_users
from ..stepping import Steppable, noting
from .loaded import Loaded
from .objective import Objective
from .replay import EagerReplay, intercepted
from .tracer import Tracer

_PLAIN = (bool, int, float, str, type(None))
_NOT_ARITHMETIC = ("training", "inplace")


class Inspecting(Loaded, Steppable):
    _names: dict[str, str] | None = None

    def adopt_layers(self, names: dict[str, str]) -> None:
        self._names = names

    def _layers(self) -> dict[str, Any]:
        modules = dict(self.model.named_modules())
        return {name: modules[own] for name, own in self._names.items()} if self._names else modules

    def _callees(self) -> dict[str, Any]:
        return self._layers() | {"": self._entry}

    def run(self, scene: Scene, trained: list[str] | None = None) -> Ran:
        def play() -> Ran:
            with self._playing(scene, backward=bool(trained)) as forward:
                found = outputs_in(self.lib, forward())
                outputs = {path: self.array(tensor) for path, tensor in found.items()}
                if trained:
                    if not any(found[path].requires_grad for path in trained):
                        raise RuntimeError("no output has a gradient")
                    self._backward([found[path] for path in trained])
                self.synchronize()
            gradients = self._input_gradients() if trained else {}
            return Ran(outputs, gradients, self.has_drawn(scene.seed))

        try:
            return self._tracking_if_it_can(play)
        except Exception as error:
            return Ran(failure=model_failure(error))

    def trace(self, scene: Scene, inside: list[str]) -> list[Boundary] | None:
        with self._playing(scene) as forward:
            return Tracer(self, self._callees(), inside).follow(forward)

    def _backward(self, outputs: list[Any]) -> None:
        if (loss := Objective(self)(outputs, None)).requires_grad:
            loss.backward()

    def list_places(self, scene: Scene, backward: bool) -> list[Place] | None:
        places: list[Place] = []
        try:
            with (
                self._playing(scene, backward) as forward,
                intercepted(self._callees(), noting(places)),
            ):
                outputs, length = outputs_in(self.lib, forward()), len(places)
                if backward and self.module == "torch":  # which has checkpointing
                    self._backward(list(outputs.values()))
                self.synchronize()
        except Exception as error:
            if is_for_the_host(error):
                raise
            return None
        recomputed = {layer for _, layer, _ in places[length:]}  # they cannot be cut
        return [place for place in places[:length] if place[1] not in recomputed]

    def replay(self, scene: Scene, calls: list[LayerCall], backward: bool, draws: bool) -> Stop:
        play = partial(self._playing, scene, backward)
        self._replay = EagerReplay(self, self._callees(), calls, play, draws)
        return self._replay.next_stop()

    def read_settings(self) -> dict[str, LayerSettings]:
        self._kept.restore()
        return {name: self._settings(module) for name, module in self._layers().items()}

    def _settings(self, module: Any) -> LayerSettings:
        base, values = self.lib.nn.Module.__mro__, {}
        holders = [*(kind for kind in reversed(type(module).__mro__) if kind not in base), module]
        held = {name: value for holder in holders for name, value in vars(holder).items()}
        if module is self.model:  # its layers read it, as they are made or as they run
            held |= {
                f"config.{n}": v for n, v in getattr(held.get("config"), "__dict__", {}).items()
            }
        for name, value in held.items():
            items = list(value) if isinstance(value, (list, tuple)) else [value]
            public = not name.rpartition(".")[2].startswith("_") and name not in _NOT_ARITHMETIC
            if public and items and all(isinstance(item, _PLAIN) for item in items):
                # One framework holds as (3, 3) what another holds as 3.
                values[name] = items[0] if len(set(items)) == 1 else items
        is_builtin = (
            type(module).__module__.startswith(f"{self.module}.") and type(module) not in base
        )
        return LayerSettings(type(module).__name__, not list(module.children()), values, is_builtin)

    def write_settings(self, layer: str, values: dict[str, Any]) -> None:
        module = self._layers()[layer]
        for name, value in values.items():
            if name.startswith("config."):
                vars(module.config)[name.removeprefix("config.")] = value
                continue
            old = getattr(module, name)
            if isinstance(value, list):
                value = tuple(value)
            elif isinstance(old, (list, tuple)) and isinstance(value, (int, float)):
                value = (value,) * len(old)
            self._kept.set(module, name, value)

    def source_of(self, layer: str, name: str | None) -> str | None:
        module = self._layers()[layer]
        own = next(own for own, other in self.model.named_modules() if other is module)
        lines = [name and assignment(self.lib, module, name), self._births.get(id(module))]
        while own:  # up to the first holder that the user wrote
            own, _, part = own.rpartition(".")
            holder = dict(self.model.named_modules())[own]
            lines.append(assignment(self.lib, holder, part))
        code = definition(module.forward)
        lines.insert(0 if name is None and code and is_users(self.lib, code) else len(lines), code)
        return next(filter(None, lines), None)
