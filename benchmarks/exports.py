"""What does it cost to check an export, and is its ranking of layers of use?

`python benchmarks/exports.py [check] [bare] [int8]`. Nothing else should run. The exit code is 1 if
a target is missed. `int8` downloads MiniLM.
"""

import logging
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}

import numpy as np
import onnxruntime
import torch
import torchvision
import transformers

import samerun
from toolkit.backends.config import default_threads
from toolkit.backends.pool import Pool
from toolkit.backends.proxy import WorkerSpec
from toolkit.backends.registry import BACKENDS
from toolkit.worker.protocols import OWN_DTYPE, ModelSpec

TRIALS, PAIRS, KEPT, DRAWS = 3, 90, 6, 5
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
EXPORT = """
import time, torch, torchvision
model, images = torchvision.models.resnet50().eval(), torch.randn(2, 3, 224, 224)
started = time.perf_counter()
torch.onnx.export(model, (images,), "m.onnx", dynamic_shapes=[{0: "batch"}], verbose=False)
print(time.perf_counter() - started)
"""
CHECK = "-m samerun compare --model=resnet50 --candidate=onnxruntime --time-budget=0 --check"


def timed(folder: Path, *arguments: str) -> tuple[float, str]:
    started, command = time.perf_counter(), [sys.executable, *arguments]
    done = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True)
    return time.perf_counter() - started, done.stdout


def check(folder: Path) -> bool:
    """The whole command, which exports and tests each layer, against one that only exports."""
    timed(folder, *CHECK.split())  # makes the store
    rows = []
    for _ in range(TRIALS):
        (script_s, call), (ours_s, _) = timed(folder, "-c", EXPORT), timed(folder, *CHECK.split())
        rows.append((ours_s / script_s, ours_s / float(call.split()[-1]), ours_s))
    by_script, by_call, ours_s = map(median, zip(*rows, strict=True))
    print(f"Checking ResNet-50 takes {ours_s:.1f} s: {by_script:.2f} times a script that exports")
    print(f"it, and {by_call:.2f} times that script's call of torch.onnx.export")
    return by_script <= 3


def bare(folder: Path) -> bool:
    """Our timed call in its worker, against a loop in this process, in turns."""
    models = {
        "ResNet-18": (torchvision.models.resnet18(), (2, 3, 224, 224), 3),
        "a Linear": (torch.nn.Linear(1024, 1024), (8, 1024), 700),
    }
    threads, ratios = default_threads(), []
    spec = WorkerSpec("candidate", BACKENDS["onnxruntime"], threads, 60)
    for name, (model, shape, calls) in models.items():
        inputs, path = torch.randn(shape), folder / "bare.onnx"
        torch.onnx.export(model.eval(), (inputs,), path, input_names=["x"], verbose=False)
        (options := onnxruntime.SessionOptions()).intra_op_num_threads = threads
        feed, found = {"x": inputs.numpy()}, []
        for _ in range(TRIALS):
            session = onnxruntime.InferenceSession(path, options)
            with Pool(folder).running([spec]) as (worker,):
                worker.runner.load(ModelSpec("", path), 0, OWN_DTYPE)
                worker.runner.stage_inference(feed)
                for _ in range(PAIRS // TRIALS):
                    time.sleep(0.1)  # until the other's threads have stopped spinning
                    ours_s = worker.runner.time_block(calls).total_s
                    time.sleep(0.1)
                    started = time.perf_counter()
                    for _ in range(calls):
                        session.run(None, feed)
                    found.append(ours_s * calls / (time.perf_counter() - started))
        ratios.append(median(found))
        print(f"Our call over a bare loop's, {name} ({1e3 * ours_s:.2f} ms): {ratios[-1]:.3f}")
    return all(abs(ratio - 1) <= 0.03 for ratio in ratios)


def int8(folder: Path) -> bool:
    """Rank on eight rows of the licence's text, and measure on 64 others."""
    model, path = transformers.AutoModel.from_pretrained(MINILM), folder / "minilm.onnx"
    text = (Path(__file__).parents[1] / "LICENSE").read_text()
    ids = transformers.AutoTokenizer.from_pretrained(MINILM)(text, verbose=False)["input_ids"]
    rows = np.array(ids[: 72 * 24]).reshape(72, 24)
    example = (torch.tensor(rows[:8]),)
    torch.onnx.export(model, example, path, dynamic_shapes=[{0: "batch"}], verbose=False)
    options = {"candidate_dtype": "int8", "batch_size": 8}
    ranked = samerun.compare(model, path, inputs=rows[:8], probes="none", **options)
    layers = [one.layer for one in ranked.parity.sensitive]

    def error(kept: list[str]) -> float:
        result = samerun.compare(path, inputs=rows[8:], keep_float=kept, **options)
        return result.parity.agreement.error

    draws = [error(random.Random(seed).sample(sorted(layers), KEPT)) for seed in range(DRAWS)]
    best = error(layers[:KEPT])
    print(f"MiniLM's error in int8: {error([]):.3f}. With {KEPT} of {len(layers)} layers in float,")
    print(f"{best:.3f} for the first ranked, and {min(draws):.3f} to {max(draws):.3f} at random")
    return best < min(draws)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    parts = {"check": check, "bare": bare, "int8": int8}
    with tempfile.TemporaryDirectory() as scratch:
        met = [parts[name](Path(scratch)) for name in sys.argv[1:] or parts]
    sys.exit(not all(met))
