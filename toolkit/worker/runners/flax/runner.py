"""Runs, trains and times a Flax model."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ....core.arrays import Array, Inputs, Output, Tensors, arrays_of, map_inputs
from ....core.errors import InputError
from ...failures import blame_user, input_failure, model_failure
from ...models import seed_generators
from ...protocols import (
    LayerCall,
    Mode,
    Ran,
    Scene,
    StepOutput,
    TrainingBatch,
    Tried,
)
from ...stopwatch import Block, time_block
from ...trees import map_tensors, outputs_in
from . import steps
from .conventions import flax_class, settings_of
from .loaded import LoadedFlax
from .model import How
from .network import LIB, Values, current, is_float

_IN_HASTE = {"xla_backend_optimization_level": 0}

Routed = Callable[[LayerCall, Any, Any, Any], Any]  # gets a call, its forward and its arguments


class FlaxRunner(LoadedFlax):
    lib = LIB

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

    def how(self, mode: Mode, seed: int = 0) -> How:
        """Round eps as PyTorch's side does, and let no layer's `dtype` undo the widening."""
        overrides: dict[str, dict[str, Any]] = {}
        for layer, module in self.model.network.modules.items():
            own = overrides[layer] = {}
            if eps := settings_of(module).get("eps"):
                own[eps.attribute] = eps.value
            dtype = vars(module).get("dtype")
            if self.dtype == "float64" and dtype is not None and _is_float_type(dtype):
                own["dtype"] = jnp.float64
            own |= self.patched.get(layer, {})
        return How(mode, seed, overrides)

    @contextmanager
    def playing(self, seed: int = 0) -> Iterator[None]:
        seed_generators(seed)
        with jax.enable_x64(True) if self.dtype == "float64" else nullcontext():
            yield

    def tensors(self, inputs: Inputs) -> Any:
        dtype = jnp.dtype(self.dtype)
        return map_inputs(inputs, lambda a: jnp.asarray(a.astype(dtype) if is_float(a) else a))

    def split(self, values: Values) -> tuple[Values, Values]:
        """Return the parameters and the rest, on the device."""
        rest = jax.device_put(dict(values))
        return {name: rest.pop(name) for name in self.model.network.parameters}, rest

    def jit(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Float64 is compiled in haste. Any other dtype runs as the user's would."""
        options = _IN_HASTE if self.dtype == "float64" else None
        return jax.jit(function, compiler_options=options) if self.model.is_traceable else function

    def _compute(
        self, scene: Scene, trained: list[str] | None, labels: Array | None = None
    ) -> steps.Computed:
        key = scene.mode, str(trained), str(self.patched)
        if not (work := self._compiled.get(key)):
            work = partial(steps.compute, self.model, self.how(scene.mode), trained)
            work = self._compiled[key] = self.jit(work)
        with self.playing(scene.seed):
            parameters, rest = self.split(self.values)
            before = None if scene.before is None else self.tensors(scene.before)
            found: steps.Computed = work(
                parameters,
                rest,
                _in_order(self.tensors(scene.inputs)),
                _in_order(before),
                labels,
                np.uint32(scene.seed),
            )
            self.left = {name: np.asarray(value) for name, value in found.rest.items()}
            self.keep_gradients(found.gradients)
            return found

    def run(self, scene: Scene, trained: list[str] | None = None) -> Ran:
        try:
            found = self._compute(scene, trained or None)
        except Exception as error:
            return Ran(failure=model_failure(error))
        outputs = {path: self.array(tensor) for path, tensor in found.outputs.items()}
        return Ran(outputs, self._of_inputs(found), bool(found.has_drawn))

    def _of_inputs(self, found: steps.Computed) -> Tensors:
        return {f"input[{at}]": self.array(one) for at, one in enumerate(found.input_gradients)}

    def _report(self, found: steps.Computed) -> Output:
        paths = (path for path in self._paths or found.outputs if path in found.outputs)
        arrays = [self.array(found.outputs[path]) for path in paths]
        return arrays[0] if len(arrays) == 1 else arrays

    def infer(self, inputs: Inputs) -> Output:
        return self._report(self._compute(Scene(inputs), None))

    def check_input(self, inputs: Inputs, mode: Mode) -> Tried:
        with blame_user(*input_failure(inputs)):
            outputs = self.model.dry_run(inputs, How(mode))
        if not outputs:
            raise InputError("The model returns no tensor, so there is nothing to compare.")
        samples = next(len(array) for array in arrays_of(inputs) if array.ndim)
        floats = {path: one.shape for path, one in outputs.items() if is_float(one) and one.size}
        return Tried(
            {path: list(tensor.shape) for path, tensor in outputs.items()},
            {p: s[1] for p, s in floats.items() if len(s) == 2 and s[0] == samples and s[1] > 1},
            bool(floats),
            self.model.obeys_training,
        )

    def calibrate(self, inputs: Inputs) -> None:
        modules = self.model.network.modules.items()
        norms = {name: {"momentum": 0.0} for name, m in modules if flax_class(m) == "BatchNorm"}
        if norms:
            patched, self.patched = self.patched, norms
            try:
                with blame_user(*input_failure(inputs)):
                    self._compute(Scene(inputs, "steady"), None)
            finally:
                self.patched = patched
            self.values |= self.left

    def start_training(self, learning_rate: float) -> None:
        self._adam = steps.Adam(learning_rate)

    def differentiate(self, batch: TrainingBatch) -> StepOutput:
        found = self._compute(Scene(batch.inputs, "steady"), self._paths or [], batch.labels)
        self.values |= self.left
        gradients = self._of_inputs(found) if batch.tracks_inputs else {}
        return StepOutput(self._report(found), self.array(found.loss).item(), gradients)

    def update(self) -> None:
        self.update_some([self.views[name].name for name in self.gradients], remember=True)

    def update_some(self, names: list[str], remember: bool) -> Tensors:
        chosen = [
            own for name in names if (own := self._own[name]) in self.model.network.parameters
        ]
        gradients = {own: self.gradients.pop(own) for own in chosen if own in self.gradients}
        with self.playing():
            changes = self._adam.changes(gradients, remember)
        found = {}
        for own in chosen:
            before = self.values[own]
            self.values[own] = (before + np.asarray(changes.get(own, 0))).astype(before.dtype)
            found[self.views[own].name] = self.array(
                self.views[own].shown(self.values[own] - before)
            )
        return found

    def stage_training(self, batch: TrainingBatch) -> None:
        arguments = self.model.arguments(self.tensors(batch.inputs))
        self._step = steps.training(
            self.model, self._paths, self._adam.optimizer, self.split(self.values), arguments, batch
        )

    def stage_inference(self, inputs: Inputs) -> None:
        arguments = self.model.arguments(self.tensors(inputs))
        self._step = steps.inference(self.model, jax.device_put(self.values), arguments)

    def compile_seconds(self) -> float | None:
        return self._step.compile_s if self._step else None

    def time_block(self, calls: int) -> Block:
        assert self._step
        return time_block(self._step.phases, lambda: None, calls)


def _is_float_type(dtype: Any) -> bool:
    try:
        return bool(jnp.issubdtype(dtype, jnp.floating))
    except TypeError:
        return False


def _in_order(tensors: Any) -> Any:
    """JAX would sort a plain dict."""
    return OrderedDict(tensors) if isinstance(tensors, dict) else tensors
