"""Offers operators' calls to the timing engine, and turns its samples into figures."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import median
from typing import TypeVar

from ...backends.pool import Pool
from ...backends.proxy import WorkerSpec
from ...backends.registry import ROLES
from ...measure.ratios import SpeedVerdict, judge_together
from ...measure.speed import by_round
from ...measure.stopping import Goal, more_seconds
from ...measure.suite import ROUNDS, Untimeable, time_suite
from ...measure.timing import Sample, TimedSide
from ...worker.stopwatch import Block
from .bench import Benches, Crash
from .calls import MAX_WRITTEN, Case
from .checking import CaseResult
from .config import OpsConfig
from .worker import OpBench

log = logging.getLogger(__name__)

T = TypeVar("T")

AUTO_BUDGET_S = 0.35  # for each timing, which pays for two or three rounds
_AUTO_START_UP_S = 4  # for each round after the first
_BLOCK_S = 0.002  # a thousand calls of a tiny operator
_QUEUED_BLOCK_S = 0.012  # waiting for OneFlow's thread takes half a millisecond
# How much one operator's time typically differs between two processes of one framework.
_PROCESS_SPREAD = {"steady": 0.03, "system": 0.1}


def block_s(spec: WorkerSpec, device: str) -> float:
    return _QUEUED_BLOCK_S if spec.backend.queues_work or device == "cuda" else _BLOCK_S


@dataclass(frozen=True)
class OpSpeed:
    """One side's figures for one call."""

    time_us: float  # end to end, the median over blocks
    kernel_us: float | None
    gb_per_s: float | None
    gflop_per_s: float | None
    busy_cores: float


@dataclass(frozen=True)
class OpTiming:
    op: str
    case: str
    phase: str
    threads: int
    verdict: SpeedVerdict = "inconclusive"
    ratio: float | None = None
    interval: tuple[float, float] | None = None
    sides: dict[str, OpSpeed] = field(default_factory=dict)
    error: str | None = None
    samples: list[list[tuple[float, float]]] = field(default_factory=list)  # seconds, by round
    more_s: float | None = None  # of budget, for a verdict or for the precision that was asked for


@dataclass
class _Item:
    case: Case
    checked: CaseResult
    phase: str
    threads: int
    flops: int | None
    samples: list[Sample] = field(default_factory=list)
    kernel_s: dict[str, float | None] = field(default_factory=dict)
    error: str | None = None

    def stage(self, sides: Benches, side: int) -> None:
        # Without gradients, a forward pass records no graph.
        call = replace(self.case.call, backward=self.phase == "backward")
        sides.ask(side, OpBench.stage, call.for_worker(), self.phase)

    def guarded(self, work: Callable[..., T], *arguments: object) -> T:
        try:
            return work(*arguments)
        except Crash as crash:
            self.error = str(crash)
            raise Untimeable from crash


class OpTimer:
    """`timings` can be asked at any moment, and gives what has been measured."""

    def __init__(self, config: OpsConfig, pool: Pool, device: str) -> None:
        self._config, self._pool, self._specs, self._device = config, pool, config.sides, device
        self._items: list[_Item] = []
        self._spent_s = 0.0
        self._threads = sorted({1, config.threads}) if device == "cpu" else [config.threads]

    def add(self, sides: Benches, case: Case, checked: CaseResult) -> None:
        """Enter each phase that both sides have run, and have PyTorch count its FLOPs."""
        flops, frameworks = None, [spec.backend.framework for spec in self._specs]
        if checked.traffic and "torch" in frameworks:
            with suppress(Crash):  # then it has no GFLOP/s
                macs = sides.ask(frameworks.index("torch"), OpBench.macs, case.call.for_worker())
                flops = 2 * macs
        for phase in checked.traffic:
            # Going back, a product is done once for the gradient of each factor.
            work = flops and flops * (2 if phase == "backward" else 1)
            self._items += [_Item(case, checked, phase, n, work) for n in self._threads]

    def run(self) -> None:
        config, total_s = self._config, self._config.time_budget_s
        goal = Goal.of(config.margin, config.precision, _PROCESS_SPREAD[config.allocator])
        for threads in self._threads if self._items else ():
            items = [item for item in self._items if item.threads == threads]
            auto_s = AUTO_BUDGET_S * len(items) + _AUTO_START_UP_S * (ROUNDS - 1)
            budget_s = auto_s if total_s is None else total_s / len(self._threads)
            log.info(
                "Timing %d calls on %d threads for up to %.0f s", len(items), threads, budget_s
            )
            specs, started = [replace(s, threads=threads) for s in self._specs], time.monotonic()
            with self._pool.forking(specs, self._device):
                time_suite(
                    partial(self._open_round, threads),
                    items,
                    budget_s,
                    blocks_s=[block_s(spec, self._device) for spec in self._specs],
                    allocator=config.allocator,
                    seed=config.seed,
                    record=lambda item, sample: item.samples.append(sample),
                    is_enough=lambda item: goal.is_met(by_round(item.samples)),
                )
            self._spent_s += time.monotonic() - started
            self._profile(items)

    def timings(self) -> tuple[OpTiming, ...]:
        rounds = [by_round(item.samples) for item in self._items]
        spread = _PROCESS_SPREAD[self._config.allocator]
        judged = judge_together(rounds, spread, self._config.margin)
        return tuple(
            OpTiming(
                item.case.op,
                item.case.name,
                item.phase,
                item.threads,
                "void" if item.checked.parity == "mismatch" else verdict,
                ratio.ratio if ratio else None,
                ratio.interval if ratio else None,
                {role: _side_speed(item, role) for role in ROLES if item.samples},
                item.error,
                samples,
                more_seconds(ratio, self._spent_s, self._config.margin, self._config.precision)
                if ratio and item.checked.parity != "mismatch"
                else None,
            )
            for item, samples, (ratio, verdict) in zip(self._items, rounds, judged, strict=True)
        )

    def _open(self, specs: Sequence[WorkerSpec], threads: int) -> Benches:
        config = self._config
        threaded = [replace(spec, threads=threads) for spec in specs]
        steady = config.allocator == "steady"
        return Benches(self._pool, threaded, self._device, config.case_timeout_s, steady)

    @contextmanager
    def _open_round(self, threads: int) -> Iterator[Callable[[_Item], list[TimedSide]]]:
        def stage(item: _Item) -> list[TimedSide]:
            for side in (0, 1):
                item.guarded(item.stage, sides, side)
            return [partial(item.guarded, side) for side in sides.timed_sides()]

        with self._open(self._specs, threads) as sides:
            yield stage

    def _profile(self, items: Sequence[_Item]) -> None:
        """Read kernel times in workers of their own: a profiler slows its process for good."""
        if self._device == "cpu":  # where it costs more than a tiny operator
            items = [
                i for i in items if any(o.array().size > MAX_WRITTEN for o in i.case.call.operands)
            ]
        for spec in self._specs if items else ():
            if spec.backend.compiles or self._device not in spec.backend.profiled_devices:
                continue
            with self._open([spec], items[0].threads) as sides:
                for item in items:
                    with suppress(Crash):  # then it has no kernel time
                        item.stage(sides, 0)
                        item.kernel_s[spec.role] = sides.ask(0, OpBench.kernel_s)


def _side_speed(item: _Item, role: str) -> OpSpeed:
    blocks: list[Block] = [getattr(sample, role) for sample in item.samples]
    seconds, kernel_s = median(block.total_s for block in blocks), item.kernel_s.get(role)
    return OpSpeed(
        time_us=1e6 * seconds,
        kernel_us=kernel_s and 1e6 * kernel_s,
        gb_per_s=None if item.flops else item.checked.traffic[item.phase] / seconds / 1e9 or None,
        gflop_per_s=item.flops / seconds / 1e9 if item.flops else None,
        busy_cores=sum(block.cpu_s for block in blocks) / sum(block.total_s for block in blocks),
    )
