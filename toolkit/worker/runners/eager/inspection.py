"""Looks into the layers of a model: their calls, their replay and their plain attributes."""

from abc import abstractmethod
from functools import partial
from typing import Any

from ....core.arrays import Inputs
from ...protocols import Inspectable, LayerCall, LayerSettings, Stop
from ...trees import tensors_in
from .adapter import Adapter
from .replay import Replay, intercepted

_PLAIN = (bool, int, float, str)
_NOT_ARITHMETIC = ("training", "inplace")


class Inspecting(Adapter, Inspectable):
    model: Any

    @abstractmethod
    def _layers(self) -> dict[str, Any]: ...

    @abstractmethod
    def _forward(self, model: Any, inputs: Inputs, training: bool) -> list[Any]: ...

    def list_boundaries(
        self, inputs: Inputs, training: bool
    ) -> list[tuple[str, LayerCall, list[list[int]]]]:
        boundaries = []

        def shapes(value: Any) -> list[list[int]]:
            return [list(tensor.shape) for tensor in tensors_in(self.lib, value)]

        def call(which: LayerCall, forward: Any, args: Any, kwargs: Any) -> Any:
            boundaries.append(("enter", which, shapes((args, kwargs))))
            output = forward(*args, **kwargs)
            boundaries.append(("exit", which, shapes(output)))
            return output

        with intercepted(self._layers(), call):
            self._forward(self.model, inputs, training)
        return boundaries

    def replay(self, calls: list[LayerCall], inputs: Inputs, training: bool) -> Stop:
        forward = partial(self._forward, self.model, inputs, training)
        self._replay = Replay(self, self._layers(), calls, forward)
        return self._replay.next_stop()

    def resume(self, stand_ins: Stop | None) -> Stop:
        self._replay.go_on(stand_ins)
        return self._replay.next_stop()

    def read_settings(self, layer: str) -> LayerSettings:
        module, values = self._layers()[layer], {}
        holders = [*reversed(type(module).__mro__), module]
        for name, value in {k: v for holder in holders for k, v in vars(holder).items()}.items():
            items = list(value) if isinstance(value, (list, tuple)) else [value]
            public = not name.startswith("_") and name not in _NOT_ARITHMETIC
            if public and items and all(isinstance(item, _PLAIN) for item in items):
                # One framework holds as (3, 3) what another holds as 3.
                values[name] = items[0] if len(set(items)) == 1 else items
        return LayerSettings(type(module).__name__, not list(module.children()), values)

    def write_settings(self, layer: str, values: dict[str, Any]) -> None:
        module = self._layers()[layer]
        for name, value in values.items():
            old = getattr(module, name)
            if isinstance(value, list):
                value = tuple(value)
            elif isinstance(old, (list, tuple)) and not isinstance(value, str):
                value = (value,) * len(old)
            setattr(module, name, value)
