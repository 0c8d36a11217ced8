"""JAX as a side. Its state lies in NumPy arrays, and each pass is a pure function of those."""

import os
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import flax
import jax
import jax.numpy as jnp
import numpy as np

from ....core.arrays import Array, Inputs, Output, Tensors, arrays_of, map_inputs
from ....core.errors import InputError
from ...failures import blame_user, input_failure, model_failure
from ...models import seed_generators
from ...protocols import (
    OWN_DTYPE,
    Layout,
    Mode,
    ModelSpec,
    Ran,
    Runtime,
    Scene,
    StepOutput,
    TensorKind,
    Trainable,
    TrainingBatch,
    Tried,
)
from ...stopwatch import Block, time_block
from ..eager.loaded import moments_of
from . import steps
from .conventions import flax_class, kind_of, settings_of, view_of
from .model import How, Model
from .network import Values, is_float

_FLOATS = "float32", "float64", "bfloat16", "float16"
_IN_HASTE = {"xla_backend_optimization_level": 0}


class FlaxRunner(Trainable):
    """Its tensors go by PyTorch's names, and are read and written in PyTorch's layouts."""

    def __init__(self, threads: int) -> None:
        # XLA reads these when it first computes.
        os.environ["PJRT_NPROC"] = str(threads)
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        jax.config.update("jax_default_matmul_precision", "highest")  # a GPU would take TF32
        self.threads = threads

    def describe(self) -> Runtime:
        numerics = {"threads": self.threads, "tf32": False, "flax": flax.__version__}
        return Runtime("jax", jax.__version__, jax.default_backend() == "gpu", numerics)

    def use_device(self, device: str) -> str | None:
        jax.config.update("jax_default_device", chosen := jax.devices(device)[0])
        if device == "cpu":
            return None
        ones = jnp.ones((1, 1, 4, 4))
        if (total := jax.lax.conv(ones, ones, (1, 1), "VALID").item()) != 16:
            raise RuntimeError(f"a test convolution gave {total}, not 16")
        return str(chosen.device_kind)

    def load(self, model: ModelSpec, seed: int, dtype: str) -> Layout:
        if dtype == "int8":
            raise InputError("JAX cannot be compared in int8.")
        self.model, self._paths = Model(model, seed), model.outputs
        network = self.model.network
        self.values = {name: np.asarray(value) for name, value in network.values.items()}
        self.views = {
            name: view_of(name, value.shape, network.modules.get(name.rpartition(".")[0]))
            for name, value in self.values.items()
        }
        self._own = {view.name: name for name, view in self.views.items()}
        if len(self._own) < len(self.views):
            raise InputError("A layer has both a `kernel` and a `weight`. Rename one of them.")
        self.gradients: Tensors = {}
        self.left: Tensors = {}
        self.patched: dict[str, dict[str, Any]] = {}  # each layer's attributes
        self._step: steps.Step | None = None
        sizes = Counter[str]()
        for name in network.parameters:
            sizes[self.values[name].dtype.name] += self.values[name].size
        self.dtype = max(_FLOATS, key=sizes.__getitem__)
        self.cast(dtype)
        return self._layout()

    def _layout(self) -> Layout:
        model, views = self.model, self.views
        modules = model.network.modules
        return Layout(
            {view.name: view.shape for view in views.values()},
            [views[name].name for name in model.network.parameters],
            list(modules),
            statistics=[views[name].name for name in model.network.statistics],
            kinds={name: kind_of(module) for name, module in modules.items()},
            dtype=self.dtype,
            cannot_train=None if model.network.parameters else "has no trainable parameter",
            inputs=model.input_names,
            oriented=[view.name for view in views.values() if view.is_oriented],
            is_functional=True,
            turnable=model.turnable,
            doubtful=model.doubtful,
        )

    def caveats(self) -> list[str]:
        found = []
        if turned := sorted(name.strip() for name in self.model.turned):
            found.append(f"the channels come last in its {' and '.join(turned)}")
        if any(flax_class(one) == "BatchNorm" for one in self.model.network.modules.values()):
            found.append(
                "Flax's BatchNorm keeps a biased running variance, and PyTorch's does not. That "
                "was allowed for"
            )
        if not self.model.is_traceable:
            found.append("jit cannot trace the model, so it runs operator by operator")
        return found

    def cast(self, dtype: str, via: str | None = None) -> None:
        for step in (step for step in (via, dtype) if step not in (None, OWN_DTYPE)):
            self.dtype, self.gradients = step, {}
            floats = {name: value for name, value in self.values.items() if is_float(value)}
            self.values |= {name: value.astype(jnp.dtype(step)) for name, value in floats.items()}
        self._compiled: dict[object, Callable[..., Any]] = {}

    def select_outputs(self, paths: list[str]) -> None:
        self._paths = paths

    def array(self, tensor: Any) -> Array:
        return np.array(tensor, np.float32 if tensor.dtype == jnp.bfloat16 else None)

    def moments(self) -> dict[str, tuple[float, float, float]]:
        names = [self.views[name].name for name in self.model.network.parameters]
        return {name: moments_of(a) for name, a in self.read("state", names).items() if a.size}

    def read(self, kind: TensorKind, names: list[str]) -> Tensors:
        held = {"state": self.values, "gradient": self.gradients, "left": self.left}[kind]
        found = ((name, own) for name in names if (own := self._own.get(name, "")) in held)
        return {name: self.array(self.views[own].shown(held[own])) for name, own in found}

    def _as_own(self, tensors: Tensors) -> Tensors:
        owned = ((self._own[name], values) for name, values in tensors.items())
        return {n: self.views[n].own(values).astype(self.values[n].dtype) for n, values in owned}

    def write_state(self, tensors: Tensors) -> None:
        self.values |= self._as_own(tensors)

    def write_gradients(self, names: list[str], tensors: Tensors) -> None:
        for name in names:
            self.gradients.pop(self._own[name], None)
        self.gradients |= self._as_own(tensors)

    def keep_gradients(self, gradients: Values) -> None:
        """What the loss does not depend on gets zeros here, and no gradient in PyTorch."""
        arrays = ((name, np.asarray(gradient)) for name, gradient in gradients.items())
        self.gradients = {name: gradient for name, gradient in arrays if gradient.any()}

    def presented(self, converted: Any) -> Tensors:
        """Take a converter's result: a tree of arrays in Flax's own names and layouts."""
        found = {}
        for path, values in flax.traverse_util.flatten_dict(dict(converted)).items():
            name = ".".join(map(str, path)).replace("/", ".")
            name = name if name in self.views else name.partition(".")[2]  # less its collection
            if not (view := self.views.get(name)) or np.shape(values) != view.own_shape:
                wanted = f"It has the shape {view.own_shape}" if view else "It has no such tensor"
                given = f"{'.'.join(map(str, path))}, of shape {np.shape(values)}"
                raise InputError(f"--convert gives {given}, in Flax's names and layouts. {wanted}.")
            found[view.name] = view.shown(np.asarray(values))
        return found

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
                parameters, rest, _in_order(self.tensors(scene.inputs)), _in_order(before), labels, np.uint32(scene.seed)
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
