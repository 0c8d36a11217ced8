"""Does `profile-ops` time a tiny call as a bare loop does, and flag nothing between equals?

`python benchmarks/operators.py`, with nothing else running. `--quick` leaves out the two runs of
the whole catalogue, which take 25 minutes. The exit code is 1 if a target is missed.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from toolkit.backends.pool import Pool
from toolkit.backends.proxy import WorkerSpec
from toolkit.backends.registry import BACKENDS
from toolkit.features.ops.bench import Benches
from toolkit.features.ops.catalogue import CATALOGUE
from toolkit.features.ops.op_timer import block_s
from toolkit.features.ops.worker import OpBench
from toolkit.measure.ratios import estimate_ratio
from toolkit.measure.speed import by_round
from toolkit.measure.suite import time_suite
from toolkit.measure.timing import Sample, TimedSide
from toolkit.worker.stopwatch import Block

LOOPS = {"abs": "lib.abs(x)", "add": "lib.add(x, y)", "plus": "x + y"}
BARE_CALLS = 5000
# It shares nothing with samerun, and answers each line with the seconds of one call.
BARE = f"""
import importlib, sys, time, timeit
lib = importlib.import_module(sys.argv[1])
lib.set_num_threads(1)
x, y = lib.randn(2, 3), lib.randn(2, 3)
wait = lib._oneflow_internal.eager.Sync if sys.argv[1] == "oneflow" else lambda: None
for line in sys.stdin:
    loop = timeit.Timer(line, "import gc; gc.enable()", globals=globals())
    started = time.perf_counter()
    loop.timeit({BARE_CALLS})
    wait()
    print("seconds", (time.perf_counter() - started) / {BARE_CALLS}, flush=True)
"""


@contextmanager
def bare_and_ours(name: str, folder: Path) -> Iterator[Callable[[str], Sequence[TimedSide]]]:
    spec = WorkerSpec("candidate", BACKENDS[name], 1, 600)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    command = [spec.backend.python(), "-c", BARE, name]
    with (
        subprocess.Popen(command, text=True, **pipes) as bare,
        Benches(Pool(folder), [spec], "cpu", 60, True) as sides,
    ):

        def bare_block(statement: str, _calls: int) -> Block:
            print(statement, file=bare.stdin, flush=True)
            answer = next(line for line in bare.stdout if line.startswith("seconds"))
            return Block(BARE_CALLS, {"call": float(answer.split()[1])}, 0, 0)

        def stage(op: str) -> Sequence[TimedSide]:
            call = replace(CATALOGUE[op].call(0), backward=False)
            sides.ask(0, OpBench.stage, call.for_worker(), "forward")
            return [partial(bare_block, LOOPS[op]), partial(sides.ask, 0, OpBench.time_block)]

        yield stage


def against_bare_loop(name: str, folder: Path) -> bool:
    BACKENDS[name].python()  # a first use installs it, which must not count as a round's start
    samples: dict[str, list[Sample]] = {op: [] for op in LOOPS}
    time_suite(
        partial(bare_and_ours, name, folder),
        list(LOOPS),
        45,
        blocks_s=[block_s(WorkerSpec("", BACKENDS[name], 1, 0), "cpu")] * 2,
        allocator="steady",
        seed=0,
        record=lambda op, sample: samples[op].append(sample),
    )
    ratios = [estimate_ratio(by_round(taken), 0.03) for taken in samples.values()]
    for statement, found in zip(LOOPS.values(), ratios, strict=True):
        low, high = found.interval
        print(f"{name}, {statement}: {found.ratio:.2f} ({low:.2f} to {high:.2f}) of a bare loop")
    return all(abs(found.ratio - 1) <= 0.1 for found in ratios)


def whole_catalogue(candidate: str, folder: Path) -> bool:
    command = [sys.executable, "-m", "recipes", "profile-ops", "--suite=all", "--json"]
    started = time.monotonic()
    done = subprocess.run(
        [*command, f"--candidate={candidate}"], cwd=folder, check=True, capture_output=True
    )
    minutes, result = (time.monotonic() - started) / 60, json.loads(done.stdout)
    parities = Counter(case["parity"] for case in result["cases"])
    verdicts = Counter(timing["verdict"] for timing in result["timings"])
    print(f"torch against {candidate}: {minutes:.1f} minutes, {dict(parities)}, {dict(verdicts)}")
    if candidate != "torch":
        return minutes <= 15
    flagged = verdicts["faster"] + verdicts["slower"]
    return set(parities) <= {"match", "refused"} and flagged <= 0.02 * verdicts.total()


if __name__ == "__main__":
    checks = [against_bare_loop] + [whole_catalogue] * ("--quick" not in sys.argv)
    with tempfile.TemporaryDirectory() as scratch:
        met = [check(name, Path(scratch)) for check in checks for name in ("torch", "oneflow")]
    sys.exit(not all(met))
