"""The HTML report of a comparison, and its plots."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ...backends.registry import ROLES
from ...core.job import Outcome
from ...measure.speed import Speed
from ...parity.graph.rounding import least_fault
from ...parity.precision import Precision
from ...parity.rules import RULES, rule_as_built
from ...parity.verdict import PHASES, Parity, Step, fault_line
from ...report.cost_text import kind_table
from ...report.page import COLOURS, embed, new_plot, render
from ...report.speed_text import share_tables, speed_text
from ...report.terminal import Table
from . import report as text
from .config import CompareConfig
from .result import CompareResult
from .words import agreement_text, names_text

_SMALLEST = 1e-17  # where a log axis shows an error of 0
_LARGEST = 1e3  # and one of infinity or NaN
_RED = "#b3261e"
_MAX_LABELS, _MAX_BARS = 3, 15
_MARKERS = {"reference": "o", "candidate": "x"}
_QUANTITY_STYLES = ("kD", "C4o-", "C7v-", "C9s-", "C2^-", "C8*", "C5P-")


def compare_page(config: CompareConfig, result: CompareResult, outcome: Outcome) -> str:
    parity, precision, speed = result.parity, result.precision, result.speed
    drawn = {
        "layers": [layer_errors(parity)] if parity.layers and parity.faults else [],
        "sensitive": [sensitive_layers(parity)] if parity.sensitive else [],
        "parity": [float64_errors(parity)] if parity.steps else [],
        "precision": [losses(result), float32_errors(precision)] if precision.steps else [],
        "speed": [step_times(speed), pair_ratios(speed)] if speed.sides else [],
    }
    return render(
        Path(__file__).with_name("compare.html"),
        outcome=outcome,
        config=config,
        result=result,
        title=text.title(config),
        setup=text.setup_text(config, result),
        notes=text.notes(config, result),
        faults=list(map(fault_line, parity.faults)),
        names=result.inferred_names and names_text(result.inferred_names),
        agreement=agreement_text(parity),
        speed_text=speed_text(speed),
        precision_text=text.precision_text(precision),
        shares=share_tables(speed.modules, speed.operators),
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
    checks = *result.parity.checks, *result.parity.input_checks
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


def _by_step(title: str, y_label: str, steps: int) -> Axes:
    axes = new_plot(title, "step", y_label)
    axes.set_xlim(-0.3, steps - 0.7)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return axes


def _on_log_axis(errors: Iterable[float]) -> list[float]:
    return [_LARGEST if math.isnan(e) else min(max(e, _SMALLEST), _LARGEST) for e in errors]


def float64_errors(parity: Parity) -> Axes:
    axes = _by_step(
        f"Worst error of each kind, {parity.steps_dtype}", "relative error", len(parity.steps)
    )
    for quantity, style in zip(PHASES, _QUANTITY_STYLES, strict=True):
        if checks := [
            check for check in (*parity.checks, *parity.input_checks) if check.quantity == quantity
        ]:
            errors = _on_log_axis(check.error for check in checks)
            label = quantity.replace("_", " ")
            axes.semilogy([check.step for check in checks], errors, style, ms=5, label=label)
    if parity.steps_dtype == "float64":  # in float32 each kind has its own, which the table gives
        axes.axhline(parity.tolerance, color=_RED, linestyle="--", label="tolerance")
    return axes


def layer_errors(parity: Parity) -> Axes:
    axes = new_plot("Error of each layer on its own", "layer, in the order run", "relative error")
    errors = _on_log_axis(layer.error for layer in parity.layers)
    axes.semilogy(errors, ".", color="#57606a")
    faulty = {fault.layer for fault in parity.faults}
    places = [index for index, layer in enumerate(parity.layers) if layer.layer in faulty]
    axes.semilogy(places, [errors[index] for index in places], "o", color=_RED, label="faulty")
    for index in places[:_MAX_LABELS]:
        name = parity.layers[index].layer or "the model itself"
        right = index > len(errors) / 2
        axes.annotate(
            name[-40:],
            (index, errors[index]),
            (-7 if right else 7, -3),
            textcoords="offset points",
            ha="right" if right else "left",
            fontsize=8,
            parse_math=False,
        )
    tolerance = RULES[parity.steps_dtype].layer_tolerances["forward"]
    if any(stage.name == "layers" for stage in parity.stages):
        tolerance = least_fault(rule_as_built(parity.rule))
    axes.axhline(tolerance, color=_RED, linestyle="--", label="tolerance")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return axes


def sensitive_layers(parity: Parity) -> Axes:
    worst = parity.sensitive[:_MAX_BARS]
    axes = new_plot(f"Own error in {parity.rule}", "relative error", "", 1.2 + 0.2 * len(worst))
    axes.barh(range(len(worst)), [min(one.error, 1) for one in worst], color=COLOURS["candidate"])
    names = [(one.layer or "the model itself")[-40:] for one in worst]
    axes.set_yticks(range(len(worst)), names, fontsize=8, parse_math=False)
    axes.invert_yaxis()
    axes.grid(False)
    return axes


def losses(result: CompareResult) -> Axes:
    axes = _by_step("Loss", result.loss or "", len(result.parity.steps))
    for role in ROLES:
        for dtype, steps, line in (
            ("float64", result.parity.steps, "-"),
            ("float32", result.precision.steps, ":"),
        ):
            values = [getattr(step, f"{role}_loss") for step in steps]
            axes.plot(values, _MARKERS[role] + line, color=COLOURS[role], label=f"{role} {dtype}")
    return axes


def float32_errors(precision: Precision) -> Axes:
    axes = _by_step("Float32 output against float64", "relative error", len(precision.steps))
    for role, errors in zip(
        ROLES, (precision.reference_errors, precision.candidate_errors), strict=True
    ):
        axes.semilogy(_on_log_axis(errors), f"{_MARKERS[role]}-", color=COLOURS[role], label=role)
    return axes


def step_times(speed: Speed) -> Axes:
    axes = new_plot("Step times, with median and quartiles", "", "ms")
    rng = np.random.default_rng(0)
    for place, role in enumerate(ROLES):
        times = [1000 * getattr(sample, role).total_s for sample in speed.judged_samples]
        across = place + rng.uniform(-0.18, 0.18, len(times))
        axes.plot(across, times, ".", color=COLOURS[role], alpha=0.6)
        axes.boxplot(
            times, positions=[place], widths=0.5, showfliers=False, medianprops={"color": "k"}
        )
    axes.set_xticks(range(len(ROLES)), ROLES)
    axes.set_ylim(bottom=0)
    return axes


def pair_ratios(speed: Speed) -> Axes:
    axes = new_plot(
        "Ratio of each pair", "pair; a line marks fresh processes", "candidate / reference"
    )
    samples = speed.judged_samples
    ratios = [sample.candidate.total_s / sample.reference.total_s for sample in samples]
    axes.plot(ratios, ".", color="#444")
    for index in range(1, len(ratios)):
        if samples[index].round != samples[index - 1].round:
            axes.axvline(index - 0.5, color="#bbb", linewidth=0.8)
    axes.axhline(1, color="k", linestyle="--", linewidth=0.8, label="equal")
    if speed.ratio and speed.interval:
        axes.axhline(speed.ratio, color="C2", label="estimate")
        axes.axhspan(
            *speed.interval, color="C2", alpha=0.15, label=f"{speed.confidence:.0%} interval"
        )
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return axes
