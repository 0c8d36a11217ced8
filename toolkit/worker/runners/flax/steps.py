"""The loss, the gradients and the timed steps of a Flax model, as functions that jit can take."""

import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from ...protocols import TrainingBatch
from ...stopwatch import Phases
from ...trees import Arguments, outputs_in
from ..eager.loaded import single
from ..eager.objective import MASKED, pattern
from .model import How, Model
from .network import LIB, Values, is_float


class Computed(NamedTuple):
    outputs: OrderedDict[str, Any]
    rest: Values  # all but the parameters, after the pass
    has_drawn: Any
    loss: Any
    gradients: Values
    input_gradients: list[Any]


def loss_of(outputs: Sequence[Any], labels: Any, is_timed: bool = False) -> Any:
    """It is `eager.objective.Objective`, in JAX."""
    terms = []
    for index, output in enumerate(outputs):
        if not (is_float(output) and output.size):
            continue
        if not is_timed:
            output = jnp.where(jnp.abs(output) > MASKED, 0, output)
        if index == 0 and labels is not None:
            terms.append(optax.softmax_cross_entropy_with_integer_labels(output, labels).mean())
        else:
            wide = jnp.promote_types(output.dtype, jnp.float32)
            terms.append(jnp.square(output - pattern(output.shape, index).astype(wide)).mean())
    return sum(terms[1:], terms[0])


def _chosen(outputs: dict[str, Any], paths: Sequence[str] | None) -> list[Any]:
    return [outputs[path] for path in paths or outputs if path in outputs]


def compute(
    model: Model,
    how: How,
    trained: list[str] | None,
    parameters: Values,
    rest: Values,
    inputs: Any,
    before: Any,
    labels: Any,
    seed: Any,
) -> Computed:
    """With `trained`, also take the gradients of a loss on those outputs, or on all if none."""
    how = replace(how, seed=seed)
    leaves, tree = jax.tree.flatten(inputs)
    if before is not None:
        after = model.run(parameters | rest, model.arguments(before), how)[1]
        rest = {name: after[name] for name in rest}

    def forward(parameters: Values, floats: list[Any]) -> tuple[Any, Computed]:
        remaining = iter(floats)
        given = tree.unflatten([next(remaining) if is_float(leaf) else leaf for leaf in leaves])
        output, after, has_drawn = model.run(parameters | rest, model.arguments(given), how)
        outputs = OrderedDict(model.outputs(output))
        loss = None if trained is None else loss_of(_chosen(outputs, trained), labels)
        return loss, Computed(outputs, {n: after[n] for n in rest}, has_drawn, loss, {}, [])

    floats = list(filter(is_float, leaves))
    if trained is None:
        return forward(parameters, floats)[1]
    found: Computed
    (of_weights, of_inputs), found = jax.grad(forward, (0, 1), has_aux=True)(parameters, floats)
    return found._replace(gradients=of_weights, input_gradients=of_inputs)


class Adam:
    """Optax's, with PyTorch's settings. Each weight counts its own steps, as there."""

    def __init__(self, learning_rate: float) -> None:
        self.optimizer = _adam(learning_rate)
        self._states: dict[str, Any] = {}

    def changes(self, gradients: Values, remember: bool) -> Values:
        found = _updates(self.optimizer, gradients, {n: self._states.get(n) for n in gradients})
        self._states |= {name: state for name, (_, state) in found.items() if remember}
        return {name: change for name, (change, _) in found.items()}


@cache
def _adam(learning_rate: float) -> Any:
    return optax.adam(*map(single, (learning_rate, 0.9, 0.999, 1e-8)))


@partial(jax.jit, static_argnums=0)
def _updates(optimizer: Any, gradients: Values, states: Values) -> Values:
    return {n: optimizer.update(g, states[n] or optimizer.init(g)) for n, g in gradients.items()}


@dataclass(frozen=True)
class FlaxStep:
    phases: Phases  # each waits for its result
    compile_s: float | None


def _compiled(
    model: Model, function: Callable[..., Any], *example: Any, **options: Any
) -> tuple[Callable[..., Any], float | None]:
    if not model.is_traceable:
        return function, None
    started, jitted = time.perf_counter(), jax.jit(function, **options)
    jitted.lower(*example).compile()  # which its first call then finds
    return jitted, time.perf_counter() - started


def training(
    model: Model,
    paths: list[str] | None,
    optimizer: Any,
    values: tuple[Values, Values],
    arguments: Arguments,
    batch: TrainingBatch,
) -> FlaxStep:
    """Forward, backward and the update are one program, which reuses the memory of its state."""
    how, labels = How("steady", is_native=True), jax.device_put(batch.labels)

    def step(state: Any, arguments: Arguments, labels: Any) -> Any:
        parameters, rest, moments = state

        def forward(parameters: Values) -> Any:
            output, after, _ = model.run(parameters | rest, arguments, how)
            loss = loss_of(_chosen(outputs_in(LIB, output), paths), labels, is_timed=True)
            return loss, {name: after[name] for name in rest}

        (loss, after), gradients = jax.value_and_grad(forward, has_aux=True)(parameters)
        changes, moments = optimizer.update(gradients, moments)
        return (optax.apply_updates(parameters, changes), after, moments), loss

    state = jax.tree.map(jnp.copy, (*values, optimizer.init(values[0])))  # JAX's own, to donate
    compiled, seconds = _compiled(model, step, state, arguments, labels, donate_argnums=0)
    wait = (lambda _, loss: loss.block_until_ready()) if seconds else _wait_for_all

    def take() -> None:
        nonlocal state
        state, loss = compiled(state, arguments, labels)
        wait(state, loss)

    return FlaxStep({"step": take}, seconds)


def _wait_for_all(*results: Any) -> None:
    jax.block_until_ready(results)


def inference(model: Model, values: Values, arguments: Arguments) -> FlaxStep:
    def forward(values: Values, arguments: Arguments) -> Any:
        return outputs_in(LIB, model.run(values, arguments, How(is_native=True))[0])

    compiled, seconds = _compiled(model, forward, values, arguments)
    return FlaxStep(
        {"forward": lambda: jax.block_until_ready(compiled(values, arguments))}, seconds
    )
