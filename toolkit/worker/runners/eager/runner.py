"""A model with its loss and optimizer, driven one phase at a time by the host."""

import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from ...failures import Mistake, blame_user, input_failure
from ...trees import as_arguments, tensors_in
from ...wire import Array, Inputs, Tensors, arrays_of
from .adapter import Adapter
from .naming import Naming
from .objective import Objective, is_scores

Phases = dict[str, Callable[[], object]]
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


class Trainer:
    """Adam on one model, in eager mode. Tensors and layers go by the names in `naming`."""

    def __init__(
        self,
        adapter: Adapter,
        model: Any,
        dtype: str,
        learning_rate: float,
        max_outputs: int | None,
    ) -> None:
        """`max_outputs` limits how many of the tensors that the model returns count."""
        lib = adapter.lib
        self._adapter, self._dtype = adapter, dtype
        self._learning_rate, self._max_outputs = learning_rate, max_outputs
        self.model = model.to(getattr(lib, dtype)).to(adapter.device)
        self.naming = Naming.unchanged(self.model)
        _round_settings(self.model)
        self._parameters = {n: p for n, p in self.model.named_parameters() if p.requires_grad}
        if not self._parameters:
            raise Mistake("The model has no trainable parameter, so there is no step to compare.")
        self._objective = Objective(adapter)
        self._optimizer = adam(lib, list(self._parameters.values()), learning_rate)
        self._updates: dict[str, Any] = {}
        self._runner = self.model  # what a step calls

    def layout(self) -> dict[str, Any]:
        """Return, in the model's own names, its state's shapes, its parameters and its layers."""
        first: dict[int, str] = {}
        held = {n: self._own_tensor(n) for n in self.model.state_dict()}
        owners = {n: first.setdefault(id(t), n) for n, t in held.items() if t is not None}
        return {
            "shapes": {name: list(t.shape) for name, t in self.model.state_dict().items()},
            "parameters": [name for name, _ in self.model.named_parameters()],
            "layers": [name for name, _ in self.model.named_modules()],
            "tied": {name: owner for name, owner in owners.items() if name != owner},
            "unkept": self._unkept(),
        }

    def adopt_names(self, **naming: Any) -> None:
        self.naming = Naming(**naming)

    def layer(self, name: str) -> Any:
        return dict(self.model.named_modules())[self.naming.layers[name]]

    def read(self, kind: str, names: list[str]) -> dict[str, Array | None]:
        """Return tensors of a kind (state, gradient or update), with None where there is none."""
        if kind == "gradient":
            found = {name: parameter.grad for name, parameter in self._parameters.items()}
        else:
            found = self._updates if kind == "update" else self.model.state_dict()
        tensors = {name: found.get(self.naming.tensors.get(name, "")) for name in names}
        return {
            name: None if t is None else self.naming.outward(name, self._adapter.array(t))
            for name, t in tensors.items()
        }

    def write_state(self, tensors: Tensors) -> None:
        state = self.model.state_dict()
        with self._adapter.lib.no_grad():
            for name, values in tensors.items():
                if name in self.naming.tensors:
                    target = state[self.naming.tensors[name]]
                    given = self._adapter.tensor(self.naming.inward(name, values, target))
                    target.copy_(given.to(target.dtype))

    def write_gradients(self, tensors: dict[str, Array | None]) -> None:
        for name, values in tensors.items():
            if (parameter := self._parameters.get(self.naming.tensors.get(name, ""))) is None:
                continue
            own = None if values is None else self.naming.inward(name, values, parameter)
            parameter.grad = None if own is None else self._adapter.tensor(own)

    def calibrate(self, inputs: Inputs) -> None:
        """Set the running statistics to those of `inputs`, so that signals keep their scale."""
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

    def check_input(self, inputs: Inputs) -> dict[str, Any]:
        """Try a batch. Return the outputs' shapes, and the number of classes if there are any."""
        outputs = self._checked_forward(inputs)
        samples = next(len(array) for array in arrays_of(inputs) if array.ndim)
        return {
            "shapes": [list(output.shape) for output in outputs],
            "classes": int(outputs[0].shape[1]) if is_scores(outputs[0], samples) else None,
        }

    def predict(self, inputs: Inputs) -> Array | list[Array]:
        """Return the output in evaluation mode."""
        return self._report(self._evaluate(inputs))

    def forward(self, inputs: Inputs, training: bool) -> list[Any]:
        """Return the output's tensors from an eager pass, whose layers can be intercepted."""
        return self._forward(self.model, inputs, training)

    def differentiate(self, inputs: Inputs, labels: Array | None) -> dict[str, Any]:
        """Run forward and backward, and return the output and the loss."""
        outputs, loss = self._backpropagate(inputs, self._labels(labels))
        return {"output": self._report(outputs), "loss": self._adapter.array(loss).item()}

    def update(self, keep: bool) -> None:
        """Take an optimizer step. With `keep`, the change of each parameter can then be read."""
        self._updates = {n: p.detach().clone() for n, p in self._parameters.items() if keep}
        self._optimizer.step()
        for name, before in self._updates.items():
            self._updates[name] = self._parameters[name].detach() - before
        self._adapter.synchronize()

    def phases(self, inputs: Inputs, labels: Array | None) -> Phases:
        """Return the parts of one training step on a batch that is already on the device."""
        self._set_training_mode()
        batch, targets = self._input(inputs), self._labels(labels)
        losses: list[Any] = []

        def forward() -> None:
            losses.append(self._objective(self._outputs(self._runner, batch), targets))

        def optimize() -> None:
            self._optimizer.step()
            self._optimizer.zero_grad(set_to_none=True)

        return {
            "forward": forward,
            "backward": lambda: losses.pop().backward(),
            "optimizer": optimize,
        }

    def forward_only(self, inputs: Inputs) -> Callable[[], object]:
        """Return a pass in evaluation mode on a batch that is already on the device."""
        self.model.eval()
        batch = self._input(inputs)

        def forward() -> None:
            with self._adapter.lib.no_grad():
                self._outputs(self._runner, batch)

        return forward

    def distribute(self) -> None:
        """From now on, average the gradients with the ranks that the adapter has joined."""
        self._runner = self._adapter.lib.nn.parallel.DistributedDataParallel(self.model)

    def gradient_digest(self, inputs: Inputs, labels: Array | None) -> int:
        """Take two backward passes, as timed steps do. Return a checksum of the last gradients."""
        for _ in range(2):
            self._backpropagate(inputs, self._labels(labels))
        gradients = (p.grad for p in self._parameters.values() if p.grad is not None)
        return sum(zlib.crc32(self._adapter.array(gradient).tobytes()) for gradient in gradients)

    def compile_step(self, inputs: Inputs, labels: Array | None) -> float | None:
        """Compile a training step and return the seconds that took, in a mode that compiles."""
        return None

    def caveats(self) -> list[str]:
        """Return what this mode has left out of the steps so far."""
        return []

    def _unkept(self) -> list[str]:
        """Return the buffers that this mode is known not to update."""
        return []

    def _evaluate(self, inputs: Inputs) -> list[Any]:
        return self._forward(self._runner, inputs, training=False)

    def _forward(self, runner: Any, inputs: Inputs, training: bool) -> list[Any]:
        """In training, gradients are cleared and then tracked."""
        if training:
            self._set_training_mode()
            self._optimizer.zero_grad(set_to_none=True)
            return self._outputs(runner, self._input(inputs))
        self.model.eval()
        with self._adapter.lib.no_grad():
            return self._outputs(runner, self._input(inputs))

    def _backpropagate(self, inputs: Inputs, targets: Any) -> tuple[list[Any], Any]:
        outputs = self._forward(self._runner, inputs, training=True)
        loss = self._objective(outputs, targets)
        if loss.requires_grad:  # else the host finds that no gradient exists
            loss.backward()
        return outputs, loss

    def _set_training_mode(self) -> None:
        # Equal seeds give the frameworks different random numbers, so nothing random may run.
        # Dropout and stochastic depth, as layers or as calls, all obey their module's flag.
        nn = self._adapter.lib.nn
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
        return as_arguments(self.model, self._adapter.inputs(inputs, self._dtype))

    def _labels(self, labels: Array | None) -> Any:
        return None if labels is None else self._adapter.tensor(labels)

    def _outputs(self, model: Any, batch: Arguments) -> list[Any]:
        return tensors_in(self._adapter.lib, model(*batch[0], **batch[1]))[: self._max_outputs]

    def _report(self, outputs: list[Any]) -> Array | list[Array]:
        arrays = [self._adapter.array(output) for output in outputs]
        return arrays[0] if len(arrays) == 1 else arrays

    def _checked_forward(self, inputs: Inputs) -> list[Any]:
        self._set_training_mode()
        with blame_user(*input_failure(inputs)), self._adapter.lib.no_grad():
            outputs = self._outputs(self.model, self._input(inputs))
            self._adapter.synchronize()
        if not any(output.is_floating_point() and output.numel() for output in outputs):
            raise Mistake(
                "The model returns no float tensor, so there is nothing to train. Tensors are "
                "found alone or in tuples, lists, dicts and dataclasses."
            )
        return outputs
