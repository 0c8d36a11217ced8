"""The independent check: does a port really differ from its reference? It uses nothing of samerun.

Both sides get the same parameters and running statistics, and keep their own constants. Each trial
runs them from the same seed. A tensor's error is its largest difference over its largest value.
"""

import copy
import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from mutation.architecture import BATCH, Architecture, Inputs, call, tensors
from mutation.port import Port, Tensors

# Float64 rounds near 1e-15, but nobody who runs these models in float32 could tell a difference
# under 1e-6 (8 float32 epsilons) from rounding. The float32 trials are for overflow and for code
# that depends on the dtype. Their gradients gather much rounding, hence the wide margin.
THRESHOLDS = {torch.float64: 1e-6, torch.float32: 1e-3}
# A model that casts to float32 inside keeps that rounding in float64: 1.4e-6 in Llama's gradients.
CASTING_THRESHOLD = 1e-5
# A gradient that is zero in exact arithmetic (a bias before a norm) is all rounding, so no
# gradient's scale is taken as less than this share of the largest one.
GRADIENT_FLOOR = 1e-2
# A table computed in float32 in another order is the same table. Bfloat16 rounds at 4e-3.
TABLE_ROUNDING = 1e-5
STATISTICS = ("running_mean", "running_var", "num_batches_tracked")
# Where a difference first shows, from the easiest place to find it to the hardest.
PLACES = ("inference", "training", "gradients", "size", "scale", "other inputs")


@dataclass(frozen=True)
class Trial:
    place: str
    dtype: torch.dtype = torch.float64
    training: bool = False
    gradients: bool = False
    batch: int = BATCH
    size: int | None = None
    scale: float = 1.0
    seed: int = 0


@dataclass(frozen=True)
class Finding:
    runs: bool  # on the given input, forward and backward
    place: str | None = None  # one of PLACES, or None if no trial tells the sides apart
    error: float | None = None  # in that trial, or else the largest in float64


@dataclass(frozen=True)
class Observation:
    outputs: Tensors
    statistics: Tensors
    gradients: Tensors


def examine(port: Port, infers_only: bool = False) -> Finding:
    architecture = port.architecture
    candidate = _Side(with_reference_weights(port), port.same_draws)
    try:
        candidate.observe(architecture, Trial("inference", torch.float32))
        candidate.observe(architecture, Trial("gradients", torch.float32, True, True))
    except Exception:
        return Finding(runs=False)
    noise = CASTING_THRESHOLD if architecture.casts_to_float32 else 0.0
    largest = 0.0
    for trial in trials(architecture):
        if infers_only and (trial.training or trial.gradients):
            continue
        expected = _expected(architecture, trial, port.same_draws)
        try:
            actual = candidate.observe(architecture, trial)
        except Exception:  # only the reference can run this trial
            return Finding(True, trial.place, math.inf)
        error = max(
            _error(expected.outputs, actual.outputs),
            _error(port.convert(expected.statistics), actual.statistics),
            _error(port.convert(expected.gradients), actual.gradients, GRADIENT_FLOOR),
        )
        if error > max(THRESHOLDS[trial.dtype], noise):
            return Finding(True, trial.place, error)
        if trial.dtype == torch.float64:
            largest = max(largest, error)
    return Finding(True, None, largest)


def trials(architecture: Architecture) -> list[Trial]:
    sizes = architecture.sizes[1:]
    scales = (100.0, 0.01, 0.0) if architecture.has_float_inputs else ()
    return [
        *(Trial("inference", dtype) for dtype in THRESHOLDS),
        *(Trial("training", dtype, training=True) for dtype in THRESHOLDS),
        *(Trial("gradients", dtype, mode, True) for dtype in THRESHOLDS for mode in (False, True)),
        *(Trial("size", batch=batch) for batch in (1, 3)),
        *(Trial("size", size=size) for size in sizes),
        *(Trial("scale", dtype, scale=scale) for dtype in THRESHOLDS for scale in scales),
        Trial("other inputs", seed=1),
        Trial("other inputs", training=True, gradients=True, batch=7, seed=2),
        Trial("other inputs", training=True, gradients=True, size=sizes[0], seed=3),
    ]


class _Side:
    def __init__(self, model: nn.Module, same_draws: bool) -> None:
        self.models = {torch.float32: model}
        self.start = {name: value.clone() for name, value in _statistics(model).items()}
        self.draws = nullcontext if same_draws else _DropoutByDefinition

    def observe(self, architecture: Architecture, trial: Trial) -> Observation:
        if trial.dtype not in self.models:
            self.models[trial.dtype] = copy.deepcopy(self.models[torch.float32]).to(trial.dtype)
        model = self.models[trial.dtype].train(trial.training)
        for name, value in _statistics(model).items():
            value.copy_(self.start[name])
        inputs = _inputs(architecture, trial)
        torch.manual_seed(trial.seed)
        with torch.set_grad_enabled(trial.gradients), self.draws():
            outputs = call(model, inputs)
            gradients = _gradients(model, inputs, outputs) if trial.gradients else {}
        return Observation(
            {str(index): output.detach() for index, output in enumerate(outputs)},
            {name: value.clone() for name, value in _statistics(model).items()},
            gradients,
        )


class _DropoutByDefinition(TorchFunctionMode):
    """Draws dropout's mask with `torch.rand`, as a hand-written one does, in any memory layout."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is F.dropout and kwargs["training"]:
            return args[0] * (torch.rand(args[0].shape) >= kwargs["p"]) / (1 - kwargs["p"])
        return func(*args, **kwargs or {})


@cache
def _reference(architecture: Architecture) -> nn.Module:
    return architecture.reference()


@cache
def _expected(architecture: Architecture, trial: Trial, same_draws: bool) -> Observation:
    return _Side(architecture.reference(), same_draws).observe(architecture, trial)


@torch.no_grad()
def with_reference_weights(port: Port) -> nn.Module:
    reference, candidate = _reference(port.architecture), port.build()
    weights = port.convert(dict(reference.named_parameters()) | _statistics(reference))
    for name, tensor in (dict(candidate.named_parameters()) | _statistics(candidate)).items():
        tensor.copy_(weights[name])
    tables = port.convert(dict(reference.named_buffers()))
    for name, table in candidate.named_buffers():
        if name in tables and _error({name: tables[name]}, {name: table}) < TABLE_ROUNDING:
            table.copy_(tables[name])
    return candidate


def _statistics(model: nn.Module) -> Tensors:
    return {name: value for name, value in model.named_buffers() if name.endswith(STATISTICS)}


def _inputs(architecture: Architecture, trial: Trial) -> Inputs:
    def prepare(tensor: Tensor) -> Tensor:
        if not tensor.is_floating_point():
            return tensor
        return (tensor * trial.scale).to(trial.dtype).requires_grad_(trial.gradients)

    inputs = architecture.inputs(trial.batch, trial.size, trial.seed)
    if isinstance(inputs, dict):
        return {name: prepare(tensor) for name, tensor in inputs.items()}
    return tuple(map(prepare, tensors(inputs)))


def _gradients(model: nn.Module, inputs: Inputs, outputs: list[Tensor]) -> Tensors:
    """Differentiate a random projection of the outputs. A missing gradient counts as zeros."""
    generator = torch.Generator().manual_seed(0)
    loss = sum(
        (output * torch.randn(output.shape, generator=generator)).sum() for output in outputs
    )
    model.zero_grad()
    if loss.requires_grad:
        loss.backward()
    leaves = {f"input {index}": tensor for index, tensor in enumerate(tensors(inputs))}
    return {
        name: torch.zeros_like(leaf) if leaf.grad is None else leaf.grad
        for name, leaf in (leaves | dict(model.named_parameters())).items()
    }


def _error(expected: Tensors, actual: Tensors, floor: float = 0.0) -> float:
    if expected.keys() != actual.keys():
        return math.inf
    scales = {name: float(tensor.abs().max()) for name, tensor in expected.items()}
    least_scale = max(floor * max(scales.values(), default=0.0), 1e-30)
    largest = 0.0
    for name, tensor in expected.items():
        if (tensor.shape, tensor.dtype) != (actual[name].shape, actual[name].dtype):
            return math.inf
        difference = float((tensor.double() - actual[name].double()).abs().max())
        if math.isnan(difference):
            return math.inf
        largest = max(largest, difference / max(scales[name], least_scale))
    return largest
