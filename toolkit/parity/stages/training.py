"""The whole model in training mode, from equal seeds."""

import math
from dataclasses import replace

from ...core.arrays import arrays_of
from ...worker.protocols import Scene
from ..batches import Stream
from ..lab import Lab, Seen
from ..pair import count_parameters
from ..procedure import input_gaps
from ..tensors import Gap
from ..verdict import PHASES, Stage, describe, fault_of
from .finding import Finding, Lead

# A layer that drops whole samples shows only among many.
_SAMPLES, _MAX_VALUES, _SEEDS = 32, 1 << 16, 4
_MAX_PARAMETERS = 10_000_000
# LayerDrop draws one number in a pass, so another rate shows only among many passes.
_SMALL_MODEL, _MANY_SEEDS = 100_000, 32


def training_scenes(lab: Lab) -> list[Scene]:
    """Return one with many samples if they are small, and then the usual one."""
    batches = lab.batches
    usual = Scene(batches.inputs(Stream.TRAINING), "train", "in training mode")
    per_sample = sum(array.size for array in arrays_of(usual.inputs)) / batches.size
    size = min(_SAMPLES, math.floor(_MAX_VALUES / per_sample))
    is_large = count_parameters(lab.pair.layout) > _MAX_PARAMETERS
    if size <= batches.size or is_large or lab.pair.candidate_layout.has_fixed_shape:
        return [usual]
    return [replace(usual, inputs=replace(batches, size=size).inputs(Stream.TRAINING)), usual]


def judge_training(lab: Lab, obeys_training: bool, differs_anyway: bool) -> Finding:
    if not obeys_training:
        reason = "only normalisation asks for the mode, and the steps above have covered that"
        return Finding() if differs_anyway else Finding(Stage("training", "match", reason))
    scenes = training_scenes(lab)
    for scene in scenes:
        if (seen := lab.watch(scene)) and not (seen.theirs.failure and scene is not scenes[-1]):
            break
    else:
        failure = lab.run(0, scene).failure or "it gives NaN"
        return Finding(untested=[f"training mode, in which the reference cannot run ({failure})"])
    finding = Finding(untested=[f"in training mode, {text}" for text in seen.untested])
    if differs_anyway:
        finding.leads.append(Lead(scenes[-1], backward=True, is_random=seen.is_random))
        return finding
    seeds = _MANY_SEEDS if count_parameters(lab.pair.layout) <= _SMALL_MODEL else _SEEDS
    for seed in range(seeds if seen.is_random and len(scenes) > 1 else 1):
        scene = replace(scene if seed < _SEEDS else scenes[-1], seed=seed)
        found = lab.watch(scene) if seed else seen
        if found and _compare(lab, scene, found, finding):
            return finding
    how = "with equal seeds" if seen.is_random else "and nothing in it is random"
    finding.stage = Stage("training", "match", f"largest error {finding.error:.1e} {how}")
    return finding


def _compare(lab: Lab, scene: Scene, seen: Seen, finding: Finding) -> bool:
    """Note in the finding what differs, and say whether anything does."""
    rule, pair = lab.rule, lab.pair
    groups = {
        "output": seen.gaps,
        "buffers": {} if seen.defect else pair.gaps("left", pair.buffers),
    }
    if seen.error <= rule.tolerance and not scene.seed:
        ours, theirs = (
            lab.run(side, scene, list(paths))
            for side, paths in enumerate((seen.twins, seen.twins.values()))
        )
        if theirs.failure and not ours.failure:
            groups["gradients"] = {
                "gradients": Gap(defect=f"the candidate fails ({theirs.failure})")
            }
        elif not ours.failure:
            groups["gradients"] = lab.pair.gaps("gradient", pair.parameters)
            groups["input_gradients"] = input_gaps(ours.input_gradients, theirs.input_gradients)
    checks = [rule.within(0, quantity, 0, gaps) for quantity, gaps in groups.items() if gaps]
    finding.error = max(finding.error, *(check.error for check in checks))
    if not (failed := [check for check in checks if not check.passed]):
        return False
    finding.stage = Stage("training", "mismatch", describe(failed[0]))
    fault = fault_of(failed[0])
    finding.faults.append(replace(fault, cause=f"in training mode, {fault.cause}"))
    differs = PHASES[failed[0].quantity] == "forward"
    finding.leads.append(Lead(scene, differs, backward=True, is_random=seen.is_random))
    return True
