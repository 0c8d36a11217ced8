"""Several models, or several candidates for one, compared one after another, as one table."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

from ...core.errors import InputError, SamerunError
from ...core.job import Job, Outcome, Repeats, Status
from ...measure.ratios import SpeedVerdict
from ...parity.verdict import Agreement, Fault, Verdict
from .config import CompareConfig
from .report import side_name
from .result import CompareResult

log = logging.getLogger(__name__)

# Does the comparison with this index as a run of its own. It returns what failed, and raises only
# when the user stops it.
RunOne = Callable[[int], tuple[Outcome | None, CompareResult, Exception | None]]
_COSTS = "step_ms", "p95_ms", "load_s", "peak_resident_bytes", "file_bytes"


@dataclass(frozen=True)
class ParityBrief:
    verdict: Verdict = "inconclusive"
    reason: str = "not measured"
    largest_error: float | None = None
    faults: tuple[Fault, ...] = ()


@dataclass(frozen=True)
class SpeedBrief:
    verdict: SpeedVerdict = "inconclusive"
    ratio: float | None = None
    interval: tuple[float, float] | None = None


@dataclass(frozen=True)
class SweepRow:
    """One model. Its run has the whole result. `status` is None until that run has ended."""

    model: str
    run_id: str | None = None
    status: Status | None = None
    error: str | None = None
    parity: ParityBrief = field(default_factory=ParityBrief)
    speed: SpeedBrief = field(default_factory=SpeedBrief)
    flops: int | None = None  # of one sample
    params: int | None = None
    losses: tuple[tuple[float, float], ...] = ()  # of both sides, by step of the parity test
    candidate: str = ""
    agreement: Agreement | None = None
    step_ms: tuple[float, float] | None = None  # of both sides
    p95_ms: float | None = None  # this and the rest are the candidate's
    load_s: float | None = None
    peak_resident_bytes: int | None = None
    file_bytes: int | None = None


@dataclass(frozen=True)
class SweepResult:
    """`parity` is the worst of the models'."""

    parity: ParityBrief
    models: tuple[SweepRow, ...]

    repeats: ClassVar = Repeats(
        context=(
            "parity.faults",
            *(
                f"models.*.{key}"
                for key in ("run_id", "error", "parity.reason", "parity.faults.*.cause", *_COSTS)
            ),
        ),
        rounding=(
            "parity.largest_error",
            "models.*.parity.largest_error",
            "models.*.parity.faults.*.error",
            "models.*.agreement",
        ),
        times=("models.*.speed",),
    )

    @classmethod
    def of(cls, rows: Sequence[SweepRow]) -> "SweepResult":
        verdicts = [row.parity.verdict for row in rows]
        order: list[Verdict] = ["mismatch", "inconclusive", "match"]
        reason = f"{verdicts.count('match')} of {len(rows)} models match"
        errors = [row.parity.largest_error for row in rows if row.parity.largest_error is not None]
        faults = tuple(fault for row in rows for fault in row.parity.faults)
        worst = min(verdicts, key=order.index)
        return cls(ParityBrief(worst, reason, max(errors, default=None), faults), tuple(rows))


def has_one_model(rows: Sequence[SweepRow]) -> bool:
    return len({row.model for row in rows}) == 1 < len({row.candidate for row in rows})


def _candidate(config: CompareConfig) -> str:
    name = side_name(config, "candidate")
    return name if config.candidate_model == config.model else f"{config.candidate_model} ({name})"


class Sweep(Job[SweepResult]):
    """Goes on past a model that fails, and raises for those at the end."""

    def __init__(self, configs: Sequence[CompareConfig], run_one: RunOne) -> None:
        self._run_one = run_one
        self._rows = [
            SweepRow(str(config.model), candidate=_candidate(config)) for config in configs
        ]
        self.result = SweepResult.of(self._rows)

    def run(self) -> SweepResult:
        failures: list[tuple[str, Exception]] = []
        for index, row in enumerate(self._rows):
            kind, name = (
                ("Candidate", row.candidate) if has_one_model(self._rows) else ("Model", row.model)
            )
            log.info("%s %d of %d: %s", kind, index + 1, len(self._rows), name)
            outcome, result, failure = self._run_one(index)
            self._rows[index] = _filled(row, outcome, result, failure)
            self.result = SweepResult.of(self._rows)
            log.info("%s: %s", name, failure or result.parity.verdict)
            if failure:
                failures.append((name, failure))
        if failures:
            mistakes_only = all(isinstance(failure, InputError) for _, failure in failures)
            raise (InputError if mistakes_only else SamerunError)(
                f"{len(failures)} of {len(self._rows)} models could not be compared to the end: "
                f"{', '.join(model for model, _ in failures)}."
            )
        return self.result


def _filled(
    row: SweepRow, outcome: Outcome | None, result: CompareResult, failure: Exception | None
) -> SweepRow:
    parity, speed = result.parity, result.speed
    side, timed = result.sides.get("candidate"), speed.sides.get("candidate")
    memory = result.memory.get("candidate")
    return replace(
        row,
        run_id=outcome.run_id if outcome else None,
        status="FAILED" if failure else "FINISHED",
        error=str(failure) if failure else None,
        parity=ParityBrief(parity.verdict, parity.reason, parity.largest_error, parity.faults),
        speed=SpeedBrief(speed.verdict, speed.ratio, speed.interval),
        losses=tuple((step.reference_loss, step.candidate_loss) for step in parity.steps),
        flops=result.cost.flops if result.cost else None,
        params=result.sides["reference"].params if result.sides else None,
        agreement=parity.agreement,
        step_ms=(speed.sides["reference"].step_ms, timed.step_ms) if timed else None,
        p95_ms=timed.p95_ms if timed else None,
        load_s=side.load_s if side else None,
        peak_resident_bytes=memory.peak_resident_bytes if memory else None,
        file_bytes=side.file_bytes if side else None,
    )
