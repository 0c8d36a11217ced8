"""The checks behind the verdict: float64, from equal weights before every step."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from toolkit.backends.worker.wire import Array
from toolkit.parity.batches import Batches, Stream, generator
from toolkit.parity.pair import Pair
from toolkit.parity.steps import Step
from toolkit.parity.tensors import Gap, group_errors, measure_gap
from toolkit.parity.verdict import TOLERANCE, Check, Parity, find_faults, judge, summarise

# Far above float64's rounding, and too small to carry a value across a ReLU's corner.
_JITTER = 1e-12
_FLOAT32_ROUNDING = 2.0**-24
_FLOAT64_ROUNDING = 2.0**-53
_ROUNDING_HEADROOM = 100


class Float64Test:
    """Takes a pair that holds the starting weights through some training steps."""

    def __init__(self, pair: Pair, batches: Batches, classes: int) -> None:
        self._pair, self._batches, self._classes = pair, batches, classes
        self._without_gradient = set(pair.parameters)
        self.outputs: list[list[Array]] = []  # by step, then by side
        self.wrong_updates: set[str] = set()

    def run(self, step_count: int) -> Iterator[Parity]:
        """Yield the result so far, after each step."""
        evaluation, sensitivity = self._evaluate()
        # Evaluation mode magnifies little, so its error shows how differently the sides round.
        rounding = _ROUNDING_HEADROOM * max(evaluation.error, _FLOAT64_ROUNDING)
        checks, steps = [evaluation], []
        for index in range(step_count):
            step, step_checks = self._step(index, min(rounding, _FLOAT32_ROUNDING))
            steps.append(step)
            checks += step_checks
            verdict, reason = judge(checks, sensitivity, len(steps), step_count)
            yield Parity(
                verdict,
                reason,
                faults=find_faults(checks) if verdict == "mismatch" else (),
                largest_error=max(check.error for check in checks),
                input_sensitivity=sensitivity,
                without_gradient=tuple(sorted(self._without_gradient)),
                steps=tuple(steps),
                checks=tuple(checks),
            )

    def _evaluate(self) -> tuple[Check, float]:
        """Compare in evaluation mode, and see how far the reference's output follows its input."""
        first, second = (self._batches.inputs(Stream.EVALUATION, index) for index in (0, 1))
        ours, theirs = self._pair.both("predict", inputs=first)
        other = self._pair.reference.call("trainer.predict", inputs=second)
        check = summarise("eval_output", 0, {"eval_output": measure_gap(ours, theirs)})
        return check, measure_gap(ours, other).relative_l2()

    def _step(self, index: int, rounding: float) -> tuple[Step, list[Check]]:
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
        checks = [summarise(quantity, index, gaps) for quantity, gaps in groups.items() if gaps]
        if not all(check.passed for check in checks):
            gains = self._magnification(batch, ours)
            checks = [replace(c, rounding_noise=rounding * gains[c.quantity]) for c in checks]
        # Adam divides by the gradient's size, which turns noise around 0 into a full step.
        pair.copy_gradients()
        pair.both("update", keep=True)
        updates = pair.gaps("update", pair.parameters)
        self.wrong_updates |= {n for n, error in group_errors(updates).items() if error > TOLERANCE}
        checks.append(summarise("update", index, updates))
        return Step.of(index, ours, theirs), checks

    def _magnification(self, batch: dict[str, Array], answer: dict[str, Any]) -> dict[str, float]:
        """Measure how far the reference magnifies a tiny change of its input.

        BatchNorm over two values can magnify rounding 1e11 times, and then a difference proves
        nothing.
        """
        pair, reference = self._pair, self._pair.reference
        buffers = list(pair.read_reference("state", pair.buffers))
        gradients = list(pair.read_reference("gradient", pair.parameters))
        rng = generator(self._batches.seed, Stream.JITTER)
        inputs = batch["inputs"] * (1 + _JITTER * rng.standard_normal(batch["inputs"].shape))
        jittered = reference.call("trainer.differentiate", inputs=inputs, labels=batch["labels"])
        groups = {**_forward_gaps(answer, jittered), "gradients": {}}
        for before in gradients:
            after = reference.call("trainer.read", kind="gradient", names=list(before))
            groups["gradients"] |= {name: measure_gap(before[name], after[name]) for name in before}
            reference.call("trainer.write_gradients", tensors=before)
        for before in buffers:
            reference.call("trainer.write_state", tensors=before)
        gains = {
            quantity: max(group_errors(gaps).values()) / _JITTER
            for quantity, gaps in groups.items()
        }
        return {**gains, "buffers": gains["output"]}  # they are statistics of the same activations


def _forward_gaps(ours: dict[str, Any], theirs: dict[str, Any]) -> dict[str, dict[str, Gap]]:
    return {
        name: {name: measure_gap(np.asarray(ours[name]), np.asarray(theirs[name]))}
        for name in ("output", "loss")
    }
