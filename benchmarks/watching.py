"""What does `samerun run` cost? `python benchmarks/watching.py [PART...]`, with nothing else on.

A model's part runs one script twice at once, plainly and under the real command, and lets the
two take turns. `memory` takes the peaks of both processes after 10,000 and 100,000 steps.
The exit code is 1 if a target is missed.
"""

import math
import os
import random
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean, median, stdev
from time import sleep

import click
import psutil
from scipy import stats

SCRIPT = Path(__file__).resolve().with_name("watched_loop.py")
TARGETS = {"resnet18": 1.02, "transformer": 1.02, "mlp": 1.10}
BLOCK_S = 0.03
STEADY_MALLOC = {"MALLOC_TRIM_THRESHOLD_": str(1 << 40), "MALLOC_MMAP_MAX_": "0"}

Steps = Callable[[int], list[float]]


@contextmanager
def training(model: str, folder: str | None) -> Iterator[tuple[Steps, subprocess.Popen[str]]]:
    """With a folder for its store, it runs under samerun."""
    watch = [sys.executable, "-m", "samerun", "run", "--"] if folder else []
    with subprocess.Popen(
        [*watch, sys.executable, str(SCRIPT), model],
        cwd=folder,
        env=os.environ | STEADY_MALLOC,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        bufsize=1,
    ) as process:

        def steps(count: int) -> list[float]:
            assert process.stdin and process.stdout
            print(count, file=process.stdin)
            return list(map(float, process.stdout.readline().split()))

        yield steps, process
    assert process.returncode == 0


def cpu_s(pid: int) -> float:
    return float(sum(psutil.Process(pid).cpu_times()[:2]))


def one_round(model: str, folder: str, seconds: float) -> tuple[float, float, float]:
    """Return the log ratio, the plain step's seconds, and samerun's own CPU seconds for a step."""
    with training(model, None) as (plain, _), training(model, folder) as (watched, host):
        step_s = [side(2)[0] for side in (watched, plain, watched, plain)][-1]
        count, logs, times = math.ceil(BLOCK_S / step_s), [], []
        pairs, host_s = math.ceil(seconds / (2 * count * step_s)), cpu_s(host.pid)
        for _ in range(pairs):
            taken = {side: side(count)[0] for side in random.sample([plain, watched], 2)}
            logs.append(math.log(taken[watched] / taken[plain]))
            times.append(taken[plain])
        host_s = (cpu_s(host.pid) - host_s) / (pairs * count)
        return stats.trim_mean(logs, 0.2), median(times), host_s


def cost(model: str, folder: str, rounds: int, seconds: float) -> bool:
    logs, times, hosts = zip(
        *(one_round(model, folder, seconds) for _ in range(rounds)), strict=True
    )
    half = stats.t.ppf(0.975, rounds - 1) * stdev(logs) / math.sqrt(rounds)
    ratio, low, high = (math.exp(fmean(logs) + shift) for shift in (0, -half, half))
    click.echo(
        f"{model}: {median(times) * 1000:.1f} ms a step, watched {ratio:.3f} times that "
        f"({low:.3f} to {high:.3f}), at most {TARGETS[model]}. "
        f"samerun's own process works for {median(hosts) * 1000:.2f} ms a step"
    )
    return ratio <= TARGETS[model]


def peaks_mb(steps: int, folder: str) -> tuple[float, float]:
    """Of the script, and of samerun's own process up to its end, with the report made."""
    with training("tiny", folder) as (watched, host):
        script_kb, host_kb = watched(steps)[1], 0
        assert host.stdin
        host.stdin.close()
        while peak := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{host.pid}/status").read_text()):
            host_kb = int(peak[1])
            sleep(0.01)
    return script_kb / 1024, host_kb / 1024


def memory(folder: str) -> bool:
    few, many = (peaks_mb(steps, folder) for steps in (10_000, 100_000))
    for name, before, after in zip(("the script", "samerun"), few, many, strict=True):
        click.echo(f"{name}: {before:.1f} MB at 10,000 steps, {after:.1f} MB at 100,000")
    return all(after <= 1.02 * before for before, after in zip(few, many, strict=True))


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("parts", nargs=-1, type=click.Choice([*TARGETS, "memory"]))
@click.option("--rounds", default=5, help="Each has fresh processes.")
@click.option("--seconds", default=20.0, help="Of each round.")
def main(parts: tuple[str, ...], rounds: int, seconds: float) -> None:
    with tempfile.TemporaryDirectory() as folder:
        met = [
            memory(folder) if part == "memory" else cost(part, folder, rounds, seconds)
            for part in parts or [*TARGETS, "memory"]
        ]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
