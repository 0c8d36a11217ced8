"""The checks behind the verdict: training from equal weights before every step, or inference."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ..backends.proxy import together
from ..core.arrays import Output, Tensors, arrays_of, map_inputs
from ..worker.protocols import Runner, StepOutput, TrainingBatch
from .batches import Batches, Stream, generator
from .pair import Pair
from .rules import FLOAT32, Rule
from .tensors import Gap, group_errors, joint_gap, measure_gap, output_error, output_gaps
from .verdict import Check, Parity, Step, parity_of, summarise

_FLOAT32_ROUNDING = 2.0**-24
_FLOAT64_ROUNDING = 2.0**-53
_ROUNDING_HEADROOM = 100
_CONTRASTS = 16  # batches that are tried until an integer output changes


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
        sensitivity = _sensitivity(reference, ours, self._batches)
        gaps = output_gaps("eval_output", ours, theirs)
        if self.rule.headroom:
            with self._pair.jittered(inputs, self.rule, weights_too=True) as moved:
                noise = output_error(ours, reference.infer(moved))
            return self.rule.within(noise, "eval_output", 0, gaps), sensitivity
        check = summarise("eval_output", 0, gaps, self.rule.tolerance)
        # Evaluation mode magnifies little, so its error shows how differently the sides round.
        rounding = _ROUNDING_HEADROOM * max(check.error, _FLOAT64_ROUNDING)
        self._rounding = min(rounding, _FLOAT32_ROUNDING)
        return check, sensitivity

    def _step(self, index: int) -> tuple[Step, list[Check]]:
        pair, batch = self._pair, self._batches.training(index, self._classes)
        batch = replace(batch, tracks_inputs=True)
        if index and pair.is_synced:
            pair.copy_state()
        ours, theirs = together(side.differentiate for side in pair.sides)(batch)
        self.outputs.append([ours.output, theirs.output])
        groups = {
            **_forward_gaps(ours, theirs),
            "buffers": pair.gaps("state", pair.buffers),
            "gradients": pair.gaps("gradient", pair.parameters),
            "input_gradients": input_gaps(ours.input_gradients, theirs.input_gradients),
        }
        self._without_gradient -= groups["gradients"].keys()
        checks = self._judge_step(
            index, {q: gaps for q, gaps in groups.items() if gaps}, batch, ours
        )
        if pair.is_synced and (updates := pair.update()):
            errors = group_errors(updates)
            self.wrong_updates |= {n for n in errors if errors[n] > self.rule.update_tolerance}
            checks.append(summarise("update", index, updates, self.rule.update_tolerance))
        return Step.of(index, ours, theirs), checks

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
        with self._pair.jittered(batch.inputs, self.rule, weights_too) as inputs:
            moved = reference.differentiate(replace(batch, inputs=inputs))
        groups = {**_forward_gaps(ours, moved), "gradients": {}}
        groups["input_gradients"] = input_gaps(ours.input_gradients, moved.input_gradients)
        for names, before in zip(chunks, gradients, strict=True):
            after = reference.read("gradient", names)
            groups["gradients"] |= {n: measure_gap(before.get(n), after.get(n)) for n in names}
            reference.write_gradients(names, before)
        errors = {name: summarise(name, 0, gaps).error for name, gaps in groups.items() if gaps}
        return {**errors, "buffers": errors["output"]}  # they are statistics of those activations


def input_gaps(ours: Tensors, theirs: Tensors) -> dict[str, Gap]:
    """A graph gives no gradients of its inputs."""
    return {name: measure_gap(ours[name], theirs[name]) for name in ours if name in theirs}


def _sensitivity(reference: Runner, output: Output, batches: Batches) -> float:
    """Return how far the reference's output follows its input. Any change of integers is 1."""
    listed = output if isinstance(output, list) else [output]
    if any(array.dtype.kind in "fc" for array in listed):
        gap = joint_gap(output, reference.infer(batches.contrast()))
        return max(gap.relative_l2(), gap.beside_masks)
    others = (
        batches.contrast(),
        *(batches.inputs(Stream.EVALUATION, i) for i in range(2, _CONTRASTS)),
    )
    return float(any(output_error(output, reference.infer(inputs)) for inputs in others))


def _forward_gaps(ours: StepOutput, theirs: StepOutput) -> dict[str, dict[str, Gap]]:
    return {
        "output": output_gaps("output", ours.output, theirs.output),
        "loss": {"loss": measure_gap(np.asarray(ours.loss), np.asarray(theirs.loss))},
    }


def compare_inference(
    sides: Sequence[Runner], batches: Batches, count: int, rule: Rule = FLOAT32
) -> Parity:
    """Judge the outputs of `count` batches: all there is when a side cannot train."""
    reference, checks = sides[0], []
    move = partial(rule.jittered, rng=generator(batches.seed, Stream.JITTER))
    for index in range(count):
        inputs = batches.inputs(Stream.EVALUATION, index)
        ours, theirs = together(side.infer for side in sides)(inputs)
        if index == 0:
            sensitivity = _sensitivity(reference, ours, batches)
        noise = (
            output_error(ours, reference.infer(map_inputs(inputs, move))) if rule.headroom else 0
        )
        gaps = output_gaps("eval_output", ours, theirs)
        checks.append(rule.within(noise, "eval_output", index, gaps))
    return parity_of(checks, sensitivity, count, count, rule.dtype)
