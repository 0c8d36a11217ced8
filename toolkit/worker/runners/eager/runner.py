"""A model with its loss and optimizer, driven one phase at a time."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from ....core.arrays import Inputs, Output, Tensors, arrays_of
from ....core.errors import InputError
from ...failures import blame_user, input_failure
from ...protocols import Layout, Mode, ModelSpec, StepOutput, Trainable, TrainingBatch, Tried
from ...stopwatch import Block, Phases, time_block
from ...trees import Arguments, outputs_in
from .inspection import Inspecting
from .kept import Kept
from .loaded import has_batch_statistics, single
from .objective import Objective, is_scores


class EagerRunner(Inspecting, Trainable):
    """A subclass adds what `Adapter` asks for."""

    def load(self, model: ModelSpec, seed: int, dtype: str) -> Layout:
        layout = super().load(model, seed, dtype)
        self._paths, self._objective = model.outputs, Objective(self)
        self._callable = self.model  # what a step calls
        return layout

    def select_outputs(self, paths: list[str]) -> None:
        self._paths = paths

    def start_training(self, learning_rate: float) -> None:
        self._learning_rate = learning_rate
        self._optimizers: dict[tuple[str, ...], Any] = {}

    def _adam(self, parameters: list[Any]) -> Any:
        # Every setting is spelled out, because the frameworks' defaults need not agree.
        return self.lib.optim.Adam(
            parameters,
            lr=single(self._learning_rate),
            betas=(single(0.9), single(0.999)),
            eps=single(1e-8),
            weight_decay=0.0,
            amsgrad=False,
        )

    @cached_property
    def _optimizer(self) -> Any:
        if not self._parameters:
            raise InputError("The model has no trainable parameter, so it can take no step.")
        return self._adam(list(self._parameters.values()))

    def calibrate(self, inputs: Inputs) -> None:
        self._begin("steady")
        layers = [m for m in self.model.modules() if has_batch_statistics(m)]
        for module in (module for module in layers if hasattr(module, "momentum")):
            module.momentum = 1.0
        if layers:
            with blame_user(*input_failure(inputs)), self.lib.no_grad():
                self._outputs(self.model, self._input(inputs))
                self.synchronize()

    def check_input(self, inputs: Inputs, mode: Mode) -> Tried:
        self._begin(mode)
        with (
            blame_user(*input_failure(inputs)),
            self._buffers_kept(),
            self.lib.no_grad(),
            self._asking() as askers,
        ):
            args, kwargs = self._input(inputs)
            outputs = outputs_in(self.lib, self.model(*args, **kwargs))
            self.synchronize()
        if not outputs:
            raise InputError("The model returns no tensor, so there is nothing to compare.")
        samples = next(len(array) for array in arrays_of(inputs) if array.ndim)
        return Tried(
            {path: list(tensor.shape) for path, tensor in outputs.items()},
            {path: int(t.shape[1]) for path, t in outputs.items() if is_scores(t, samples)},
            any(t.numel() and self.array(t).dtype.kind in "fc" for t in outputs.values()),
            not all(map(has_batch_statistics, askers)) or "Script" in type(self.model).__name__,
        )

    @contextmanager
    def _asking(self) -> Iterator[list[Any]]:
        """Yield a list that gains each module whose `training` is read."""
        askers = [module for module in self.model.modules() if "training" not in vars(module)]

        def read(module: Any) -> Any:
            askers.append(module)
            return (
                vars(module)["training"]
                if "training" in vars(module)
                else module.__getattr__("training")
            )

        self.lib.nn.Module.training = property(read, lambda m, flag: vars(m).update(training=flag))
        try:
            yield askers
        finally:
            del self.lib.nn.Module.training

    def infer(self, inputs: Inputs) -> Output:
        with self._buffers_kept():
            return self._report(self._evaluate(inputs))

    def differentiate(self, batch: TrainingBatch) -> StepOutput:
        outputs, loss, input_gradients = self._tracking_if_it_can(
            lambda: self._backpropagate(batch)
        )
        return StepOutput(self._report(outputs), self.array(loss).item(), input_gradients)

    def update(self) -> None:
        self._step(self._optimizer)
        self.synchronize()

    def update_some(self, names: list[str], remember: bool) -> Tensors:
        state = self._state()
        chosen = {name: state[name] for name in names if state[name].requires_grad}
        if not chosen:
            return {}
        distinct = list({id(parameter): parameter for parameter in chosen.values()}.values())
        optimizer = self._optimizers.get(tuple(names)) or self._adam(distinct)
        changes = {name: self.array(parameter) for name, parameter in chosen.items()}
        self._step(optimizer)
        if remember:
            self._optimizers[tuple(names)] = optimizer
        for name, parameter in chosen.items():
            parameter.grad = None
            changes[name] -= self.array(parameter)
            changes[name] *= -1
        return changes

    def _step(self, optimizer: Any) -> None:
        for parameter in self._sparse:
            if parameter.grad is not None:
                parameter.grad = parameter.grad.to_dense()  # Adam takes no other
        optimizer.step()

    @cached_property
    def _sparse(self) -> list[Any]:
        layers = (m for m in self.model.modules() if getattr(m, "sparse", None) is True)
        return [parameter for layer in layers for parameter in layer.parameters()]

    def stage_training(self, batch: TrainingBatch) -> None:
        self._begin("steady")
        arguments, targets = self._input(batch.inputs), self._labels(batch)
        optimizer, losses = self._optimizer, []

        def forward() -> None:
            outputs = self._outputs(self._callable, arguments)
            losses.append(self._objective(outputs, targets, is_timed=True))

        def optimize() -> None:
            self._step(optimizer)
            optimizer.zero_grad(set_to_none=True)

        self.phases: Phases = {
            "forward": forward,
            "backward": lambda: losses.pop().backward(),
            "optimizer": optimize,
        }

    def stage_inference(self, inputs: Inputs) -> None:
        self._begin("eval")
        args, kwargs = self._input(inputs)

        def forward() -> None:
            with self.lib.no_grad():
                self._callable(*args, **kwargs)

        self.phases = {"forward": forward}

    def time_block(self, calls: int) -> Block:
        return time_block(self.phases, self.synchronize, calls)

    def distribute(self, batch: TrainingBatch) -> int:
        """From now on, average the gradients with the ranks that have been joined.

        Return a checksum of this batch's gradients after two passes, as timed steps take them.
        """
        self._callable = self.lib.nn.parallel.DistributedDataParallel(self.model)
        self._kept = Kept(self.lib, self.lib.nn.Module())  # DDP keeps its own state in the model
        for _ in range(2):
            self._backpropagate(batch)
        gradients = (p.grad for p in self._parameters.values() if p.grad is not None)
        return sum(zlib.crc32(self.array(gradient).tobytes()) for gradient in gradients)

    def _first_run_extra_s(self, run: Callable[[], object]) -> float:
        """Return how much longer the first of two runs takes."""
        first, second = (time_block({"run": run}, self.synchronize, 1).total_s for _ in range(2))
        return max(0.0, first - second)

    def _evaluate(self, inputs: Inputs) -> list[Any]:
        self._begin("eval")
        with self.lib.no_grad():
            return self._outputs(self._callable, self._input(inputs))

    def _backpropagate(self, batch: TrainingBatch) -> tuple[list[Any], Any, Tensors]:
        self._begin("steady")
        arguments = self._input(batch.inputs)
        gradients: Callable[[], Tensors] = dict
        if batch.tracks_inputs:
            arguments, gradients = self._tracked(arguments)
        outputs = self._outputs(self._callable, arguments)
        loss = self._objective(outputs, self._labels(batch))
        if loss.requires_grad:  # else the host finds that no gradient exists
            loss.backward()
        return outputs, loss, gradients()

    def _labels(self, batch: TrainingBatch) -> Any:
        return None if batch.labels is None else self.tensor(batch.labels)

    def _outputs(self, model: Any, batch: Arguments) -> list[Any]:
        found = outputs_in(self.lib, model(*batch[0], **batch[1]))
        return [found[path] for path in self._paths or found if path in found]

    def _report(self, outputs: list[Any]) -> Output:
        arrays = [self.array(output) for output in outputs]
        return arrays[0] if len(arrays) == 1 else arrays


def twin_of(runner: Any) -> EagerRunner:
    """Return another runner of its kind, so that one process can hold a model in two dtypes."""
    twin: EagerRunner = type(runner)(runner.threads)
    twin.use_device(runner.device)
    return twin
