"""A classifier with its loss and optimizer, driven one phase at a time by the host."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .adapters import Adapter
from .failures import Mistake, blame_user
from .wire import Array, Tensors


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


def _adam(lib: Any, parameters: list[Any], learning_rate: float) -> Any:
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
    """Cross-entropy and Adam on one model."""

    def __init__(self, adapter: Adapter, model: Any, dtype: str, learning_rate: float) -> None:
        lib = adapter.lib
        self._adapter = adapter
        self._dtype = dtype
        self.model = model.to(getattr(lib, dtype)).to(adapter.device)
        _round_settings(self.model)
        self._parameters = {n: p for n, p in self.model.named_parameters() if p.requires_grad}
        if not self._parameters:
            raise Mistake("The model has no trainable parameter, so there is no step to compare.")
        self._criterion = lib.nn.CrossEntropyLoss()
        self._optimizer = _adam(lib, list(self._parameters.values()), learning_rate)
        self._updates: dict[str, Any] = {}

    def layout(self) -> dict[str, Any]:
        """Return the shape of each tensor of the state, and which are parameters."""
        return {
            "shapes": {name: list(t.shape) for name, t in self.model.state_dict().items()},
            "parameters": [name for name, _ in self.model.named_parameters()],
        }

    def read(self, kind: str, names: list[str]) -> dict[str, Array | None]:
        """Return tensors of a kind (state, gradient or update), with None where there is none."""
        if kind == "gradient":
            found = {name: parameter.grad for name, parameter in self._parameters.items()}
        else:
            found = self._updates if kind == "update" else self.model.state_dict()
        return {n: None if found.get(n) is None else self._adapter.array(found[n]) for n in names}

    def write_state(self, tensors: Tensors) -> None:
        state = self.model.state_dict()
        with self._adapter.lib.no_grad():
            for name, values in tensors.items():
                state[name].copy_(self._adapter.tensor(values).to(state[name].dtype))

    def write_gradients(self, tensors: dict[str, Array | None]) -> None:
        for name, values in tensors.items():
            if name in self._parameters:
                gradient = None if values is None else self._adapter.tensor(values)
                self._parameters[name].grad = gradient

    def calibrate(self, inputs: Array) -> None:
        """Set the running statistics to those of `inputs`, so that signals keep their scale."""
        momenta = {
            module: module.momentum
            for module in self.model.modules()
            if _has_batch_statistics(module) and hasattr(module, "momentum")
        }
        for module in momenta:
            module.momentum = 1.0
        self._set_training_mode()
        self._checked_forward(inputs)
        for module, momentum in momenta.items():
            module.momentum = momentum

    def check_input(self, inputs: Array) -> int:
        """Try a batch in training mode, and return the number of classes."""
        self._set_training_mode()
        return int(self._checked_forward(inputs).shape[1])

    def predict(self, inputs: Array) -> Array:
        """Return the output in evaluation mode."""
        return self._adapter.array(self.forward(inputs, training=False))

    def forward(self, inputs: Array, training: bool) -> Any:
        """Return the scores as a tensor. In training, gradients are cleared and then tracked."""
        if training:
            self._set_training_mode()
            self._optimizer.zero_grad(set_to_none=True)
            return self._logits(self._input(inputs))
        self.model.eval()
        with self._adapter.lib.no_grad():
            return self._logits(self._input(inputs))

    def differentiate(self, inputs: Array, labels: Array) -> dict[str, Any]:
        """Run forward and backward, and return the output and the loss."""
        logits = self.forward(inputs, training=True)
        loss = self._criterion(logits, self._adapter.tensor(labels))
        loss.backward()
        return {"output": self._adapter.array(logits), "loss": self._adapter.array(loss).item()}

    def update(self, keep: bool) -> None:
        """Take an optimizer step. With `keep`, the change of each parameter can then be read."""
        self._updates = {n: p.detach().clone() for n, p in self._parameters.items() if keep}
        self._optimizer.step()
        for name, before in self._updates.items():
            self._updates[name] = self._parameters[name].detach() - before
        self._adapter.synchronize()

    def phases(self, inputs: Array, labels: Array) -> dict[str, Callable[[], object]]:
        """Return the parts of one training step on a batch that is already on the device."""
        self._set_training_mode()
        batch, targets = self._input(inputs), self._adapter.tensor(labels)
        losses: list[Any] = []

        def optimize() -> None:
            self._optimizer.step()
            self._optimizer.zero_grad(set_to_none=True)

        return {
            "forward": lambda: losses.append(self._criterion(self._logits(batch), targets)),
            "backward": lambda: losses.pop().backward(),
            "optimizer": optimize,
        }

    def _set_training_mode(self) -> None:
        # Equal seeds give the frameworks different random numbers, so nothing random may run.
        # Dropout and stochastic depth, as layers or as calls, all obey their module's flag.
        self.model.train()
        for module in self.model.modules():
            if not _has_batch_statistics(module):
                module.training = False

    def _input(self, inputs: Array) -> Any:
        return self._adapter.tensor(inputs.astype(self._dtype))

    def _logits(self, batch: Any) -> Any:
        output = self.model(batch)
        # flowvision's GoogLeNet and Inception always return their auxiliary slots as well.
        return output[0] if isinstance(output, (tuple, list)) else output

    def _checked_forward(self, inputs: Array) -> Any:
        what = f"The model cannot run on a batch of shape {inputs.shape}"
        with blame_user(what, "Check --input-shape and --batch-size."), self._adapter.lib.no_grad():
            logits = self._logits(self._input(inputs))
            self._adapter.synchronize()
        shape = tuple(getattr(logits, "shape", ()))
        if len(shape) != 2 or shape[0] != len(inputs) or shape[1] < 2:
            raise Mistake(
                f"The model returned a {type(logits).__name__} of shape {shape}. Cross-entropy "
                f"needs scores of shape ({len(inputs)}, classes), with two classes or more."
            )
        return logits
