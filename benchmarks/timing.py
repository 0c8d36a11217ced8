"""How good are the speed verdicts? `python benchmarks/timing.py [PART...]`, with nothing else on.

Parts: `self` times ResNet-18 against itself, by samerun and by `blocked_autorange` in turn.
`planted` times it against a copy that is 10% slower. `bare` holds our step time against a bare
loop's. The exit code is 1 if a target is missed. docs/benchmarks.md has the current figures.
"""

import json
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean, median
from typing import TextIO

import click

from toolkit.backends.config import Allocator, default_threads
from toolkit.backends.pool import Pool
from toolkit.backends.proxy import WorkerSpec
from toolkit.backends.registry import BACKENDS, ROLES
from toolkit.features.compare.step_timer import StepTimer, stage_training
from toolkit.measure.speed import Speed, summarise_speed
from toolkit.measure.timing import Sample, TimedSide, time_pairs
from toolkit.parity.batches import Batches
from toolkit.parity.zoo import ModelSource

HERE = Path(__file__).resolve().parent
BATCH_SIZE = 2
MARGIN = 0.03
STEADY_MALLOC = {"MALLOC_TRIM_THRESHOLD_": str(1 << 40), "MALLOC_MMAP_MAX_": "0"}

Row = tuple[str, str, str, bool]  # what, figure, target, met


@dataclass(frozen=True)
class Bench:
    trials: int
    budget_s: float
    size: int
    allocator: Allocator
    pool: Pool
    raw: TextIO | None

    def timer(self, candidate: str) -> StepTimer:
        specs = [WorkerSpec(role, BACKENDS["torch"], default_threads(), 600) for role in ROLES]
        models = [ModelSource(name, HERE / "timing_models.py") for name in ("plain", candidate)]
        batch = Batches(0, BATCH_SIZE, (3, self.size, self.size)).training(0, classes=1000)
        stage = partial(stage_training, models, 0, {}, batch)
        return StepTimer(self.pool, specs, "cpu", self.allocator, stage)

    def ours(self, candidate: str, trial: int) -> Speed:
        samples: list[Sample] = []
        time_pairs(self.timer(candidate).open_round, self.budget_s, trial, samples.append)
        speed = summarise_speed(samples, self.allocator, BATCH_SIZE, MARGIN)
        assert speed.interval
        low, high = speed.interval
        click.echo(
            f"{trial + 1:2} {candidate}: {speed.ratio:.3f} ({low:.3f} to {high:.3f}) "
            f"{speed.verdict}, {len(speed.judged_samples)} pairs in {speed.rounds} rounds",
            err=True,
        )
        if self.raw:
            print(json.dumps({"candidate": candidate, **asdict(speed)}), file=self.raw, flush=True)
        return speed

    @contextmanager
    def peer(self, allocator: Allocator, learning_rate: float) -> Iterator[Callable[[str], float]]:
        """Start a fresh process without samerun. The first thing to ask it is "", for "ready"."""
        arguments = map(str, (BATCH_SIZE, self.size, default_threads(), learning_rate))
        command = [sys.executable, str(HERE / "timing_peer.py"), *arguments]
        environment = {**os.environ, **(STEADY_MALLOC if allocator == "steady" else {})}
        pipe = subprocess.PIPE
        with subprocess.Popen(
            command, stdin=pipe, stdout=pipe, env=environment, text=True, bufsize=1
        ) as process:

            def ask(request: str) -> float:
                assert process.stdin and process.stdout
                if not request:
                    return len(process.stdout.readline())
                print(request, file=process.stdin)
                return float(process.stdout.readline())

            try:
                yield ask
            finally:
                process.kill()

    def theirs(self) -> float:
        # A rate of 0, as in our timing, so that the work stays the same throughout.
        with self.peer("system", 0) as first, self.peer("system", 0) as second:
            first(""), second("")
            times = [ask(f"autorange {self.budget_s / 2}") for ask in (first, second)]
        click.echo(f"   blocked_autorange: {times[1] / times[0]:.3f}", err=True)
        return times[1] / times[0]


def rms_error(ratios: list[float]) -> float:
    return math.sqrt(fmean((ratio - 1) ** 2 for ratio in ratios))


def against_itself(bench: Bench) -> list[Row]:
    speeds, others = zip(
        *((bench.ours("plain", n), bench.theirs()) for n in range(bench.trials)), strict=True
    )
    ours, theirs = rms_error([speed.ratio for speed in speeds]), rms_error(list(others))
    false = sum(speed.verdict in ("faster", "slower") for speed in speeds)
    held = sum(speed.interval[0] <= 1 <= speed.interval[1] for speed in speeds)
    n = bench.trials
    return [
        ("RMS error of our ratio", f"{ours:.2%}", "at most 2%", ours <= 0.02),
        (
            f"over blocked_autorange's {theirs:.2%}",
            f"{ours / theirs:.2f}",
            "at most 1/3",
            3 * ours <= theirs,
        ),
        ("false faster or slower", f"{false} of {n}", "at most 1 in 20", 20 * false <= n),
        ("interval holds 1", f"{held} of {n}", "at least 18 in 20", 20 * held >= 18 * n),
    ]


def against_planted(bench: Bench) -> list[Row]:
    n = bench.trials
    found = sum(bench.ours("slowed", trial).verdict == "slower" for trial in range(n))
    return [("10% slowdown found", f"{found} of {n}", "at least 18 in 20", 20 * found >= 18 * n)]


def against_bare_loop(bench: Bench) -> list[Row]:
    """Both of our step times, each against a bare loop under the same allocator."""
    logs: dict[Allocator, list[float]] = {"system": [], "steady": []}
    for trial in range(bench.trials):
        with (
            bench.peer("system", 1e-3) as system,
            bench.peer("steady", 1e-3) as steady,
            replace(bench, allocator="steady").timer("plain").open_round() as current,
        ):
            assert current.steady_allocator
            system(""), steady("")
            logs["system"].append(log_ratio_to_loop(current.sides, system))
            current.steady_allocator()
            logs["steady"].append(log_ratio_to_loop(current.sides, steady))
        latest = (f"{name} {math.exp(values[-1]):.3f}" for name, values in logs.items())
        click.echo(f"{trial + 1:2} ours over bare: {', '.join(latest)}", err=True)
    ratios = {name: math.exp(fmean(values)) for name, values in logs.items()}
    return [
        (f"step time over a bare loop's, {name}", f"{r:.3f}", "0.97 to 1.03", abs(r - 1) <= 0.03)
        for name, r in ratios.items()
    ]


def log_ratio_to_loop(sides: Sequence[TimedSide], bare: Callable[[str], float]) -> float:
    """Alternate a pair of blocks as we take them with two steps of the loop."""
    for side in sides:
        side(2)
    return median(
        math.log(fmean(side(1).total_s for side in sides) / bare("loop 2")) for _ in range(6)
    )


PARTS = {"self": against_itself, "planted": against_planted, "bare": against_bare_loop}


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--trials", default=20)
@click.option("--time-budget", default=50.0, help="Seconds for one ratio, by either method.")
@click.option("--size", default=224, help="Height and width of the images.")
@click.option("--allocator", type=click.Choice(["steady", "system"]), default="steady")
@click.option("--raw", type=click.File("w"), help="Write each trial's samples as a line of JSON.")
def main(
    parts: tuple[str, ...],
    trials: int,
    time_budget: float,
    size: int,
    allocator: Allocator,
    raw: TextIO | None,
) -> None:
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(trials, time_budget, size, allocator, Pool(Path(folder)), raw)
        rows = [row for part in parts or PARTS for row in PARTS[part](bench)]
    for what, figure, target, met in rows:
        click.echo(f"{what:40} {figure:>9}   {target:18} {'met' if met else 'MISSED'}")
    sys.exit(not all(met for *_, met in rows))


if __name__ == "__main__":
    main()
