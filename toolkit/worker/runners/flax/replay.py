"""A replay of a Flax model."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ....core.arrays import Array, Tensors
from ...models import seed_generators
from ...protocols import (
    Cut,
    LayerCall,
    Place,
    Scene,
)
from ..eager.objective import pattern
from ..stepping import Stepping, replaced, untied
from .network import Values, is_float
from .runner import FlaxRunner


class FlaxReplay(Stepping):
    """JAX has no gradient halfway through a pass. So a second one repeats the cuts of the first.

    The last stop then brings all gradients, each summed over the stops that sent one back.
    """

    def __init__(
        self, runner: FlaxRunner, scene: Scene, calls: list[LayerCall], backward: bool, draws: bool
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
        of_weights, arrived = self._runner.jit(jax.grad(total, (0, 1)))(
            parameters, leaves, self._stand_ins, rest
        )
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
