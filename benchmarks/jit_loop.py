"""Is our timed JAX step a hand-written loop's? `python benchmarks/jit_loop.py`.

Both train the same Linen model with Optax's Adam, each in fresh processes, in paired blocks.
The exit code is 1 if the ratio is off by over 3%, or if one thread keeps more cores busy.
"""

import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np

BATCH, SHAPE, CLASSES = 8, (3, 16, 16), 5
ROUNDS, PAIRS, CALLS = 5, 100, 3
PORT = Path(__file__).resolve().parent / "mutation" / "flax_ports" / "resnet.py"


def by_hand() -> None:
    """Answer each line of input with the seconds of a step. It uses nothing of samerun."""
    import jax
    import optax
    from mutation.flax_ports.resnet import build

    model, adam, rng = build(), optax.adam(0.0), np.random.default_rng(0)
    x = jax.device_put(rng.standard_normal((BATCH, *SHAPE[1:], SHAPE[0]), dtype=np.float32))
    y, key = jax.device_put(rng.integers(CLASSES, size=BATCH)), jax.random.key(0)
    variables = jax.jit(lambda: model.init(key, x, False))()

    def loss(params, stats, x, y):
        given = {"params": params, "batch_stats": stats}
        logits, new = model.apply(given, x, True, mutable="batch_stats", rngs={"dropout": key})
        return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean(), new["batch_stats"]

    @jax.jit(donate_argnums=(0, 1, 2))
    def step(params, stats, moments, x, y):
        (value, stats), gradients = jax.value_and_grad(loss, has_aux=True)(params, stats, x, y)
        updates, moments = adam.update(gradients, moments)
        return optax.apply_updates(params, updates), stats, moments, value

    state = variables["params"], variables["batch_stats"], adam.init(variables["params"])
    for _ in sys.stdin:
        for call in range(1 + CALLS):  # the first is untimed, as ours is
            if call == 1:
                started = time.perf_counter()
            *state, value = step(*state, x, y)
            value.block_until_ready()
        print((time.perf_counter() - started) / CALLS, flush=True)


def main(cache: str) -> bool:
    from toolkit.backends.pool import Pool
    from toolkit.backends.proxy import WorkerSpec
    from toolkit.backends.registry import BACKENDS
    from toolkit.measure.ratios import estimate_ratio
    from toolkit.parity.batches import Batches
    from toolkit.worker.protocols import ModelSpec

    batch, rounds, busy = Batches(0, BATCH, SHAPE).training(0, CLASSES), [], []
    command, pipe = [sys.executable, __file__, "by-hand"], subprocess.PIPE
    steady = {"MALLOC_TRIM_THRESHOLD_": str(1 << 40), "MALLOC_MMAP_MAX_": "0"}
    # Later rounds then spend no time on compiling.
    steady["JAX_COMPILATION_CACHE_DIR"] = cache
    steady["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    spec = WorkerSpec("candidate", BACKENDS["jax"], 1, 600, variables=steady)
    variables = os.environ | steady | {"PJRT_NPROC": "1"}
    for _ in range(ROUNDS):
        with (
            tempfile.TemporaryDirectory() as logs,
            subprocess.Popen(command, stdin=pipe, stdout=pipe, env=variables, text=True) as loop,
            Pool(Path(logs)).running([spec]) as (worker,),
        ):

            def theirs() -> float:
                print(file=loop.stdin, flush=True)
                return float(loop.stdout.readline())

            def ours() -> float:
                block = worker.runner.time_block(CALLS)
                busy.append(block.cpu_s / block.total_s)
                return block.total_s

            worker.runner.load(ModelSpec("build", PORT, example=batch.inputs), 0, "own")
            worker.trainable.start_training(0)
            worker.trainable.stage_training(batch)
            ours(), theirs()
            orders = [(theirs, ours)[:: (-1) ** pair] for pair in range(PAIRS)]
            times = [{side: side() for side in order} for order in orders]
            rounds.append([(pair[theirs], pair[ours]) for pair in times])
            print(f"Round {len(rounds)} of {ROUNDS}", file=sys.stderr)
    found, step_ms = estimate_ratio(rounds, 0.01), 1000 * median(t for r in rounds for t, _ in r)
    low, high = found.interval
    print(f"Ours over a {step_ms:.1f} ms loop's: {found.ratio:.3f} ({low:.3f} to {high:.3f})")
    print(f"Cores busy at one thread: {median(busy):.2f}")
    return abs(math.log(found.ratio)) <= 0.03 and median(busy) < 1.25


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(by_hand() if sys.argv[1:] else not main(folder))
