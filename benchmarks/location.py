"""What does locating a fault cost? `python benchmarks/location.py`, with nothing else running.

It plants a wrong eps in one BatchNorm of OneFlow's ResNet-50, and holds the search against the
float64 check that finds the mismatch. The exit code is 1 if a target is missed.
"""

import sys
import tempfile
import time
from pathlib import Path

from toolkit.backends.config import default_threads
from toolkit.backends.pool import Pool
from toolkit.backends.proxy import WorkerSpec
from toolkit.backends.registry import BACKENDS
from toolkit.parity.batches import Batches
from toolkit.parity.lab import Lab, Setup, seen_of
from toolkit.parity.locator import Locator
from toolkit.parity.pair import build_pair
from toolkit.parity.procedure import ParityTest
from toolkit.parity.rules import FLOAT64
from toolkit.parity.stages.exact import judge_exact
from toolkit.parity.verdict import fault_text
from toolkit.parity.weights import make_start
from toolkit.parity.zoo import ModelSource, resolve_model
from toolkit.worker.server import Session

FAULTY = ModelSource(
    "resnet50_with_a_wrong_eps", Path(__file__).parents[1] / "tests/models/tiny.py"
)


def main(pool: Pool) -> bool:
    specs = [
        WorkerSpec(name, BACKENDS[name], default_threads(), 600) for name in ("torch", "oneflow")
    ]
    batches = Batches(0, 2, (3, 224, 224))

    with pool.running(specs) as workers:
        models = [resolve_model("resnet50"), FAULTY]
        pair = build_pair(workers, models, 0, "float64")
        setup = Setup(models, 0, ["own"] * 2, pair.pairing, make_start(pair, batches))
        lab = Lab(setup.rewind(pair), setup, batches, FLOAT64, lambda: workers, "float64")
        started = time.perf_counter()
        *_, parity = ParityTest(pair, batches, 1000, FLOAT64).run(3)
        check_s = time.perf_counter() - started

        lab.rewind()
        usual, locator = seen_of(lab.run(0, lab.usual), lab.run(1, lab.usual)), Locator(lab, ())
        locator.settle(judge_exact(lab, parity, usual, has_floats=True), FLOAT64, ())
        search_s = time.perf_counter() - started - check_s
        peak = sum(s.peak_resident_bytes() for s in (Session(), *(w.session for w in workers)))
    print(*map(fault_text, locator.faults), sep="\n")
    print(f"search {search_s:.0f} s, check {check_s:.0f} s: {search_s / check_s:.2f} (at most 3)")
    print(f"peaks of the host and both workers, summed: {peak / 1e9:.2f} GB (under 4)")
    return search_s <= 3 * check_s and peak < 4e9


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not main(Pool(Path(folder))))
