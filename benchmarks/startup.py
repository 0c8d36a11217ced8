"""How long does a comparison of two tiny models take? `python benchmarks/startup.py`.

Nothing else should run. Each trial times `python -c "import torch"` and the whole command, one
after the other, and the figure is the median of their ratios. The exit code is 1 above 2.5. A
folder's very first run, in which MLflow also builds its tables, is reported apart.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

TRIALS = 7
TARGET = 2.5
MODEL = f"{Path(__file__).resolve().parents[1] / 'tests/models/tiny.py'}:clean"
COMPARE = ["-m", "samerun", "compare", "--model", MODEL, "--input-shape=3x8x8", "--time-budget=0"]
# An installed package has its bytecode, and so does a checkout after its first run.
ENVIRONMENT = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}


def seconds(arguments: list[str], folder: Path) -> float:
    started = time.perf_counter()
    command = [sys.executable, *arguments]
    subprocess.run(command, cwd=folder, env=ENVIRONMENT, check=True, capture_output=True)
    return time.perf_counter() - started


def is_quick(candidate: str, has_store: bool) -> bool:
    compare, pairs = [*COMPARE, f"--candidate={candidate}"], []
    with tempfile.TemporaryDirectory() as scratch:
        seconds(compare, Path(scratch))  # makes the store, and fills the disk's cache
        for _ in range(TRIALS):
            folder = Path(scratch if has_store else tempfile.mkdtemp(dir=scratch))
            pairs.append((seconds(["-c", "import torch"], folder), seconds(compare, folder)))
    ratios = [ours / torch for torch, ours in pairs]
    torch_s, ours_s = map(median, zip(*pairs, strict=True))
    print(
        f"torch against {candidate}, {'with a' if has_store else 'making the'} store: "
        f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}), "
        f"from {ours_s:.1f} and {torch_s:.1f} s",
        flush=True,
    )
    return median(ratios) <= TARGET


if __name__ == "__main__":
    met = [is_quick(name, store) for store in (True, False) for name in ("oneflow", "torch")]
    sys.exit(not all(met[:2]))
