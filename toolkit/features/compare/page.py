"""The HTML report of a comparison."""

from collections.abc import Sequence
from pathlib import Path

from ...core.outcome import Outcome
from ...parity.steps import Step
from ...parity.verdict import fault_text
from ...report.cost_text import kind_table
from ...report.page import embed, render
from ...report.terminal import Table
from . import plots
from . import report as text
from .config import CompareConfig
from .result import CompareResult


def compare_page(config: CompareConfig, result: CompareResult, outcome: Outcome) -> str:
    parity, precision, speed = result.parity, result.precision, result.speed
    drawn = {
        "layers": [plots.layer_errors(parity)] if parity.layers else [],
        "parity": [plots.float64_errors(parity)] if parity.steps else [],
        "precision": [plots.losses(result), plots.float32_errors(precision)]
        if precision.steps
        else [],
        "speed": [plots.step_times(speed), plots.pair_ratios(speed)] if speed.sides else [],
    }
    return render(
        Path(__file__).with_name("compare.html"),
        outcome=outcome,
        config=config,
        result=result,
        title=text.title(config),
        setup=text.setup_text(config, result),
        notes=text.notes(config, result),
        faults=list(map(fault_text, parity.faults)),
        speed_text=text.speed_text(speed),
        precision_text=text.precision_text(precision),
        plots={section: list(map(embed, axes)) for section, axes in drawn.items()},
        tables={
            "checks": _worst_checks(result),
            "float64": _steps(parity.steps),
            "float32": _steps(precision.steps),
            "speed": text.speed_table(result),
            "counts": text.count_table(result),
            "kinds": kind_table(result.cost.kinds if result.cost else ()),
            "sides": _sides(result),
        },
    )


def _worst_checks(result: CompareResult) -> Table:
    checks = result.parity.checks
    rows = [["compared", "tensors", "error", "tolerance", "worst tensor"]]
    for quantity in dict.fromkeys(check.quantity for check in checks):
        worst = max(
            (c for c in checks if c.quantity == quantity), key=lambda c: c.error / c.tolerance
        )
        name = "" if worst.worst_tensor == quantity else worst.worst_tensor
        error = worst.defect or f"{worst.error:.1e}"
        rows.append(
            [quantity.replace("_", " "), str(worst.tensors), error, f"{worst.tolerance:.0e}", name]
        )
    return rows


def _steps(steps: Sequence[Step]) -> Table:
    heading = ["step", "reference loss", "candidate loss", "loss difference"]
    rows = [[*heading, "output: largest", "mean", "relative"]]
    for step in steps:
        losses = (f"{loss:.8f}" for loss in (step.reference_loss, step.candidate_loss))
        gaps = step.loss_difference, step.output_largest, step.output_mean, step.output_relative
        rows.append([str(step.step), *losses, *(f"{gap:.1e}" for gap in gaps)])
    return rows


def _sides(result: CompareResult) -> Table:
    return [["side", "model", "framework", "Python", "NumPy", "device"]] + [
        [role, s.model, f"{s.backend} {s.version}", s.python, s.numpy, s.gpu or "CPU"]
        for role, s in result.sides.items()
    ]
