"""A model with its loss and optimizer, driven one phase at a time."""

import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from ....core.arrays import Array, Inputs, Output, Tensors, arrays_of
from ....core.errors import InputError
from ...failures import blame_user, input_failure
from ...protocols import (
    Layout,
    ModelSpec,
    Pairing,
    StepOutput,
    TensorKind,
    Trainable,
    TrainingBatch,
)
from ...stopwatch import Block, Phases, time_block
from ...trees import as_arguments, tensors_in
from .inspection import Inspecting
from .objective import Objective, is_scores

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def _single(value: float) -> float:
    """Round a setting to float32, which is how OneFlow holds it even in a float64 model.

    Left alone, that rounding puts Adam's update 7e-6 off, and BatchNorm over a few values
    magnifies the rounding of its eps until clean models disagree.
    """
    return float(np.float32(value))


def _round_settings(model: Any) -> None:
    for module in model.modules():
        for name in ("eps", "momentum"):
            if isinstance(vars(module).get(name), float):
                setattr(module, name, _single(getattr(module, name)))


def adam(lib: Any, parameters: list[Any], learning_rate: float) -> Any:
    # Every setting is spelled out, because the frameworks' defaults need not agree.
    return lib.optim.Adam(
        parameters,
        lr=_single(learning_rate),
        betas=(_single(0.9), _single(0.999)),
        eps=_single(1e-8),
        weight_decay=0.0,
        amsgrad=False,
    )


def _has_batch_statistics(module: Any) -> bool:
    return hasattr(module, "track_running_stats") or hasattr(module, "running_mean")


class EagerRunner(Inspecting, Trainable):
    """A subclass adds what `Adapter` asks for."""

    def load(self, model: ModelSpec, seed: int, dtype: str) -> Layout:
        for name in vars(self).keys() - {"lib", "threads", "device"}:
            delattr(self, name)  # free the last model first
        self._dtype, self._max_outputs = dtype, model.max_outputs
        self.model = self.build(model, seed).to(getattr(self.lib, dtype)).to(self.device)
        _round_settings(self.model)
        self._parameters = {n: p for n, p in self.model.named_parameters() if p.requires_grad}
        self._objective = Objective(self)
        self._callable = self.model  # what a step calls
        state, layers = self.model.state_dict(), [name for name, _ in self.model.named_modules()]
        self._pairing = Pairing({name: name for name in state}, {name: name for name in layers})
        first: dict[int, str] = {}
        held = {name: self._own_tensor(name) for name in state}
        owners = {n: first.setdefault(id(t), n) for n, t in held.items() if t is not None}
        return Layout(
            {name: list(tensor.shape) for name, tensor in state.items()},
            [name for name, _ in self.model.named_parameters()],
            layers,
            {name: owner for name, owner in owners.items() if name != owner},
            self._unkept(),
        )

    def start_training(self, learning_rate: float) -> None:
        if not self._parameters:
            raise InputError(
                "The model has no trainable parameter, so there is no step to compare."
            )
        self._learning_rate = learning_rate
        self._optimizer = adam(self.lib, list(self._parameters.values()), learning_rate)
        self._updates: dict[str, Any] = {}

    def adopt_names(self, pairing: Pairing) -> None:
        self._pairing = pairing

    def read(self, kind: TensorKind, names: list[str]) -> Tensors:
        if kind == "gradient":
            found = {name: parameter.grad for name, parameter in self._parameters.items()}
        else:
            found = self._updates if kind == "update" else self.model.state_dict()
        tensors = {name: found.get(self._pairing.tensors.get(name, "")) for name in names}
        return {name: self._outward(name, t) for name, t in tensors.items() if t is not None}

    def write_state(self, tensors: Tensors) -> None:
        state = self.model.state_dict()
        with self.lib.no_grad():
            for name, values in tensors.items():
                if name in self._pairing.tensors:
                    target = state[self._pairing.tensors[name]]
                    target.copy_(self._inward(name, values, target).to(target.dtype))

    def write_gradients(self, names: list[str], tensors: Tensors) -> None:
        for name in names:
            if (own := self._parameters.get(self._pairing.tensors.get(name, ""))) is not None:
                own.grad = self._inward(name, tensors[name], own) if name in tensors else None

    def calibrate(self, inputs: Inputs) -> None:
        momenta = {
            module: module.momentum
            for module in self.model.modules()
            if _has_batch_statistics(module) and hasattr(module, "momentum")
        }
        for module in momenta:
            module.momentum = 1.0
        self._checked_forward(inputs)
        for module, momentum in momenta.items():
            module.momentum = momentum

    def check_input(self, inputs: Inputs) -> tuple[list[list[int]], int | None]:
        outputs = self._checked_forward(inputs)
        samples = next(len(array) for array in arrays_of(inputs) if array.ndim)
        classes = int(outputs[0].shape[1]) if is_scores(outputs[0], samples) else None
        return [list(output.shape) for output in outputs], classes

    def infer(self, inputs: Inputs) -> Output:
        return self._report(self._evaluate(inputs))

    def differentiate(self, batch: TrainingBatch) -> StepOutput:
        outputs, loss = self._backpropagate(batch)
        return StepOutput(self._report(outputs), self.array(loss).item())

    def update(self, keep: bool) -> None:
        self._updates = {n: p.detach().clone() for n, p in self._parameters.items() if keep}
        self._optimizer.step()
        for name, before in self._updates.items():
            self._updates[name] = self._parameters[name].detach() - before
        self.synchronize()

    def stage_training(self, batch: TrainingBatch) -> None:
        self._set_training_mode()
        arguments, targets = self._input(batch.inputs), self._labels(batch)
        losses: list[Any] = []

        def forward() -> None:
            losses.append(self._objective(self._outputs(self._callable, arguments), targets))

        def optimize() -> None:
            self._optimizer.step()
            self._optimizer.zero_grad(set_to_none=True)

        self._phases: Phases = {
            "forward": forward,
            "backward": lambda: losses.pop().backward(),
            "optimizer": optimize,
        }

    def stage_inference(self, inputs: Inputs) -> None:
        self.model.eval()
        arguments = self._input(inputs)

        def forward() -> None:
            with self.lib.no_grad():
                self._outputs(self._callable, arguments)

        self._phases = {"forward": forward}

    def time_block(self, calls: int) -> Block:
        return time_block(self._phases, self.synchronize, calls)

    def distribute(self, batch: TrainingBatch) -> int:
        """From now on, average the gradients with the ranks that have been joined.

        Return a checksum of this batch's gradients after two passes, as timed steps take them.
        """
        self._callable = self.lib.nn.parallel.DistributedDataParallel(self.model)
        for _ in range(2):
            self._backpropagate(batch)
        gradients = (p.grad for p in self._parameters.values() if p.grad is not None)
        return sum(zlib.crc32(self.array(gradient).tobytes()) for gradient in gradients)

    def _first_run_extra_s(self, run: Callable[[], object]) -> float:
        """Return how much longer the first of two runs takes."""
        first, second = (time_block({"run": run}, self.synchronize, 1).total_s for _ in range(2))
        return max(0.0, first - second)

    def _layers(self) -> dict[str, Any]:
        modules = dict(self.model.named_modules())
        return {name: modules[own] for name, own in self._pairing.layers.items()}

    def _outward(self, name: str, tensor: Any) -> Array:
        if name in self._pairing.transposed:
            return self.array(tensor).T
        return self.array(tensor).reshape(self._pairing.shapes.get(name, tuple(tensor.shape)))

    def _inward(self, name: str, values: Array, like: Any) -> Any:
        is_transposed = name in self._pairing.transposed
        return self.tensor(values.T.copy() if is_transposed else values.reshape(tuple(like.shape)))

    def _unkept(self) -> list[str]:
        """Return the buffers that this mode is known not to update."""
        return []

    def _evaluate(self, inputs: Inputs) -> list[Any]:
        return self._forward(self._callable, inputs, training=False)

    def _forward(self, model: Any, inputs: Inputs, training: bool) -> list[Any]:
        """In training, gradients are cleared and then tracked."""
        if training:
            self._set_training_mode()
            self._optimizer.zero_grad(set_to_none=True)
            return self._outputs(model, self._input(inputs))
        self.model.eval()
        with self.lib.no_grad():
            return self._outputs(model, self._input(inputs))

    def _backpropagate(self, batch: TrainingBatch) -> tuple[list[Any], Any]:
        outputs = self._forward(self._callable, batch.inputs, training=True)
        loss = self._objective(outputs, self._labels(batch))
        if loss.requires_grad:  # else the host finds that no gradient exists
            loss.backward()
        return outputs, loss

    def _set_training_mode(self) -> None:
        # Equal seeds give the frameworks different random numbers, so nothing random may run.
        # Dropout and stochastic depth, as layers or as calls, all obey their module's flag.
        nn = self.lib.nn
        self.model.train()
        for module in self.model.modules():
            if isinstance(module, (nn.RNN, nn.LSTM, nn.GRU)):
                module.dropout = 0.0  # cuDNN's RNNs have no backward pass outside training mode
            elif not _has_batch_statistics(module):
                module.training = False

    def _own_tensor(self, name: str) -> Any:
        found = self.model
        for part in name.split("."):
            found = getattr(found, part, None)
        return found

    def _input(self, inputs: Inputs) -> Arguments:
        return as_arguments(self.model, self.inputs(inputs, self._dtype))

    def _labels(self, batch: TrainingBatch) -> Any:
        return None if batch.labels is None else self.tensor(batch.labels)

    def _outputs(self, model: Any, batch: Arguments) -> list[Any]:
        return tensors_in(self.lib, model(*batch[0], **batch[1]))[: self._max_outputs]

    def _report(self, outputs: list[Any]) -> Output:
        arrays = [self.array(output) for output in outputs]
        return arrays[0] if len(arrays) == 1 else arrays

    def _checked_forward(self, inputs: Inputs) -> list[Any]:
        self._set_training_mode()
        with blame_user(*input_failure(inputs)), self.lib.no_grad():
            outputs = self._outputs(self.model, self._input(inputs))
            self.synchronize()
        if not any(output.is_floating_point() and output.numel() for output in outputs):
            raise InputError(
                "The model returns no float tensor, so there is nothing to train. Tensors are "
                "found alone or in tuples, lists, dicts and dataclasses."
            )
        return outputs
