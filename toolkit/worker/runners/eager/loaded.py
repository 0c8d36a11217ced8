"""A loaded model: its tensors, its modes, and passes that leave it as they found it."""

import ctypes
import gc
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np

from ....core.arrays import Array, Inputs, Tensors
from ....core.errors import InputError
from ...protocols import OWN_DTYPE, Layout, Mode, ModelSpec, Scene, TensorKind
from ...trees import Arguments, map_tensors, parameter_names
from ..sources import births
from .adapter import Adapter, dtype_of
from .kept import Kept

T = TypeVar("T")
_FLOATS = "float32", "float64", "bfloat16", "float16"


def single(value: float) -> float:
    """Round a setting to float32, which is how OneFlow holds it even in a float64 model.

    Left alone, that rounding puts Adam's update 7e-6 off, and BatchNorm over a few values
    magnifies the rounding of its eps until clean models disagree.
    """
    return float(np.float32(value))


def release_memory() -> None:
    """glibc keeps what is freed between other blocks, which after a cast is half of the model."""
    with suppress(AttributeError):  # another C library
        ctypes.CDLL(None).malloc_trim(0)


def has_batch_statistics(module: Any) -> bool:
    return hasattr(module, "track_running_stats") or hasattr(module, "running_mean")


class Loaded(Adapter):
    _tracks_inputs = True

    def load(self, model: ModelSpec, seed: int, dtype: str) -> Layout:
        for name in vars(self).keys() - {"lib", "threads", "device"}:
            delattr(self, name)  # free the last model first
        gc.collect(1)
        release_memory()
        with births(self.lib) as self._births:
            self.model = self.build(model, seed).to(self.device)
        # Stands for the model in a replay, so that the model's own hooks count as its code.
        self._entry = SimpleNamespace(forward=self.model, buffers=self.model.buffers)
        modules = dict(self.model.named_modules())
        for module in modules.values():
            for name in ("eps", "momentum"):
                if isinstance(vars(module).get(name), float):
                    setattr(module, name, single(getattr(module, name)))
        self._kept, self._left = Kept(self.lib, self.model), dict[str, Any]()
        state, sizes = self._state(), Counter[str]()
        for tensor in list(self.model.parameters()) or state.values():
            sizes[dtype_of(tensor)] += tensor.numel() if tensor.is_floating_point() else 0
        self._dtype = max(_FLOATS, key=sizes.__getitem__)
        if dtype == "int8" and not self._is_quantised():
            raise InputError(
                "The model is not quantised. Return one that torchao or torch.ao has made, or let "
                "--candidate onnxruntime quantise it."
            )
        self.cast(OWN_DTYPE if dtype == "int8" else dtype)
        state = self._state()
        first: dict[int, str] = {}
        owners = {name: first.setdefault(id(tensor), name) for name, tensor in state.items()}
        return Layout(
            {name: list(tensor.shape) for name, tensor in state.items()},
            [name for name, _ in self.model.named_parameters() if name in state],
            list(modules),
            {name: owner for name, owner in owners.items() if name != owner},
            self._unkept(),
            {name: list(tensor.shape) for name, tensor in self._loose().items()},
            [n for n in state if has_batch_statistics(modules.get(n.rpartition(".")[0]))],
            {name: type(module).__name__ for name, module in modules.items()},
            "int8" if self._is_quantised() else self._dtype,
            self._training_obstacle(),
            self._has_fixed_shape(),
            parameter_names(self.model),
        )

    def cast(self, dtype: str, via: str | None = None) -> None:
        for step in (step for step in (via, dtype) if step not in (None, OWN_DTYPE)):
            self._kept.restore()
            self._drop_gradients()
            self._cast(step)
            self._dtype, self._kept = step, Kept(self.lib, self.model)
            for held, key in self._kept.holders().values():
                if held[key].is_floating_point() and step == "float64":  # `to` leaves these out
                    held[key] = held[key].to(self.lib.float64)
        self._parameters = {n: p for n, p in self.model.named_parameters() if p.requires_grad}
        release_memory()

    def read(self, kind: TensorKind, names: list[str]) -> Tensors:
        found = self._left if kind == "left" else self._state() | self._loose()
        tensors = {name: found[name] for name in names if name in found}
        if kind == "gradient":
            tensors = {name: tensor.grad for name, tensor in tensors.items()}
        return {name: self.array(tensor) for name, tensor in tensors.items() if tensor is not None}

    def write_state(self, tensors: Tensors) -> None:
        state, holders = self._state(), self._kept.holders()
        with self.lib.no_grad():
            for name, values in tensors.items():
                if name in state:
                    self._fill(state[name], values)
                else:
                    held, key = holders[name]
                    held[key] = self._like(values, held[key])

    def write_gradients(self, names: list[str], tensors: Tensors) -> None:
        state = self._state()
        for name in names:
            if (own := state[name]).requires_grad:
                own.grad = self._like(tensors[name], own) if name in tensors else None

    def moments(self) -> dict[str, tuple[float, float, float]]:
        arrays = ((name, self.array(p).real) for name, p in self.model.named_parameters())
        return {name: moments_of(values) for name, values in arrays if values.size}

    def has_drawn(self, seed: int) -> bool:
        return super().has_drawn(seed) or self._kept.has_drawn()

    def _fill(self, tensor: Any, values: Array) -> None:
        tensor.copy_(self._like(values, tensor))

    def _like(self, values: Array, like: Any) -> Any:
        tensor = self.tensor(values.reshape(tuple(like.shape)), like).to(like.dtype)
        is_sparse = "sparse" in str(getattr(like, "layout", ""))
        return tensor.to_sparse(layout=like.layout) if is_sparse else tensor

    def _state(self) -> dict[str, Any]:
        state = self.model.state_dict(keep_vars=True)
        return {name: held for name, held in state.items() if isinstance(held, self.lib.Tensor)}

    def _loose(self) -> dict[str, Any]:
        return {name: held[key] for name, (held, key) in self._kept.holders().items()}

    def _cast(self, dtype: str) -> None:
        self.model.to(getattr(self.lib, dtype))

    def _unkept(self) -> list[str]:
        """Return the buffers that this mode is known not to update."""
        return []

    def _has_fixed_shape(self) -> bool:
        return False

    def _is_quantised(self) -> bool:
        return False

    def _training_obstacle(self) -> str | None:
        try:
            self.model.train()
        except NotImplementedError:
            return "has no training mode"
        return None if self._parameters else "has no trainable parameter"

    def _begin(self, mode: Mode, seed: int = 0) -> None:
        """Forget the last pass, and set the mode."""
        self._kept.restore()
        self.seed(seed)
        with suppress(NotImplementedError):  # an exported model has one mode
            self.model.eval() if mode == "eval" else self.model.train()
        self._drop_gradients()
        # Dropout and stochastic depth, as layers or as calls, all obey their module's flag.
        for module in self.model.modules() if mode == "steady" else ():
            if isinstance(module, (self.lib.nn.RNN, self.lib.nn.LSTM, self.lib.nn.GRU)):
                module.dropout = 0.0  # cuDNN's RNNs have no backward pass outside training mode
            elif not has_batch_statistics(module):
                module.training = False

    def _drop_gradients(self) -> None:
        for parameter in self.model.parameters():
            if parameter.requires_grad:
                parameter.grad = None

    def _input(self, inputs: Inputs) -> Arguments:
        return self.arguments(self.model, inputs, self._dtype)

    def _tracked(self, arguments: Arguments) -> tuple[Arguments, Callable[[], Tensors]]:
        """Return arguments whose floats take a gradient, and a function that reads those."""
        if not self._tracks_inputs:
            return arguments, dict
        leaves = []

        def track(tensor: Any) -> Any:
            leaves.append(tensor.requires_grad_(tensor.is_floating_point()))
            return tensor.clone()  # which the model may change in place

        def gradients() -> Tensors:
            floats = (leaf for leaf in leaves if leaf.requires_grad)
            found = (self.lib.zeros_like(x) if x.grad is None else x.grad for x in floats)
            return {f"input[{index}]": self.array(one) for index, one in enumerate(found)}

        args, kwargs = arguments  # in the inputs' order, whatever this side calls them
        kwargs = {name: map_tensors(self.lib, value, track) for name, value in kwargs.items()}
        return (map_tensors(self.lib, args, track), kwargs), gradients

    def _tracking_if_it_can(self, work: Callable[[], T]) -> T:
        """A model that takes its input through NumPy refuses one that wants a gradient."""
        try:
            return work()
        except RuntimeError as error:
            if not (self._tracks_inputs and re.search("requires?.grad", str(error))):
                raise
        self._tracks_inputs = False
        return work()

    @contextmanager
    def _buffers_kept(self) -> Iterator[None]:
        before = {name: buffer.detach().clone() for name, buffer in self._buffers().items()}
        try:
            yield
        finally:
            with self.lib.no_grad():
                after = self._buffers()
                self._left = {name: buffer.detach().clone() for name, buffer in after.items()}
                for name in before.keys() & after.keys():
                    if after[name].shape == before[name].shape:
                        after[name].copy_(before[name])

    def _buffers(self) -> dict[str, Any]:
        state = self._state().items()
        return {n: held for n, held in state if not isinstance(held, self.lib.nn.Parameter)}

    @contextmanager
    def _playing(self, scene: Scene, backward: bool = False) -> Iterator[Callable[[], Any]]:
        """Yield a function that calls the model. With `backward`, gradients are tracked."""
        self._begin(scene.mode, scene.seed)
        with self._buffers_kept(), self.lib.enable_grad() if backward else self.lib.no_grad():
            if scene.before is not None:
                args, kwargs = self._input(scene.before)
                self.model(*args, **kwargs)
            args, kwargs = self._input(scene.inputs)
            if backward:
                (args, kwargs), self._input_gradients = self._tracked((args, kwargs))
            yield lambda: self._entry.forward(*args, **kwargs)


def moments_of(values: Array) -> tuple[float, float, float]:
    return float(values.mean(dtype=float)), _deviation(values), _tilt(values)


def _tilt(values: Array) -> float:
    """Unlike mean and deviation, this changes with the order of the values."""
    first = values.flat[:4096]
    return float(first @ np.cos(np.arange(first.size) ** 2) / np.sqrt(first.size))


def _deviation(values: Array) -> float:
    return 0.0 if values.min() == values.max() else float(values.flat[: 1 << 20].std())
