"""A training loop without samerun, timed on request: `python timing_peer.py MODEL THREADS LR`.

Each line of input is `autorange SECONDS` or `loop STEPS`, and is answered with seconds per step.
"""

import sys
import time

import timing_models
import torch
from torch.utils.benchmark import Timer


def main() -> None:
    name, threads = sys.argv[1], int(sys.argv[2])
    shape, batch_size, _ = timing_models.MODELS[name]
    torch.set_num_threads(threads)
    model = getattr(timing_models, name)()
    optimizer = torch.optim.Adam(model.parameters(), lr=float(sys.argv[3]))
    inputs, labels = torch.randn(batch_size, *shape), torch.randint(10, (batch_size,))

    def step() -> None:
        torch.nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()
        optimizer.zero_grad()

    for _ in range(3):
        step()
    print("ready", flush=True)
    for line in sys.stdin:
        method, amount = line.split()
        if method == "autorange":
            timer = Timer("step()", globals={"step": step}, num_threads=threads)
            seconds = timer.blocked_autorange(min_run_time=float(amount)).median
        else:
            started = time.perf_counter()
            for _ in range(int(amount)):
                step()
            seconds = (time.perf_counter() - started) / int(amount)
        print(seconds, flush=True)


if __name__ == "__main__":
    main()
