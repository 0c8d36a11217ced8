"""A plain training script, which knows nothing of samerun: `python watched_loop.py MODEL`.

Each line of input is a number of steps to take. The answer is the seconds for one of them, and
the peak memory so far, in KB.
"""

import itertools
import os
import resource
import sys
import time

import torch
import torchvision
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def transformer() -> nn.Module:
    layer = nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 4)
    return nn.Sequential(nn.Embedding(1000, 256), encoder, nn.Flatten(), nn.Linear(64 * 256, 10))


def mlp() -> nn.Module:
    hidden = nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU()
    return nn.Sequential(*hidden, nn.Linear(256, 10))


def main(name: str) -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # each core has slow spells of its own
    build, inputs, batch_size = {
        "resnet18": (torchvision.models.resnet18, torch.randn(256, 3, 64, 64), 32),
        "transformer": (transformer, torch.randint(1000, (256, 64)), 16),
        "mlp": (mlp, torch.randn(4096, 784), 64),
        "tiny": (lambda: nn.Linear(4, 10), torch.randn(4096, 4), 4),
    }[name]
    model = build()
    # A rate of 0 keeps the work the same throughout.
    optimizer = torch.optim.Adam(model.parameters(), lr=0)
    loader = DataLoader(TensorDataset(inputs, torch.arange(len(inputs)) % 10), batch_size, True)
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    for line in sys.stdin:
        started = time.perf_counter()
        for batch, labels in itertools.islice(batches, int(line)):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(batch), labels).backward()
            optimizer.step()
        seconds = (time.perf_counter() - started) / int(line)
        print(seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
