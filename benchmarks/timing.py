"""How good are the speed verdicts? `python benchmarks/timing.py [PART...]`, with nothing else on.

Parts: `self` times each model against itself, and `busy` does so beside a busy process. `6` and
`10` time it against a copy that is so many percent slower. `peer` is `self` by
`blocked_autorange`. `bare` holds our step time against a bare loop's. The exit code is 1 if a
target is missed. docs/benchmarks.md has the current figures.
"""

import itertools
import json
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean, median
from typing import TextIO

import click
from timing_models import MODELS

from toolkit.backends.config import Allocator, default_threads
from toolkit.backends.pool import Pool
from toolkit.core import defaults
from toolkit.core.result_file import plain
from toolkit.features.compare.config import CompareConfig
from toolkit.features.compare.step_timer import StepTimer, stage_apart
from toolkit.measure.speed import Speed
from toolkit.measure.timing import TimedSide
from toolkit.parity.zoo import ModelSource

HERE = Path(__file__).resolve().parent
STEADY_MALLOC = {"MALLOC_TRIM_THRESHOLD_": str(1 << 40), "MALLOC_MMAP_MAX_": "0"}
# It works and rests for up to a second each, as another job on a shared runner might.
NEIGHBOUR = """
import random, time
while True:
    until = time.monotonic() + random.random()
    while time.monotonic() < until: bytearray(1 << 22)
    time.sleep(random.random())
"""

Row = tuple[str, str, str, bool]  # what, figure, target, met


@dataclass(frozen=True)
class Bench:
    model: str
    trials: int
    budget_s: float
    pool: Pool
    raw: TextIO | None

    def timer(self, suffix: str, seed: int) -> StepTimer:
        """It is what `compare` runs once parity is judged, with the default options."""
        shape, batch_size, _ = MODELS[self.model]
        models = [ModelSource(self.model + end, HERE / "timing_models.py") for end in ("", suffix)]
        config = CompareConfig(
            **dict(zip(("model", "candidate_model"), models, strict=True)),
            **dict.fromkeys(("reference", "candidate"), "torch"),
            **{"batch_size": batch_size, "input_shape": shape, "inputs": None, "steps": 1},
            **{"device": "cpu", "threads": default_threads(), "seed": seed, "allocator": "steady"},
            timeout_s=defaults.TIMEOUT_S,
            margin=defaults.MARGIN,
            time_budget_s=self.budget_s,
        )
        stage = partial(stage_apart, config, models, {}, config.batches.training(0, 10), True)
        return StepTimer(self.pool, config, "cpu", stage, batch_size, layers={})

    def ours(self, suffix: str = "") -> list[Speed]:
        with self.pool.running((timer := self.timer(suffix, 0)).config.sides) as workers:
            timer.stage(workers)
            self.pool.share_imports(workers)
        return [self._trial(suffix, trial) for trial in range(self.trials)]

    def _trial(self, suffix: str, trial: int) -> Speed:
        speed = self.timer(suffix, trial).run()
        assert speed.interval
        low, high = speed.interval
        click.echo(
            f"{trial + 1:2} {self.model}{suffix}: {speed.ratio:.3f} ({low:.3f} to {high:.3f}) "
            f"{speed.verdict}, {len(speed.judged_samples)} pairs in {speed.rounds} rounds, "
            f"{speed.seconds:.0f} s {speed.modules[0].name if speed.modules else ''}",
            err=True,
        )
        if self.raw:
            print(json.dumps([self.model + suffix, plain(speed)]), file=self.raw, flush=True)
        return speed

    @contextmanager
    def peer(self, allocator: Allocator, learning_rate: float) -> Iterator[Callable[[str], float]]:
        """Start a fresh process without samerun. The first thing to ask it is "", for "ready"."""
        arguments = map(str, (self.model, default_threads(), learning_rate))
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


def counted(what: str, hits: Sequence[bool], least: int) -> Row:
    count = f"{sum(hits)} of {len(hits)}"
    return what, count, f"at least {least} in 20", 20 * sum(hits) >= least * len(hits)


def figures(speeds: Sequence[Speed]) -> list[Row]:
    """Return what the trials took, and what their noise is made of."""
    noises = [speed.noise for speed in speeds if speed.noise]
    found = {
        "step, ms": f"{median(speed.sides['reference'].step_ms for speed in speeds):.0f}",
        "seconds of sampling": f"{median(speed.seconds or 0 for speed in speeds):.0f}",
        "noise between pairs": f"{median(noise.pairs for noise in noises):.1%}",
        "noise between processes": f"{median(noise.processes for noise in noises):.1%}",
    }
    return [(what, figure, "", True) for what, figure in found.items()]


def holds_one(speeds: Sequence[Speed]) -> Row:
    return counted("interval holds 1", [s.interval[0] <= 1 <= s.interval[1] for s in speeds], 18)


def against_itself(bench: Bench) -> list[Row]:
    speeds = bench.ours()
    error = rms_error([speed.ratio for speed in speeds])
    return [
        ("RMS error of the ratio", f"{error:.2%}", "at most 1%", error <= 0.01),
        counted("equivalent", [speed.verdict == "equivalent" for speed in speeds], 16),
        holds_one(speeds),
        *figures(speeds),
    ]


def with_a_neighbour(bench: Bench) -> list[Row]:
    with subprocess.Popen([sys.executable, "-c", NEIGHBOUR]) as neighbour:
        try:
            speeds = bench.ours()
        finally:
            neighbour.kill()
    error = rms_error([speed.ratio for speed in speeds])
    return [
        holds_one(speeds),
        ("RMS error of the ratio", f"{error:.2%}", "", True),
        *figures(speeds),
    ]


def by_the_peer(bench: Bench) -> list[Row]:
    error = rms_error([bench.theirs() for _ in range(bench.trials)])
    return [("RMS error of blocked_autorange", f"{error:.2%}", "", True)]


def against_planted(percent: int, bench: Bench) -> list[Row]:
    speeds = bench.ours(f"_{percent}")
    slower = [speed for speed in speeds if speed.verdict == "slower"]
    firsts = [bool(s.modules) and s.modules[0].name == MODELS[bench.model][2] for s in slower]
    return [
        counted(
            "slower or inconclusive",
            [s.verdict not in ("equivalent", "faster") for s in speeds],
            20,
        ),
        counted(
            "slower", [speed.verdict == "slower" for speed in speeds], 19 if percent > 6 else 0
        ),
        counted("its module first", firsts, 20),
        ("median ratio", f"{median(speed.ratio for speed in speeds):.3f}", "", True),
        *figures(speeds)[1:2],
    ]


def against_bare_loop(bench: Bench) -> list[Row]:
    """Both of our step times, each against a bare loop under the same allocator."""
    logs: dict[Allocator, list[float]] = {"system": [], "steady": []}
    for trial in range(bench.trials):
        with (
            bench.peer("system", 1e-3) as system,
            bench.peer("steady", 1e-3) as steady,
            bench.timer("", trial).open_round() as current,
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


PARTS = {
    "self": against_itself,
    "busy": with_a_neighbour,
    "6": partial(against_planted, 6),
    "10": partial(against_planted, 10),
    "peer": by_the_peer,
    "bare": against_bare_loop,
}


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option(
    "--model", "models", multiple=True, type=click.Choice(list(MODELS)), default=list(MODELS)
)
@click.option("--trials", default=20, help="For each model.")
@click.option("--time-budget", default=50.0, help="Seconds for one ratio, by either method.")
@click.option("--raw", type=click.File("a"), help="Add each trial's samples as a line of JSON.")
def main(
    parts: tuple[str, ...],
    models: tuple[str, ...],
    trials: int,
    time_budget: float,
    raw: TextIO | None,
) -> None:
    is_met = True
    with tempfile.TemporaryDirectory() as folder:
        for part, model in itertools.product(parts or PARTS, models):
            bench = Bench(model, trials, time_budget, Pool(Path(folder)), raw)
            for what, figure, target, met in PARTS[part](bench):
                verdict = ("met" if met else "MISSED") if target else ""
                click.echo(f"{part:5}{model:12}{what:40}{figure:>9}   {target:18} {verdict}")
                is_met &= met
    sys.exit(not is_met)


if __name__ == "__main__":
    main()
