"""Holds one commit against another, for results or for speed."""

import math
from dataclasses import replace

from ...backends.pool import Pool
from ...core.errors import InputError
from ...measure.speed import PROCESS_SPREAD
from ...measure.stopping import Goal
from ...parity.weights import read_weights
from ...report.speed_text import speed_text
from ..compare.base import files_of_base
from ..compare.config import CompareConfig
from ..compare.job import Comparison
from ..compare.preparation import Preparation
from ..compare.step_timer import StepTimer
from .result import CommitTrial, State

_STATES: dict[str, State] = {"match": "good", "mismatch": "bad"}
_PRECISION = 0.03  # of the ratios that are reported


def on_parity(trial: CommitTrial, config: CompareConfig, pool: Pool) -> CommitTrial:
    brief = replace(config, time_budget_s=0)
    result = Comparison(brief, pool, None, is_brief=trial.purpose != "ends").run()
    parity, fault = result.parity, next(iter(result.parity.faults), None)
    source = fault.source if fault else None
    assert config.head
    return replace(
        trial,
        state=_STATES.get(parity.verdict, "skipped"),
        reason=f"{parity.verdict}: {parity.reason}",
        layer=fault.layer if fault else None,
        source=source and source.removeprefix(f"{config.head.folder}/"),
        caveats=result.caveats,
    )


def on_speed(
    trial: CommitTrial, config: CompareConfig, pool: Pool, ends: CommitTrial | None
) -> CommitTrial:
    """The weights need not pair: a commit that adds a layer is the likeliest culprit of all."""
    weights = read_weights(pool, config, config.weights) if config.weights else {}
    with pool.running(config.sides, config.device) as workers:
        prepared = Preparation(config, lambda: workers)
        if not prepared.build():
            raise InputError("A quantised model cannot be bisected on speed.")
        prepared.choose_task()
        caveats = files_of_base(config, workers[0]).caveats if trial.purpose == "ends" else []
        pool.share_imports(workers)
    halfway = _halfway(ends, config.margin) if ends and trial.purpose == "search" else None
    spread = PROCESS_SPREAD[config.allocator]
    goal = Goal((1 + config.margin,), config.precision or _PRECISION, spread)
    goal = Goal((halfway,), math.inf, spread) if halfway else goal
    layers = dict[str, str]() if trial.purpose == "retest" else None
    stage = prepared.staging_apart(weights)
    speed = StepTimer(pool, config, config.device, stage, config.batch_size, layers).run(goal)
    is_bad = (speed.ratio or 0) > halfway if halfway else speed.takes_longer
    is_open = not (is_bad or halfway or (speed.interval and speed.interval[1] <= 1 + config.margin))
    doubt = ". That does not rule a slowdown out: raise --time-budget" if is_open else ""
    return replace(
        trial,
        state="bad" if is_bad else "good",
        reason=f"{speed.verdict}: {speed_text(speed)}{doubt}",
        layer=next((part.name for part in speed.modules), None),
        ratio=speed.ratio,
        interval=speed.interval,
        modules=speed.modules,
        operators=speed.operators,
        caveats=tuple(caveats),
    )


def _halfway(ends: CommitTrial, margin: float) -> float | None:
    """It is enough to know to which end a commit is nearer, unless only rare steps are slow."""
    is_usual = ends.interval and ends.interval[0] > 1 + margin
    return math.sqrt(ends.ratio) if ends.ratio and is_usual else None
