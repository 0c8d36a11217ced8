"""How near PTv3 comes to the machine's rate, how it scales, and whether its interval holds.

Each figure of speed is a ratio of two things timed in pairs. The scene is `n19850` of
$SAMERUN_TEST_DATA/clouds/scannet_base_grids.npz, or else a generated room of that many voxels.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from itertools import permutations
from pathlib import Path

import numpy as np

from toolkit.backends.pool import Pool
from toolkit.backends.proxy import WorkerSpec
from toolkit.backends.registry import BACKENDS
from toolkit.features.pointcloud import make_worker
from toolkit.features.pointcloud.configs.data import transforms_of
from toolkit.features.pointcloud.configs.model import design_of, scannet_base
from toolkit.features.pointcloud.configs.sections import Section
from toolkit.features.pointcloud.design import LAYER_SIZE
from toolkit.features.pointcloud.preparation import prepare
from toolkit.features.pointcloud.room import generate_room
from toolkit.measure.flops import summarise_cost
from toolkit.measure.latency import Schedule, latency_of, paired_ratio, take_samples
from toolkit.report.terminal import ratio_text

CONFIG = Section(scannet_base())
AVX2 = {"ATEN_CPU_CAPABILITY": "avx2"}
AVX2 |= dict.fromkeys(("MKL_ENABLE_INSTRUCTIONS", "ONEDNN_MAX_CPU_ISA"), "AVX2")
RERUNS = 10


def scene():
    if data := os.environ.get("SAMERUN_TEST_DATA"):
        return np.load(Path(data, "clouds", "scannet_base_grids.npz"))["n19850"].astype(np.int64)
    print("SAMERUN_TEST_DATA is not set, so the scene is a generated room")
    scan = generate_room(30_000, 0.02, seed=0)
    return prepare(scan, transforms_of(CONFIG, 6, None), "current", 19_850, seed=0)[0].grid_coord


def set_up(worker, grid, builds=None, twins=False):
    """Without `builds`, the kernels are PyTorch's."""
    network = worker.attach(make_worker)
    feat = np.random.default_rng(0).normal(size=(len(grid), 6)).astype(np.float32)
    network.set_input({"feat": feat, "grid_coord": grid, "offset": np.array([len(grid)])})
    network.build(design_of(CONFIG), "current", seed=0, weights=None)
    if twins:
        print("bfloat16 in hardware:", network.round_to_bfloat16())
    kernels = builds and network.compile_kernels(builds)
    if twins:
        print(f"kernels: {kernels}, and {network.binarize(False, builds).kernel}")
    worker.session.steady_allocator()
    return network


def model(network, name="float"):
    return partial(network.time_model, name)


def layer(network, name):
    return partial(network.time_layer, name)


def flops(network):
    return summarise_cost(network.count("float")).flops


def report(title, sides, runs, times=1.0):
    """Print the first side's time over the second's."""
    samples = list(take_samples(sides, Schedule(1, runs, 0), "steady", seed=0))
    ratio = paired_ratio(samples).inverse(times)
    first, second = (
        latency_of([getattr(sample, role).total_s for sample in samples]).median
        for role in ("reference", "candidate")
    )
    shown = ratio_text(ratio.ratio, ratio.interval)
    print(f"{title}: {shown}, from {first:.2f} and {second:.2f} ms", flush=True)


def speed(folder, variables):
    pool, grid = Pool(folder), scene()
    spec = partial(WorkerSpec, "benchmark", BACKENDS["torch"], timeout_s=600, variables=variables)
    with pool.running([spec(1), spec(2), spec(1)]) as workers:
        one, two = set_up(workers[0], grid, folder, twins=True), set_up(workers[1], grid, folder)
        plain, products = set_up(workers[2], grid), flops(one) / (2 * LAYER_SIZE**3)
        for title, network in (
            ("one thread", one),
            ("two threads", two),
            ("--kernels torch", plain),
        ):
            sides = layer(network, "float"), model(network)
            report(f"share of the matrix rate, {title}", sides, 15, products)
        report("two threads' speed-up", [model(one), model(two)], 15)
        report("the same for the product", [layer(one, "float"), layer(two, "float")], 60)
        for name in ("packed", "simulated"):
            report(f"{name} layer's speed-up", [layer(one, "float"), layer(one, name)], 60)
        report("binary model's speed-up", [model(one), model(one, "binary")], 15)
        seconds = one.profile("binary")[0]
        for part in ("attn.products", "cpe.0"):
            share = sum(s for n, s in seconds.items() if n.endswith(part)) / sum(seconds.values())
            print(f"  of its time, {part} takes {share:.0%}")
        if not variables:
            report("bfloat16 model's speed-up", [model(one), model(one, "bfloat16")], 15)
    # Ten copies side by side, each on a multiple of the coarsest voxel.
    tenfold = np.vstack([grid + np.array([512 * copy, 0, 0]) for copy in range(10)])
    with pool.running([spec(1), spec(1)]) as workers:
        small, large = set_up(workers[0], grid, folder), set_up(workers[1], tenfold, folder)
        report("time at ten times the points", [model(large), model(small)], 5)
        peaks = [f"{worker.session.peak_resident_bytes() / 1e9:.2f} GB" for worker in workers]
        print(f"peak memory: {' and '.join(peaks)}. FLOPs: {flops(large) / flops(small):.2f} times")


def reruns(folder):
    command = [sys.executable, "-m", "samerun", "pointcloud", "--num-points=5000", "--json"]
    runs = [
        json.loads(subprocess.check_output(command, cwd=folder))["latency_ms"]
        for _ in range(RERUNS)
    ]
    held = [a["interval"][0] <= b["median"] <= a["interval"][1] for a, b in permutations(runs, 2)]
    half = np.median([np.log(run["interval"][1] / run["interval"][0]) / 2 for run in runs])
    print(f"the interval holds {sum(held)} of {len(held)} other runs' medians, at ±{half:.1%}")


PARTS = {
    "native": lambda folder: speed(folder, {}),
    "avx2": lambda folder: speed(folder, AVX2),
    "reruns": reruns,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS)
    only = parser.parse_args().only
    for name in [only] if only else PARTS:
        with tempfile.TemporaryDirectory() as scratch:
            print(f"== {name}")
            PARTS[name](Path(scratch))
