"""The speed table's rows, each with its mark against a least speed and a baseline."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal

from ...backends.devices import DeviceChoice
from ...core.errors import InputError
from ...core.job import Repeats
from ...measure.ratios import Ratio, SpeedVerdict
from ...measure.speed import summarise_speed
from ...measure.timing import Sample
from .config import RowTask, SpeedConfig

Mark = Literal["pass", "unsure", "fail"]
_WORST_FIRST: tuple[Mark, ...] = ("fail", "unsure", "pass")


@dataclass(frozen=True)
class SpeedRow:
    name: str
    kind: str
    batch_size: int
    processes: int
    reference_ms: float | None = None  # for one batch
    candidate_ms: float | None = None
    ratio: float | None = None  # candidate time over reference time, as everywhere
    interval: tuple[float, float] | None = None
    verdict: SpeedVerdict = "inconclusive"
    relative_speed: float | None = None  # its inverse
    relative_interval: tuple[float, float] | None = None
    least_speed: float | None = None
    against_baseline: Ratio | None = None  # relative speed over the baseline's
    mark: Mark | None = None  # None with nothing to hold it against
    more_s: float | None = None  # of budget, for a verdict or for the precision that was asked for
    samples: tuple[Sample, ...] = ()


@dataclass(frozen=True)
class SpeedResult:
    device: DeviceChoice | None = None
    versions: dict[str, str] = field(default_factory=dict)  # of each side's framework
    input_shape: tuple[int, ...] | None = None
    parity: str | None = None  # the verdict on one float64 step, if both sides can take one
    parity_reason: str | None = None
    rows: tuple[SpeedRow, ...] = ()

    repeats: ClassVar = Repeats(
        context=("device", "versions", "parity_reason", "rows.*.samples"), times=("rows",)
    )


def make_row(
    config: SpeedConfig,
    task: RowTask,
    samples: Sequence[Sample],
    is_void: bool,
    spent_s: float | None = None,
) -> SpeedRow:
    speed = summarise_speed(
        samples, config.allocator, task.batch_size, config.margin, spent_s, config.precision
    )
    row = SpeedRow(
        **vars(task), least_speed=config.least_speed.get(task.kind), samples=tuple(samples)
    )
    if speed.ratio is None or speed.interval is None:
        return row
    now = Ratio(speed.ratio, speed.interval)
    relative = now.inverse()
    before = config.baseline_ratios.get(task.name)
    change = quotient(before, now) if before else None
    marks = [mark_of(relative, row.least_speed)] if row.least_speed else []
    marks += [mark_of(change, 1 / (1 + config.margin))] if change else []
    return replace(
        row,
        reference_ms=speed.sides["reference"].step_ms,
        candidate_ms=speed.sides["candidate"].step_ms,
        ratio=speed.ratio,
        interval=speed.interval,
        verdict="void" if is_void else speed.verdict,
        relative_speed=relative.ratio,
        relative_interval=relative.interval,
        against_baseline=change,
        more_s=None if is_void else speed.more_s,
        mark="fail" if is_void else worst_mark(marks),
    )


def quotient(top: Ratio, bottom: Ratio) -> Ratio:
    """Divide two independent ratios. Their errors add in squares, on the log scale."""
    ratio = top.ratio / bottom.ratio
    down = math.hypot(
        math.log(top.ratio / top.interval[0]), math.log(bottom.interval[1] / bottom.ratio)
    )
    up = math.hypot(
        math.log(top.interval[1] / top.ratio), math.log(bottom.ratio / bottom.interval[0])
    )
    return Ratio(ratio, (ratio / math.exp(down), ratio * math.exp(up)))


def mark_of(speed: Ratio, least: float) -> Mark:
    """Fail only on evidence: noise alone must not turn a pull request red."""
    return "fail" if speed.interval[1] < least else "unsure" if speed.ratio < least else "pass"


def worst_mark(marks: Iterable[Mark | None]) -> Mark | None:
    return min((mark for mark in marks if mark), key=_WORST_FIRST.index, default=None)


def with_baseline(config: SpeedConfig, stored: Mapping[str, Any]) -> SpeedConfig:
    """Take on a stored result's ratios and input shape, unless it timed other work."""
    start = f"The baseline {config.baseline}"
    if stored.get("recipe") != "speed":
        raise InputError(f"{start} is a run of {stored.get('recipe')}. Give one of speed.")
    theirs = stored["config"]
    both: dict[str, tuple[object, object]] = {
        "--model": (config.model.function, theirs["model"]["function"]),
        "--reference": (config.reference, theirs["reference"]),
        "--candidate": (config.candidate, theirs["candidate"]),
        "--allocator": (config.allocator, theirs["allocator"]),
    }
    if config.input_shape and stored["input_shape"]:
        both["--input-shape"] = list(config.input_shape), stored["input_shape"]
    for option, (now, then) in both.items():
        if now != then:
            raise InputError(f"{start} has {option} {then}, and this run {now}. Make them equal.")
    ratios = {
        row["name"]: Ratio(row["ratio"], tuple(row["interval"]))
        for row in stored["rows"]
        if row["ratio"] and row["verdict"] != "void"
    }
    if not any(task.name in ratios for task in config.tasks):
        raise InputError(
            f"{start} has timed none of these rows. It has: {'; '.join(ratios) or 'none'}."
        )
    return replace(config, baseline_ratios=ratios, input_shape=tuple(stored["input_shape"]))
