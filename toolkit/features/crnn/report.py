"""A CRNN's training or scoring in the terminal, as tables, and as a page."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ...core.job import Outcome
from ...report.page import embed, png_source, render
from . import plots as crnn_plots
from .real_lines import skipped_text
from .result import FLOPS_LENGTH_PX, EvalResult, TrainResult

_MAX_IN_A_LINE = 6
_MAX_SKIPPED_SHOWN = 500


def complaint(max_cer: float, result: EvalResult) -> str | None:
    if result.cer is not None and result.cer <= max_cer:
        return None
    return f"the CER is over --max-cer {max_cer:g}: {_score_text(result)}"


def summary_lines(title: str, result: EvalResult) -> list[str]:
    lines = [title, f"Score      {_score_text(result)}"]
    if isinstance(result, TrainResult):
        lines.append(f"Model      {_model_text(result)}")
        lines += [f"Reads      {result.reads}"] if result.reads else []
    lines.append(f"Set-up     {_setup_text(result)}")
    if result.confusions:
        pairs = (
            f"{c.text!r} as {c.predicted!r} ({c.count})" for c in result.confusions[:_MAX_IN_A_LINE]
        )
        lines.append(f"Confused   {', '.join(pairs)}")
    if result.skipped:
        lines.append(f"Skipped    {skipped_text(result.skipped_counts)}")
        lines += [f"           {s.image}: {s.detail}" for s in result.skipped[:_MAX_IN_A_LINE]]
    return lines


def tables(result: EvalResult) -> dict[str, list[dict[str, Any]]]:
    keys = ("image", "text", "predicted", "confidence", "edits")
    return {
        "worst_errors": [{key: getattr(reading, key) for key in keys} for reading in result.worst],
        "confusions": list(map(asdict, result.confusions)),
        "skipped": list(map(asdict, result.skipped)),
    }


def pictures(fonts: Sequence[Path], result: EvalResult) -> dict[str, bytes]:
    files = {}
    if result.design and result.examples:
        readings = [*result.examples, *result.worst[:4]]
        files["predictions.png"] = crnn_plots.predictions_png(
            result.design, readings, list(map(str, fonts))
        )
    if isinstance(result, TrainResult) and result.epochs:
        files["weights.png"] = crnn_plots.histograms_png(result.epochs)
    return files


def crnn_page(title: str, result: EvalResult, outcome: Outcome) -> str:
    design = result.design
    epochs = result.epochs if isinstance(result, TrainResult) else ()
    groups = {"The first lines": result.examples, "The worst errors": result.worst}
    skipped = [[s.image, s.reason, s.detail] for s in result.skipped[:_MAX_SKIPPED_SHOWN]]
    return render(
        Path(__file__).with_name("crnn.html"),
        outcome=outcome,
        title=title,
        setup=_setup_text(result),
        result=result,
        score=_score_text(result),
        model=_model_text(result) if isinstance(result, TrainResult) else None,
        registration=getattr(result, "registration", None),
        plots=[embed(axes) for axes in crnn_plots.curves(epochs)] if epochs else [],
        histograms=png_source(crnn_plots.histograms_png(epochs)) if epochs else None,
        readings={
            name: [(png_source(crnn_plots.line_png(design, r)), r) for r in readings]
            for name, readings in groups.items()
            if readings and design
        },
        confusions=[["label", "read as", "times"]]
        + [[_shown(c.text), _shown(c.predicted), str(c.count)] for c in result.confusions],
        skipped=[["image", "reason", "detail"], *skipped],
        skipped_text=skipped_text(result.skipped_counts),
    )


def _shown(character: str) -> str:
    return {"": "nothing", " ": "space"}.get(character, character)


def _score_text(result: EvalResult) -> str:
    if result.cer is None:
        return "not measured"
    counts = f"CER {result.cer:.2%} ({result.edits} of {result.characters:,} characters)"
    start = f"{counts}, {result.exact_match:.1%} of lines exact"
    if isinstance(result, TrainResult):
        return f"{start}, at epoch {result.best_epoch}, on {result.validation}"
    return f"{start}, on {result.samples:,} lines at {result.lines_per_s:.0f} a second"


def _model_text(result: TrainResult) -> str:
    if not (found := result.registration):
        return f"{result.model_uri}, not registered" if result.model_uri else "none was logged"
    start = f"models:/{found.name}/{found.version}"
    if found.holder_cer is None:
        return f"{start}, the first champion"
    holder = f"version {found.holder_version} has {found.holder_cer:.2%} on the same lines"
    return f"{start}, {'now' if found.is_champion else 'not'} the champion: {holder}"


def _setup_text(result: EvalResult) -> str:
    parts = []
    if design := result.design:
        parts += [design.arch, design.direction, f"{len(design.alphabet):,} characters"]
    if isinstance(result, TrainResult) and result.flops:
        parts += [
            f"{result.params:,} parameters",
            f"{result.flops / 1e6:.1f} MFLOPs at {FLOPS_LENGTH_PX} px",
        ]
    return ", ".join([*parts, result.device.name] if result.device else parts)
