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
from toolkit.parity.blame import Locator
from toolkit.parity.pair import build_pair
from toolkit.parity.procedure import ParityTest
from toolkit.parity.rules import FLOAT64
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

    def build(workers, candidate):
        return build_pair(workers, [resolve_model("resnet50"), candidate], 0, "float64")

    with pool.running(specs) as workers:
        pair = build(workers, FAULTY)
        start = make_start(pair, batches)
        pair.load(start)
        started = time.perf_counter()
        *_, parity = ParityTest(pair, batches, 1000, FLOAT64).run(3)
        check_s = time.perf_counter() - started

    started = time.perf_counter()
    with pool.running(specs) as workers:
        located = Locator(build(workers, FAULTY), start, batches, parity).locate(())
        search_s = time.perf_counter() - started
        peak = sum(s.peak_resident_bytes() for s in (Session(), *(w.session for w in workers)))
    print(located.reason)
    print(f"search {search_s:.0f} s, check {check_s:.0f} s: {search_s / check_s:.2f} (at most 3)")
    print(f"peaks of the host and both workers, summed: {peak / 1e9:.2f} GB (under 4)")
    return search_s <= 3 * check_s and peak < 4e9


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not main(Pool(Path(folder))))
