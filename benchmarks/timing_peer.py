"""A training loop without samerun, timed on request: `python timing_peer.py BATCH SIZE THREADS LR`.

Each line of input is `autorange SECONDS` or `loop STEPS`, and is answered with seconds per step.
"""

import sys
import time

import torch
from timing_models import plain
from torch.utils.benchmark import Timer


def main() -> None:
    batch_size, size, threads = map(int, sys.argv[1:4])
    torch.set_num_threads(threads)
    model = plain()
    optimizer = torch.optim.Adam(model.parameters(), lr=float(sys.argv[4]))
    inputs, labels = torch.randn(batch_size, 3, size, size), torch.randint(1000, (batch_size,))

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
