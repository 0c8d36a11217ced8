"""Turns the checks of the float64 test, or of its float32 stand-in, into a finding."""

from dataclasses import replace

from ...worker.protocols import Scene
from ..batches import Stream
from ..lab import Lab, Seen
from ..verdict import PHASES, Parity, Stage, judge
from .finding import Finding, Lead


def judge_exact(lab: Lab, parity: Parity, usual: Seen, has_floats: bool) -> Finding:
    checks = [*parity.checks, *parity.input_checks]
    failed = [check for check in checks if not check.passed]
    stage = Stage(lab.rule.dtype, parity.verdict, parity.reason)
    finding = Finding(stage, list(parity.faults), untested=usual.untested)
    finding.error = max(check.error for check in failed) if failed else parity.largest_error or 0
    # Layers are replayed eagerly and take no step, so they clear no compiler and no optimizer.
    cleared = [c if c.quantity == "update" else replace(c, error=0, defect=None) for c in checks]
    is_sharp = judge(cleared, parity.input_sensitivity or 0, 1, 1, lab.rule.dtype)[0] == "match"
    is_eager = not any(worker.spec.backend.compiles for worker in lab.pair.workers)
    finding.is_excusable = is_eager and (is_sharp or (usual.is_random and bool(failed)))
    # Float32 and integers hide what is slight, and a layer alone does not.
    is_blunt = bool(lab.rule.headroom) or not has_floats
    in_steps = [check for check in failed if check.quantity not in ("eval_output", "update")]
    if parity.steps and (in_steps or is_blunt):
        step, phases = in_steps[0].step if in_steps else 0, {PHASES[c.quantity] for c in in_steps}
        scene = Scene(lab.batches.inputs(Stream.TRAINING, step), "steady")
        backward = is_blunt or "backward" in phases
        finding.leads.append(Lead(scene, "forward" in phases, backward, usual.is_random, step))
    batches = [check.step for check in failed if check.quantity == "eval_output"]
    if batches or is_blunt:
        inputs = lab.batches.inputs(Stream.EVALUATION, min(batches, default=0))
        finding.leads.append(
            Lead(replace(lab.usual, inputs=inputs), bool(batches), False, usual.is_random)
        )
    return finding
