"""A script's run, and where two runs part, in the terminal and as a page."""

import math
from dataclasses import replace
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ...core.job import Outcome
from ...report.page import COLOURS, embed, new_plot, render
from ...report.terminal import printable
from ...runs.rerun import report as rerun_report
from .result import PHASES, Cause, Judgement, ScriptExplanation, ScriptResult

_LABEL = 11  # columns


def complaint(result: Judgement) -> str | None:
    if result.verdict == "identical" or not (result.verdict or result.reason):
        return None
    return f"the runs are not identical but {result.verdict}" if result.verdict else result.reason


def summary_lines(title: str, result: ScriptResult | ScriptExplanation) -> list[str]:
    script = [("Script", _script_text(result))] if isinstance(result, ScriptResult) else []
    rows = [("Verdict", f"{result.verdict or 'none'}: {result.reason}")] if result.reason else []
    for cause in _causes(result):
        rows += [("Cause", ". ".join(filter(None, [_named(cause), cause.evidence])))]
        rows += [("Where", _place(cause))] if cause.step is not None else []
        rows += [("", line) for line in cause.lines]
        rows += [("Mend", cause.remedy)] if cause.remedy else []
    lines = [title, *(f"{label:{_LABEL}}{text}" for label, text in (*rows, *script))]
    if isinstance(result, ScriptResult) or not result.after_run_id:
        return lines + [f"{'Note':{_LABEL}}{note}" for note in result.notes]
    return printable(lines) + _change_lines(result)


def _change_lines(result: ScriptExplanation) -> list[str]:
    return rerun_report.summary_lines("", replace(result, verdict="identical"))[2:]


def page(title: str, result: ScriptResult | ScriptExplanation, outcome: Outcome) -> str:
    is_run = isinstance(result, ScriptResult)
    plots = [_loss_plot(result), _gap_plot(result)]
    if isinstance(result, ScriptResult):
        plots.append(_rate_plot(result))
    extra = [
        [f"{n}. {run.purpose}", f"{run.seconds:.1f}"] for n, run in enumerate(result.extra_runs, 1)
    ]
    return render(
        Path(__file__).with_name("script.html"),
        outcome=outcome,
        result=result,
        title=title,
        setup=_script_text(result)
        if isinstance(result, ScriptResult)
        else f"run {result.before_run_id} against its rerun {result.after_run_id or ''}",
        causes=[(cause, _named(cause), _place(cause)) for cause in _causes(result)],
        phases=PHASES,
        plots=[embed(axes) for axes in plots if axes],
        changes=[]
        if is_run or not isinstance(result, ScriptExplanation) or not result.after_run_id
        else _change_lines(replace(result, notes=())),
        extra_runs=[["extra run", "seconds"], *extra],
    )


def _causes(result: Judgement) -> list[Cause]:
    return [result.divergence, *result.divergence.further] if result.divergence else []


def _named(cause: Cause) -> str:
    return f"{cause.cause}, confirmed" if cause.confirmed else cause.cause


def _place(cause: Cause) -> str:
    if cause.step is None:
        return ""
    rank = getattr(cause, "rank", None)
    parts = (
        f"step {cause.step:,}",
        None if rank is None else f"rank {rank}",
        cause.phase,
        " in ".join(filter(None, [cause.operator, cause.module])),
        cause.source,
    )
    return ", ".join(filter(None, parts))


def _script_text(result: ScriptResult) -> str:
    if result.exit_code is None:
        return "it has not run to its end"
    parts = [f"ended by {result.signal}" if result.signal else f"exit code {result.exit_code}"]
    ranks = f" on {result.ranks} ranks" if result.ranks > 1 else ""
    parts.append(f"{result.steps:,} steps{ranks} in {result.seconds:.1f} s")
    if result.first_loss is not None and result.last_loss is not None:
        parts.append(f"loss {result.first_loss:.4g} to {result.last_loss:.4g}")
    return ", ".join([*parts, f"files written: {result.files_written:,}"])


def _by_step(title: str, label: str, result: Judgement) -> Axes:
    axes = new_plot(title, "optimizer step", label)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    if result.divergence and (step := result.divergence.step) is not None:
        axes.axvline(step, color="#b3261e", linewidth=1, label=f"they part at step {step:,}")
    return axes


def _loss_plot(result: Judgement) -> Axes | None:
    if not any(result.curves):
        return None
    axes = _by_step("Loss", "loss", result)
    names = ("first run", "second run") if len(result.curves) > 1 else (None,)
    styles = zip(names, COLOURS.values(), ("-", "--"), strict=False)
    for points, (name, colour, dashes) in zip(result.curves, styles, strict=False):
        if points:
            marker = "." if len(points) < 30 else ""
            axes.plot(
                *zip(*points, strict=True), marker + dashes, color=colour, linewidth=1.2, label=name
            )
    return axes


def _gap_plot(result: Judgement) -> Axes | None:
    """Show a difference in the last bits, which the curves hide."""
    if len(result.curves) < 2:
        return None
    first = dict(result.curves[0])
    gaps = [(step, abs(loss - first[step])) for step, loss in result.curves[1] if step in first]
    if not (shown := [(step, gap) for step, gap in gaps if 0 < gap < math.inf]):
        return None
    axes = _by_step("How far the losses are apart", "difference, where there is one", result)
    axes.semilogy(*zip(*shown, strict=True), ".", color=COLOURS["candidate"])
    axes.set_xlim(left=gaps[0][0] - 0.03 * max(1, gaps[-1][0] - gaps[0][0]))
    return axes


def _rate_plot(result: ScriptResult) -> Axes | None:
    if not result.rates or result.divergence:
        return None
    axes = _by_step("Learning rate", "rate of the first group", result)
    axes.plot(*zip(*result.rates, strict=True), color=COLOURS["reference"], linewidth=1.2)
    return axes
