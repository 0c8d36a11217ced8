"""A loaded Flax model. Its state lies in NumPy arrays, of which each pass is a pure function."""

import os
from collections import Counter
from collections.abc import Callable
from typing import Any

import flax
import jax
import jax.numpy as jnp
import numpy as np

from ....core.arrays import Array, Tensors
from ....core.errors import InputError
from ...protocols import (
    OWN_DTYPE,
    Layout,
    ModelSpec,
    RuntimeFacts,
    TensorKind,
    Trainable,
)
from ..eager.loaded import moments_of
from . import steps
from .conventions import flax_class, kind_of, view_of
from .model import Model
from .network import Values, is_float

_FLOATS = "float32", "float64", "bfloat16", "float16"


class LoadedFlax(Trainable):
    """Its tensors go by PyTorch's names, and are read and written in PyTorch's layouts."""

    def __init__(self, threads: int) -> None:
        # XLA reads these when it first computes.
        os.environ["PJRT_NPROC"] = str(threads)
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        jax.config.update("jax_default_matmul_precision", "highest")  # a GPU would take TF32
        self.threads = threads

    def describe(self) -> RuntimeFacts:
        tf32 = jax.config.jax_default_matmul_precision not in ("highest", "float32")
        numerics = {"threads": self.threads, "tf32": tf32, "flax": flax.__version__}
        return RuntimeFacts("jax", jax.__version__, jax.default_backend() == "gpu", numerics)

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
        self._names: dict[str, str] | None = None  # of its layers, by the reference's
        self._step: steps.FlaxStep | None = None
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
            called=model.called,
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
