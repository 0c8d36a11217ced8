"""A search through commits in MLflow, in the terminal, as Markdown and as a page."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ...core.job import Outcome
from ...core.records import Record
from ...report import markdown
from ...report.page import COLOURS, embed, new_plot, render
from ...report.speed_text import share_tables
from ...report.terminal import Table, ratio_text, table_lines
from .config import BisectConfig
from .result import BisectResult, CommitTrial


def title(config: BisectConfig) -> str:
    return f"{config.comparison.model}: {config.on} from {config.good} to {config.bad}"


def complaint(result: BisectResult) -> str | None:
    return None if result.culprit else "no single commit was found"


def bisect_record(result: BisectResult) -> Record:
    tags = {"bisect.culprit": result.culprit, "bisect.layer": result.layer}
    record = Record(tags={key: value for key, value in tags.items() if value})
    record.add("bisect/trials", len(result.trials))
    return record.add("speed/ratio", result.evidence.ratio if result.evidence else None)


def _rows(result: BisectResult) -> list[tuple[str, str]]:
    found = f"{result.culprit} {result.subject}" if result.culprit else "none"
    if result.suspects:
        found = f"one of {', '.join(name[:10] for name in result.suspects)}; only the last builds"
    rows = [("Culprit", found), ("Change" if result.evidence else "Why", result.reason)]
    if result.layer is not None:
        place = f" ({result.source})" if result.source else ""
        rows.append(("Layer", f"{result.layer or '(the model itself)'}{place}"))
    if result.merged_by:
        rows.append(("Merged by", result.merged_by))
    skipped = (trial for trial in result.trials if trial.state == "skipped")
    rows += [("Skipped", f"{trial.commit[:10]}: {trial.reason}") for trial in skipped]
    notes = (text for trial in result.trials[:1] for text in trial.caveats)
    return rows + [("Note", text) for text in notes]


def _tables(result: BisectResult) -> list[Table]:
    def cells(trial: CommitTrial) -> list[str]:
        times = [ratio_text(trial.ratio, trial.interval)] if is_timed else []
        name = f"{trial.commit[:10]} {trial.subject[:50]}"
        return [name, trial.against[:10], trial.purpose, trial.state, *times]

    is_timed = any(trial.ratio for trial in result.trials)
    heading = ["commit", "against", "purpose", "result"]
    heading += ["ratio (interval)"] if is_timed else []
    evidence = result.evidence
    shares = share_tables(evidence.modules, evidence.operators) if evidence else []
    return [*shares, *([[heading, *map(cells, result.trials)]] if result.trials else [])]


def summary_lines(config: BisectConfig, result: BisectResult) -> list[str]:
    lines = [title(config), *(f"{label:11}{text}" for label, text in _rows(result))]
    return lines + [line for table in _tables(result) for line in ("", *table_lines(table))]


def markdown_text(config: BisectConfig, result: BisectResult) -> str:
    return markdown.comment(title(config), _rows(result), _tables(result))


def bisect_page(config: BisectConfig, result: BisectResult, outcome: Outcome) -> str:
    return render(
        Path(__file__).with_name("bisect.html"),
        outcome=outcome,
        title=title(config),
        setup=f"{len(result.commits) - 1} commits, {len(result.trials)} trials",
        rows=_rows(result),
        tables=_tables(result),
        plots=[embed(axes) for axes in [_plot(result)] if axes],
    )


def _plot(result: BisectResult) -> Axes | None:
    places = {name: at for at, name in enumerate(result.commits)}
    timed = [t for t in result.trials if t.against == result.commits[0] and t.commit in places]
    if not (points := [(places[t.commit], t.ratio, *t.interval) for t in timed if t.interval]):
        return None
    axes = new_plot("Time against the good commit", "commits after the good one", "ratio")
    at, ratios, lows, highs = zip(*points, strict=True)
    axes.vlines(at, lows, highs, color=COLOURS["candidate"])
    axes.plot(
        [0, *at], [1, *ratios], "o", color=COLOURS["candidate"], label="with its 95% interval"
    )
    if result.culprit in places:
        axes.axvline(places[result.culprit], color="#b3261e", linewidth=1, label="culprit")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return axes
