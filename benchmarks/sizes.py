"""How quick is a small comparison, and how much memory does a large one take?

`python benchmarks/sizes.py`, with nothing else running. The exit code is 1 if a target is missed.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from statistics import median

import numpy as np
import psutil
import torch
from torch import nn

LIMITS_GB = {"train": 7, "infer": 4}


def encoder(width: int, depth: int, words: int, activation: str = "gelu") -> nn.Module:
    layer = nn.TransformerEncoderLayer(width, 4, 4 * width, 0.1, activation, batch_first=True)
    blocks = nn.TransformerEncoder(layer, depth, enable_nested_tensor=False)
    return nn.Sequential(nn.Embedding(words, width), blocks, nn.Linear(width, 2))


def large() -> nn.Module:
    """108 million parameters, laid out as BERT's are."""
    return encoder(768, 12, 30_522)


def live_seconds(activation: str) -> list[float]:
    """The first call includes samerun's imports."""
    times = []
    for _ in range(5):
        pair = encoder(32, 2, 100), encoder(32, 2, 100, activation)
        started = time.perf_counter()
        import samerun

        verdict = samerun.compare(*pair, inputs=torch.randint(100, (4, 12))).parity.verdict
        times.append(time.perf_counter() - started)
        assert verdict == ("match" if activation == "gelu" else "mismatch")
    return times


def peak_gb(mode: str) -> float:
    """Return the most that the command and its workers held at one time, sampled every 20 ms."""
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/ids.npy", np.random.default_rng(0).integers(30_522, size=(2, 16)))
        models = [f"--model={__file__}:large", "--candidate=torch", "--inputs=ids.npy"]
        words = [
            "-m",
            "samerun",
            "compare",
            *models,
            f"--mode={mode}",
            "--time-budget=1",
            "--check",
        ]
        command, peak = (
            psutil.Popen(
                [sys.executable, *words],
                cwd=folder,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            ),
            0,
        )
        while command.poll() is None:
            with suppress(psutil.Error):
                family = [command, *command.children(recursive=True)]
                peak = max(peak, sum(process.memory_info().rss for process in family))
            time.sleep(0.02)
    assert command.returncode == 0
    return peak / 1e9


if __name__ == "__main__":
    met = []
    for name, activation in (("equal", "gelu"), ("faulty", "relu")):
        first, *later = live_seconds(activation)
        print(f"live, {name}: {first:.2f} s at first, then {median(later):.2f} s (under 1)")
        met.append(max(first, median(later)) < 1)
    for mode, limit in LIMITS_GB.items():
        print(
            f"108M parameters, {mode}: {(peak := peak_gb(mode)):.2f} GB (under {limit})", flush=True
        )
        met.append(peak < limit)
    sys.exit(not all(met))
