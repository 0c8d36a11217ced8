"""The checks behind the verdict: training from equal weights before every step, or inference."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from ..backends.proxy import together
from ..core.arrays import Inputs, Output, arrays_of, map_inputs
from ..worker.protocols import Runner, StepOutput, TrainingBatch
from .batches import Batches, Stream, generator
from .pair import Pair
from .replay import replay
from .rules import FLOAT32, Rule
from .tensors import Gap, group_errors, joint_gap, measure_gap, output_error, output_gaps
from .verdict import Check, Parity, Step, parity_of, summarise

_FLOAT32_ROUNDING = 2.0**-24
_FLOAT64_ROUNDING = 2.0**-53
_ROUNDING_HEADROOM = 100


class ParityTest:
    """Takes a pair that holds the starting weights through some training steps."""

    def __init__(self, pair: Pair, batches: Batches, classes: int | None, rule: Rule) -> None:
        self._pair, self._batches, self._classes, self.rule = pair, batches, classes, rule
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
            parity = parity_of(checks, sensitivity, len(steps), step_count, self.rule.dtype)
            idle = tuple(sorted(self._without_gradient))
            yield replace(parity, without_gradient=idle, steps=tuple(steps))

    def _evaluate(self) -> tuple[Check, float]:
        """Compare in evaluation mode, and see how far the reference's output follows its input."""
        inputs, reference = self._batches.inputs(Stream.EVALUATION), self._pair.reference
        ours, theirs = together(side.infer for side in self._pair.sides)(inputs)
        sensitivity = joint_gap(ours, reference.infer(self._batches.contrast())).relative_l2()
        gaps = output_gaps("eval_output", ours, theirs)
        if self.rule.headroom:
            with self._jittered(inputs, weights_too=True) as moved:
                noise = output_error(ours, reference.infer(moved))
            return self.rule.within(noise, "eval_output", 0, gaps), sensitivity
        check = summarise("eval_output", 0, gaps, self.rule.tolerance)
        # Evaluation mode magnifies little, so its error shows how differently the sides round.
        rounding = _ROUNDING_HEADROOM * max(check.error, _FLOAT64_ROUNDING)
        self._rounding = min(rounding, _FLOAT32_ROUNDING)
        return check, sensitivity

    def _step(self, index: int) -> tuple[Step, list[Check]]:
        pair, batch = self._pair, self._batches.training(index, self._classes)
        if index:
            pair.copy_state()
        ours, theirs = together(side.differentiate for side in pair.sides)(batch)
        self.outputs.append([ours.output, theirs.output])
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
        together(side.update for side in pair.sides)(keep=True)
        if updates := pair.gaps("update", pair.parameters):
            errors = group_errors(updates)
            self.wrong_updates |= {
                name for name in errors if errors[name] > self.rule.update_tolerance
            }
            checks.append(summarise("update", index, updates, self.rule.update_tolerance))
        if self.rule.headroom and index == 0 and checks[0].passed:
            checks += self._layer_gradients(output_tolerance=checks[0].tolerance)
        return Step.of(index, ours, theirs), checks

    def _layer_gradients(self, output_tolerance: float) -> list[Check]:
        """Test each layer's backward pass on the reference's input, where no corner differs."""
        self._pair.copy_state()
        passes = replay(self._pair, {}, self._batches.inputs(Stream.TRAINING), training=True)
        if not (seen := [observation for observation in passes if observation.phase == "backward"]):
            return []
        tolerance = max(self.rule.layer_tolerances["backward"], output_tolerance)
        worst = max(seen, key=lambda observation: observation.error)
        over = sum(observation.error > tolerance for observation in seen)
        name, error, defect = worst.layer or "the model itself", worst.error, worst.defect
        return [
            Check("layer_gradients", 0, len(seen), over, name, error, defect, True, None, tolerance)
        ]

    def _judge_step(
        self, index: int, groups: dict[str, dict[str, Gap]], batch: TrainingBatch, ours: StepOutput
    ) -> list[Check]:
        """Without headroom, the noise is measured only after a failure.

        BatchNorm over two values can magnify rounding 1e11 times, and then a difference proves
        nothing.
        """
        rule = self.rule
        if rule.headroom:
            noise = self._response(batch, ours, weights_too=True)
            return [rule.within(noise[name], name, index, gaps) for name, gaps in groups.items()]
        checks = [summarise(name, index, gaps, rule.tolerance) for name, gaps in groups.items()]
        if all(check.passed for check in checks):
            return checks
        only_integers = all(array.dtype.kind != "f" for array in arrays_of(batch.inputs))
        moved = self._response(batch, ours, weights_too=only_integers)
        scale = self._rounding / rule.jitter
        return [replace(check, rounding_noise=scale * moved[check.quantity]) for check in checks]

    def _response(
        self, batch: TrainingBatch, ours: StepOutput, weights_too: bool
    ) -> dict[str, float]:
        """Return how far each quantity of the reference's last step moves under a jitter."""
        reference, chunks = self._pair.reference, list(self._pair.chunks(self._pair.parameters))
        gradients = [reference.read("gradient", names) for names in chunks]
        with self._jittered(batch.inputs, weights_too) as inputs:
            moved = reference.differentiate(replace(batch, inputs=inputs))
        groups = {**_forward_gaps(ours, moved), "gradients": {}}
        for names, before in zip(chunks, gradients, strict=True):
            after = reference.read("gradient", names)
            groups["gradients"] |= {n: measure_gap(before.get(n), after.get(n)) for n in names}
            reference.write_gradients(names, before)
        errors = {quantity: max(group_errors(gaps).values()) for quantity, gaps in groups.items()}
        return {**errors, "buffers": errors["output"]}  # they are statistics of those activations

    @contextmanager
    def _jittered(self, inputs: Inputs, weights_too: bool) -> Iterator[Inputs]:
        """Yield the inputs moved by the rule's jitter. The reference's state is put back after."""
        pair = self._pair
        move = partial(self.rule.jittered, rng=generator(self._batches.seed, Stream.JITTER))
        weights = list(pair.reference_state(pair.parameters if weights_too else []))
        saved = [*weights, *pair.reference_state(pair.buffers)]
        for tensors in weights:
            pair.reference.write_state(map_inputs(tensors, move))
        yield map_inputs(inputs, move)
        for tensors in saved:
            pair.reference.write_state(tensors)


def _forward_gaps(ours: StepOutput, theirs: StepOutput) -> dict[str, dict[str, Gap]]:
    return {
        "output": output_gaps("output", ours.output, theirs.output),
        "loss": {"loss": measure_gap(np.asarray(ours.loss), np.asarray(theirs.loss))},
    }


def compare_inference(sides: Sequence[Runner], batches: Batches, count: int) -> Parity:
    """Judge the outputs of `count` batches in float32: all there is when a side cannot train."""
    reference, checks = sides[0], []
    move = partial(FLOAT32.jittered, rng=generator(batches.seed, Stream.JITTER))
    for index in range(count):
        inputs = batches.inputs(Stream.EVALUATION, index)
        ours, theirs = together(side.infer for side in sides)(inputs)
        if index == 0:
            sensitivity = joint_gap(ours, reference.infer(batches.contrast())).relative_l2()
        noise = output_error(ours, reference.infer(map_inputs(inputs, move)))
        gaps = output_gaps("eval_output", ours, theirs)
        checks.append(FLOAT32.within(noise, "eval_output", index, gaps))
    return parity_of(checks, sensitivity, count, count, "float32")
