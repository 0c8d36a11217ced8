"""Each side in its own dtype, with its own autocast."""

import math
from dataclasses import replace

from ...backends.proxy import together
from ...worker.protocols import Ran
from ..agreement import agreement_of
from ..lab import Lab, Seen, float_error, seen_of
from ..rules import FLOAT32, ROUNDING, coarsest, is_narrow
from ..tensors import NOT_FINITE
from ..verdict import WIDEST_TOLERANCE, Fault, Stage, amount_text
from .finding import Finding, Lead
from .probes import longest_scene, row_scenes, scale_scenes

# Sound kernels that sum in another order differ by several times one side's own rounding error.
HEADROOM = {"float64": 30, "float32": 30, "float16": 8, "bfloat16": 4}


def judge_as_built(lab: Lab, exact: Ran | None, has_probes: bool, differs_anyway: bool) -> Finding:
    """`exact` is the reference's float64 output, if it has one."""
    dtypes = lab.pair.layout.dtype, lab.pair.candidate_layout.dtype
    dtype, scene = coarsest(dtypes), replace(lab.usual, name="as built")
    if not (seen := lab.watch(scene)):
        reason = f"in {dtypes[0]} the reference itself fails, or gives NaN"
        return Finding(Stage("as_built", "inconclusive", reason))
    # Widened against a narrow candidate, the reference had other weights: rounded ones.
    is_exact = dtypes[0] != "float64" and not (is_narrow(dtype) and dtype != dtypes[0])
    noise = float_error(seen_of(exact, seen.ours)) if exact and is_exact else 0
    if not 0 < noise < math.inf or seen.is_random:  # a dtype has random numbers of its own
        noise = lab.response(scene, seen.ours) * ROUNDING[dtypes[0]] / ROUNDING["float32"]
    rounding = max(noise * ROUNDING[dtype] / ROUNDING[dtypes[0]], 2 * ROUNDING[dtype])
    error, tolerance = float_error(seen), max(HEADROOM[dtype] * rounding, FLOAT32.tolerance)
    finding = Finding(untested=seen.untested, error=error, tolerance=tolerance)
    finding.is_excusable = seen.is_random
    where = f"in {' against '.join(dict.fromkeys(dtypes))}"
    amount = amount_text(error, seen.defect if math.isinf(error) else None)
    if error > max(4 * rounding, 1e-6) and not is_narrow(dtypes[1]):
        finding.faults = _hidden(lab, dtypes[1], error, amount)
    if error > tolerance and not finding.faults:
        finding.faults = [Fault(None, "forward", f"the output differs {where}: {amount}", 0, error)]
        finding.leads = [Lead(scene, is_random=seen.is_random)]
    if has_probes and not (finding.faults or is_narrow(dtype) or differs_anyway):
        for probe in scale_scenes(lab.batches)[::2]:  # for overflow, and for 0 / 0
            if (found := lab.watch(probe)) and found.defect == NOT_FINITE:
                cause = f"the output differs {where} {probe.name}: {NOT_FINITE}"
                finding.faults.append(Fault(None, "forward", cause, 0, found.error))
                finding.leads.append(Lead(replace(probe, name=f"as built, {probe.name}")))
    reason = f"error {error:.1e} {where}, tolerance {tolerance:.0e}"
    if finding.faults:
        finding.stage = Stage("as_built", "mismatch", finding.faults[0].cause)
    elif error > WIDEST_TOLERANCE:
        finding.stage = Stage("as_built", "inconclusive", f"{reason}, which would hide a fault")
    else:
        finding.stage = Stage("as_built", "match", reason)
    if differs_anyway:  # then it shows nothing new, but for a hidden dtype
        finding.leads, finding.faults = [], [f for f in finding.faults if f.layer is not None]
    if is_narrow(dtypes[1]):
        _ask_each_layer(lab, dtype, seen, finding, has_probes)
    return finding


def _ask_each_layer(lab: Lab, dtype: str, usual: Seen, finding: Finding, has_probes: bool) -> None:
    """The outputs cannot tell a fault from rounding. A layer on the exact input can."""
    rows, longer = [], []
    if has_probes:
        scenes, _ = row_scenes(lab.batches, lab.is_fixed)
        rows = [(scene, seen) for scene in scenes if (seen := lab.watch(scene))]
        longer = longest_scene(lab)  # on which a rounded table of positions shows
    finding.agreement = agreement_of([seen for _, seen in rows] or [usual], lab.batches)
    worst = sorted(rows, key=lambda both: -float_error(both[1]))[:1]
    finding.leads = [
        Lead(replace(scene, name=f"in {dtype} {scene.name}".strip()), False, False, seen.is_random)
        for scene, seen in [(replace(lab.usual, name=""), usual), *worst, *longer]
    ]
    finding.is_excusable = not math.isinf(finding.error)
    finding.excuse = f"error {finding.error:.1e} in {dtype}, which each layer's rounding explains"
    lab.widen_reference(dtype)


def _hidden(lab: Lab, dtype: str, error: float, amount: str) -> list[Fault]:
    """Return the candidate's layers that go below float32, where the reference's do not."""
    ours, theirs = together(side.narrowings for side in lab.pair.inspected)(lab.usual)
    return [
        Fault(
            layer,
            "forward",
            f"it computes in {narrow} inside a {dtype} model, and the output differs: {amount}. "
            f"If that is meant, declare it with --candidate-dtype {narrow}",
            0,
            error,
            source=source,
        )
        for layer, (narrow, source) in theirs.items()
        if narrow not in {found for found, _ in ours.values()}
    ]
