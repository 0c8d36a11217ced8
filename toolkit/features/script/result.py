"""The result of `run`, and where two runs part. The fields are the keys of result.json."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal

from ...core.job import Repeats
from ...runs.rerun.explanation import Explanation
from ...runs.rerun.values import RerunVerdict

Phase = Literal["start", "data", "forward", "backward", "update"]
PHASES: tuple[Phase, ...] = ("start", "data", "forward", "backward", "update")
Curve = tuple[tuple[int, float], ...]  # thinned, for plots


@dataclass(frozen=True, kw_only=True)
class Cause:
    """`step` counts the optimizer steps done before. It is None where files were compared."""

    step: int | None
    phase: Phase | None
    operator: str | None = None
    module: str | None = None
    source: str | None = None
    cause: str = "unknown"
    confirmed: bool = False
    evidence: str = ""
    lines: tuple[str, ...] = ()  # where the cause comes in, as `file:line  its text`
    remedy: str | None = None


@dataclass(frozen=True, kw_only=True)
class Divergence(Cause):
    """Where the runs first differ, with the earliest cause. `further` has the others."""

    what: str
    rank: int | None = None
    further: tuple[Cause, ...] = ()


@dataclass(frozen=True)
class ExtraRun:
    purpose: str
    seconds: float


@dataclass(frozen=True, kw_only=True)
class Judgement:
    """Of two runs of a script. `verdict` is None where they could not be compared."""

    verdict: RerunVerdict | None = None
    reason: str = ""
    divergence: Divergence | None = None
    resumed_at: int | None = None
    extra_runs: tuple[ExtraRun, ...] = ()
    notes: tuple[str, ...] = ()
    curves: tuple[Curve, ...] = field(default=(), repr=False)  # each run's loss


@dataclass(frozen=True, kw_only=True)
class ScriptResult(Judgement):
    exit_code: int | None = None  # 128 and the signal's number, if one ended it
    signal: str | None = None
    steps: int = 0
    ranks: int = 0
    seconds: float | None = None
    first_loss: float | None = None
    last_loss: float | None = None
    weights: str | None = None  # their last digest
    files_written: int = 0
    rates: Curve = field(default=(), repr=False)

    repeats: ClassVar = Repeats(context=("seconds", "extra_runs", "notes"))


@dataclass(frozen=True, kw_only=True)
class ScriptExplanation(Judgement, Explanation):
    """What `diff` and `reproduce` find of two runs of a script."""
