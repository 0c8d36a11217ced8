"""What does provenance add to a run? `python benchmarks/provenance.py`, with nothing else running.

It gathers, zips and stores the provenance of a run whose model lies in a repository with more
source than a snapshot takes, beside a short run. The exit code is 1 at a second or more.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path
from statistics import median

from toolkit.core.job import Repeats
from toolkit.core.result_file import as_json_text
from toolkit.provenance.capture import PROVENANCE_FILE, SOURCE_FILE, capture
from toolkit.provenance.snapshot import write_zip
from toolkit.tracking.runs import open_run
from toolkit.tracking.store import Store

TRIALS = 5


def seconds_added(folder: Path, located: dict[str, Path]) -> float:
    run = open_run(Store.locate(folder), "benchmark", None, None, "provenance")
    with tempfile.TemporaryDirectory() as artifacts:
        started = time.perf_counter()
        provenance, snapshot = capture({}, located, folder, Repeats())
        write_zip(snapshot.files, Path(artifacts, SOURCE_FILE))
        Path(artifacts, PROVENANCE_FILE).write_text(as_json_text(provenance))
        run.log_folder(Path(artifacts))
        return time.perf_counter() - started


def main(folder: Path) -> bool:
    os.chdir(folder)  # where the store puts its artifacts
    repository = folder / "repository"
    shutil.copytree(Path(sysconfig.get_path("purelib"), "sympy"), repository)  # 25 MB of Python
    (repository / "net.py").write_text("import torch")
    (folder / "weights.pt").write_bytes(bytes(100_000_000))  # as large as ResNet-50's
    subprocess.run(["git", "init", "--quiet", repository], check=True)
    cases = {
        "a zoo model": {},
        "a full snapshot and 100 MB of weights": {
            "net.py": repository / "net.py",
            "weights.pt": folder / "weights.pt",
        },
    }
    started = time.perf_counter()
    command = [sys.executable, "-m", "recipes", "flops", "--model=resnet18", "--oneflow-model=none"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    run_s = time.perf_counter() - started
    added = {n: median(seconds_added(folder, c) for _ in range(TRIALS)) for n, c in cases.items()}
    for name, seconds in added.items():
        print(f"{name}: {seconds:.2f} s (under 1), {seconds / run_s:.1%} of `flops` on ResNet-18")
    return max(added.values()) < 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        sys.exit(not main(Path(name)))
