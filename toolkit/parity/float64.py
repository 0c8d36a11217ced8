"""The checks behind the verdict: float64, from equal weights before every step."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from ..worker.wire import Array, Inputs, arrays_of, map_inputs
from .batches import Batches, Stream, generator
from .pair import Pair
from .steps import Step
from .tensors import Gap, Output, group_errors, joint_gap, measure_gap, output_gaps
from .verdict import TOLERANCE, Check, Parity, Rule, find_faults, judge, summarise

# Far above float64's rounding, and too small to carry a value across a ReLU's corner.
_JITTER = 1e-12
_FLOAT32_ROUNDING = 2.0**-24
_FLOAT64_ROUNDING = 2.0**-53
_ROUNDING_HEADROOM = 100


class Float64Test:
    """Takes a pair that holds the starting weights through some training steps."""

    rule: Rule = "float64"
    update_tolerance = TOLERANCE

    def __init__(self, pair: Pair, batches: Batches, classes: int | None) -> None:
        self._pair, self._batches, self._classes = pair, batches, classes
        self._without_gradient = set(pair.parameters) - pair.left_out
        self._rounding = _FLOAT32_ROUNDING
        self.outputs: list[list[Output]] = []  # by step, then by side
        self.wrong_updates: set[str] = set()

    def run(self, step_count: int) -> Iterator[Parity]:
        """Yield the result so far, after each step."""
        evaluation, sensitivity = self._evaluate()
        checks, steps = [evaluation], []
        for index in range(step_count):
            step, step_checks = self._step(index)
            steps.append(step)
            checks += step_checks
            verdict, reason = judge(checks, sensitivity, len(steps), step_count, self.rule)
            yield Parity(
                verdict,
                reason,
                rule=self.rule,
                faults=find_faults(checks) if verdict == "mismatch" else (),
                tolerance=max(check.tolerance for check in checks),
                largest_error=max(check.error for check in checks),
                input_sensitivity=sensitivity,
                without_gradient=tuple(sorted(self._without_gradient)),
                steps=tuple(steps),
                checks=tuple(checks),
            )

    def _evaluate(self) -> tuple[Check, float]:
        """Compare in evaluation mode, and see how far the reference's output follows its input."""
        inputs = self._batches.inputs(Stream.EVALUATION)
        ours, theirs = self._pair.both("predict", inputs=inputs)
        other = self._pair.reference.call("trainer.predict", inputs=self._batches.contrast())
        check = self._judge_evaluation(inputs, ours, output_gaps("eval_output", ours, theirs))
        return check, joint_gap(ours, other).relative_l2()

    def _step(self, index: int) -> tuple[Step, list[Check]]:
        pair, batch = self._pair, self._batches.training(index, self._classes)
        if index:
            pair.copy_state()
        ours, theirs = pair.both("differentiate", **batch)
        self.outputs.append([ours["output"], theirs["output"]])
        groups = {
            **_forward_gaps(ours, theirs),
            "buffers": pair.gaps("state", pair.buffers),
            "gradients": pair.gaps("gradient", pair.parameters),
        }
        self._without_gradient -= groups["gradients"].keys()
        checks = self._judge_step(
            index, {q: gaps for q, gaps in groups.items() if gaps}, batch, ours
        )
        # Adam divides by the gradient's size, which turns noise around 0 into a full step.
        pair.copy_gradients()
        pair.both("update", keep=True)
        if updates := pair.gaps("update", pair.parameters):
            errors = group_errors(updates)
            self.wrong_updates |= {name for name in errors if errors[name] > self.update_tolerance}
            checks.append(summarise("update", index, updates, self.update_tolerance))
        return Step.of(index, ours, theirs), checks

    def _judge_evaluation(self, inputs: Inputs, output: Output, gaps: dict[str, Gap]) -> Check:
        check = summarise("eval_output", 0, gaps)
        # Evaluation mode magnifies little, so its error shows how differently the sides round.
        rounding = _ROUNDING_HEADROOM * max(check.error, _FLOAT64_ROUNDING)
        self._rounding = min(rounding, _FLOAT32_ROUNDING)
        return check

    def _judge_step(
        self,
        index: int,
        groups: dict[str, dict[str, Gap]],
        batch: dict[str, Any],
        answer: dict[str, Any],
    ) -> list[Check]:
        """After a failure, measure how far the reference magnifies a tiny change.

        BatchNorm over two values can magnify rounding 1e11 times, and then a difference proves
        nothing.
        """
        checks = [summarise(quantity, index, gaps) for quantity, gaps in groups.items()]
        if all(check.passed for check in checks):
            return checks
        only_integers = all(array.dtype.kind != "f" for array in arrays_of(batch["inputs"]))
        moved = self._response(batch, answer, _JITTER, weights_too=only_integers)
        scale = self._rounding / _JITTER
        return [replace(check, rounding_noise=scale * moved[check.quantity]) for check in checks]

    def _response(
        self, batch: dict[str, Any], answer: dict[str, Any], jitter: float, weights_too: bool
    ) -> dict[str, float]:
        """Return how far each quantity of the reference's last step moves under a jitter."""
        pair, reference = self._pair, self._pair.reference
        gradients = list(pair.read_reference("gradient", pair.parameters))
        with self._jittered(batch["inputs"], jitter, weights_too) as inputs:
            moved = reference.call("trainer.differentiate", inputs=inputs, labels=batch["labels"])
        groups = {**_forward_gaps(answer, moved), "gradients": {}}
        for before in gradients:
            after = reference.call("trainer.read", kind="gradient", names=list(before))
            groups["gradients"] |= {name: measure_gap(before[name], after[name]) for name in before}
            reference.call("trainer.write_gradients", tensors=before)
        errors = {quantity: max(group_errors(gaps).values()) for quantity, gaps in groups.items()}
        return {**errors, "buffers": errors["output"]}  # they are statistics of those activations

    @contextmanager
    def _jittered(self, inputs: Inputs, jitter: float, weights_too: bool) -> Iterator[Inputs]:
        """Yield the inputs moved by a relative amount. The reference's state is put back after."""
        pair, rng = self._pair, generator(self._batches.seed, Stream.JITTER)

        def move(values: Array) -> Array:
            if values.dtype.kind != "f":
                return values
            return np.asarray(values * (1 + jitter * rng.standard_normal(values.shape)))

        weights = list(pair.read_reference("state", pair.parameters if weights_too else []))
        saved = [*weights, *pair.read_reference("state", pair.buffers)]
        for tensors in weights:
            pair.reference.call("trainer.write_state", tensors=map_inputs(tensors, move))
        yield map_inputs(inputs, move)
        for tensors in saved:
            pair.reference.call("trainer.write_state", tensors=tensors)


def _forward_gaps(ours: dict[str, Any], theirs: dict[str, Any]) -> dict[str, dict[str, Gap]]:
    return {
        "output": output_gaps("output", ours["output"], theirs["output"]),
        "loss": {"loss": measure_gap(np.asarray(ours["loss"]), np.asarray(theirs["loss"]))},
    }
