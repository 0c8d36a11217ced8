"""How two runs differ, in the terminal and as a page."""

from pathlib import Path
from typing import Any

from ...core.job import Outcome
from ...report.page import render
from ...report.terminal import printable
from .explanation import Explanation
from .values import Difference

_EFFECTS = ("value", "rounding", "time")
_MAX_LINES = {"value": 8, "rounding": 3}
_MAX_OF_A_CAUSE = 20
_LABELS = {"value": "Differs", "rounding": "Rounding", "time": "Time"}
_TIME_NOTE = "the intervals do not overlap; times never make a run diverge"


def complaint(result: Explanation) -> str | None:
    return (
        None
        if result.verdict == "identical"
        else f"the runs are not identical but {result.verdict}"
    )


def reason(result: Explanation) -> str:
    if result.verdict is None:
        return "there is no rerun to judge"
    if result.verdict == "identical":
        return "every value that must repeat is equal, to the last bit"
    first = f"first {_describe(result.differences[0])}"
    return first if result.verdict == "diverged" else f"only rounding differs, {first}"


def summary_lines(title: str, result: Explanation) -> list[str]:
    lines = [title, f"Verdict    {result.verdict or 'none'}: {reason(result)}"]
    if result.verdict is None:
        return lines
    lines.append(f"Changed    {_changed_text(result)}")
    for kind in dict.fromkeys(difference.kind for difference in result.differences):
        if kind == "rounding" and result.verdict == "diverged":
            continue
        found = [_describe(d) for d in result.differences if d.kind == kind]
        if len(found) > (most := _MAX_LINES.get(kind, _MAX_OF_A_CAUSE)):
            found[most:] = [f"and {len(found) - most} more"]
        lines += [f"{_LABELS.get(kind, kind.capitalize()):11}{text}" for text in found]
    lines += [f"Note       {note}" for note in result.notes]
    for difference in result.differences:
        lines += ["", *difference.patch.split("\n")] if difference.patch else []
    return printable(lines)


def rerun_page(title: str, result: Explanation, outcome: Outcome) -> str:
    def rows(effects: bool) -> list[list[str]]:
        return [
            [
                d.name,
                d.kind,
                *([_shown(d.step, "")] if effects else []),
                _shown(d.before),
                _shown(d.after),
            ]
            for d in result.differences
            if (d.kind in _EFFECTS) == effects and not d.patch
        ]

    return render(
        Path(__file__).with_name("rerun.html"),
        outcome=outcome,
        result=result,
        title=title,
        setup=f"run {result.before_run_id} against its rerun {result.after_run_id or ''}",
        reason=reason(result),
        changed=_changed_text(result),
        causes=[["what", "kind", "before", "after"], *rows(effects=False)],
        effects=[["key of result.json", "kind", "step", "before", "after"], *rows(effects=True)],
        patches=[difference.patch for difference in result.differences if difference.patch],
    )


def _changed_text(result: Explanation) -> str:
    kinds = dict.fromkeys(d.kind for d in result.differences if d.kind not in _EFFECTS)
    if not kinds and result.notes:
        return "nothing that is known"
    return ", ".join(kinds) or "nothing in code, config, packages, hardware or data"


def _describe(difference: Difference) -> str:
    if difference.patch:
        how = "added" if not difference.before else "changed" if difference.after else "removed"
        return f"{difference.name} was {how}"
    at = "" if difference.step is None else f"at step {difference.step}, "
    text = f"{at}{difference.name}: {_shown(difference.before)}, then {_shown(difference.after)}"
    return f"{text} ({_TIME_NOTE})" if difference.kind == "time" else text


def _shown(value: Any, absent: str = "none") -> str:
    if isinstance(value, list) and all(isinstance(item, float) for item in value):
        return " to ".join(f"{item:.3g}" for item in value)
    text = absent if value is None else str(value)
    is_digest = len(text) in (40, 64) and all(c in "0123456789abcdef" for c in text)
    return text[:12] if is_digest else text[:200]
