"""Each side in its own dtype, with its own autocast."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ...backends.proxy import together
from ...worker.protocols import Ran
from ..lab import Lab, Seen, seen_of
from ..rules import FLOAT32, ROUNDING
from ..tensors import group_errors
from ..verdict import WIDEST_TOLERANCE, Fault, Stage, Verdict, amount_text
from .finding import Finding, Lead
from .probes import scale_scenes

# Sound kernels that sum in another order differ by several times one side's own rounding error.
_HEADROOM = {"float64": 30, "float32": 30, "float16": 8, "bfloat16": 4}
_NAN = "NaN or infinity on one side"


def coarsest(dtypes: Sequence[str]) -> str:
    return max(dtypes, key=lambda dtype: ROUNDING.get(dtype, 0))


def _float_error(seen: Seen) -> float:
    """Rounding may flip an argmax, and the float64 test has compared the integers."""
    errors = group_errors(seen.gaps).items()
    return max(
        (e for name, e in errors if "integers" not in (seen.gaps[name].defect or "")), default=0
    )


def judge_as_built(
    lab: Lab, exact: Ran | None, has_probes: bool, differs_anyway: bool
) -> tuple[Finding, float]:
    """`exact` is the reference's float64 output, if it has one. Also return the tolerance."""
    dtypes = lab.pair.layout.dtype, lab.pair.candidate_layout.dtype
    dtype, scene = coarsest(dtypes), replace(lab.usual, name="as built")
    if not (seen := lab.watch(scene)):
        reason = f"in {dtypes[0]} the reference itself fails, or gives NaN"
        return Finding(Stage("as_built", "inconclusive", reason)), 0.0
    error, finding = _float_error(seen), Finding(untested=seen.untested)
    noise = _float_error(seen_of(exact, seen.ours)) if exact and dtypes[0] != "float64" else 0
    if not noise or seen.is_random:
        noise = lab.response(scene, seen.ours) * ROUNDING[dtypes[0]] / ROUNDING["float32"]
    rounding = max(noise * ROUNDING[dtype] / ROUNDING[dtypes[0]], 2 * ROUNDING[dtype])
    tolerance = max(_HEADROOM[dtype] * rounding, FLOAT32.tolerance)
    finding.error = error
    amount = amount_text(error, seen.defect if math.isinf(error) else None)
    in_dtypes = dtypes[0] if len(set(dtypes)) == 1 else " against ".join(dtypes)
    verdict: Verdict = "match"
    reason = f"error {error:.1e} in {in_dtypes}, tolerance {tolerance:.0e}"
    if error > max(4 * rounding, 1e-6) and (hidden := _hidden(lab, dtypes[1], error, amount)):
        finding.faults, verdict, reason = hidden, "mismatch", hidden[0].cause
    elif error > tolerance:
        verdict, reason = "mismatch", f"the output differs in {in_dtypes}: {amount}"
        finding.faults.append(Fault(None, "forward", reason, 0, error))
        finding.leads.append(Lead(scene, is_random=seen.is_random))
    elif error > WIDEST_TOLERANCE:
        verdict, reason = "inconclusive", f"{reason}: rounding alone is that large in this model"
    elif has_probes and ROUNDING[dtype] <= ROUNDING["float32"] and not differs_anyway:
        for probe in scale_scenes(lab.batches)[::2]:  # for overflow and for 0 / 0
            if (found := lab.watch(probe)) and found.defect == _NAN:
                verdict, reason = (
                    "mismatch",
                    f"the output differs in {in_dtypes} {probe.name}: {_NAN}",
                )
                finding.faults.append(Fault(None, "forward", reason, 0, found.error))
                finding.leads.append(Lead(replace(probe, name=f"as built, {probe.name}")))
    finding.stage = Stage("as_built", verdict, reason)
    return finding, tolerance


def _hidden(lab: Lab, dtype: str, error: float, amount: str) -> list[Fault]:
    """Return the layers of a float32 candidate that go below float32, where the reference's do not."""
    if ROUNDING[dtype] > ROUNDING["float32"]:
        return []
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
