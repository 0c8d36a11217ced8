"""How near PTv3 comes to the machine's rate, how it scales, and what binary layers gain.

Each figure is a ratio of two things timed in pairs. The scene is `n19850` of
$SAMERUN_TEST_DATA/clouds/scannet_base_grids.npz, or else a generated room of that many voxels.
"""

import os
import tempfile
from functools import partial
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


def room(voxels):
    scan = generate_room(220_000, 0.02, seed=0)
    return prepare(scan, transforms_of(CONFIG, 6, None), "current", voxels, seed=0)[0].grid_coord


def scene():
    if data := os.environ.get("SAMERUN_TEST_DATA"):
        return np.load(Path(data, "clouds", "scannet_base_grids.npz"))["n19850"].astype(np.int64)
    print("SAMERUN_TEST_DATA is not set, so the scene is a generated room")
    return room(19_850)


def set_up(worker, grid):
    network = worker.attach(make_worker)
    network.build(design_of(CONFIG), "current", seed=0, weights=None)
    worker.session.steady_allocator()
    feat = np.random.default_rng(0).normal(size=(len(grid), 6)).astype(np.float32)
    network.set_input(feat, grid, offset=np.array([len(grid)]))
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


def main(pool):
    spec = partial(WorkerSpec, "benchmark", BACKENDS["torch"], timeout_s=600)
    with pool.running([spec(1), spec(2)]) as workers:
        one, two = networks = [set_up(worker, scene()) for worker in workers]
        (kernel,) = {network.binarize(adds_bias=False).kernel for network in networks}
        products = flops(one) / (2 * LAYER_SIZE**3)
        report("share of the matrix rate", [layer(one, "float"), model(one)], 20, products)
        report("two threads' speed-up", [model(one), model(two)], 40)
        report("the same for the product", [layer(one, "float"), layer(two, "float")], 60)
        print("kernel:", kernel)
        for threads, network in enumerate(networks, 1):
            for name in ("packed", "simulated"):
                sides = layer(network, "float"), layer(network, name)
                report(f"{name} layer's speed-up, {threads} threads", sides, 30)
        report("binary model's speed-up", [model(one), model(one, "binary")], 20)
    with pool.running([spec(2), spec(2)]) as workers:
        small, large = map(set_up, workers, (room(20_000), room(200_000)))
        sides = model(large), model(small)
        report("time per FLOP, 200,000 over 20,000 voxels", sides, 8, flops(small) / flops(large))
        peak = workers[1].session.peak_resident_bytes()
        print(f"peak memory at 200,000 voxels: {peak / 1e9:.2f} GB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Pool(Path(folder)))
