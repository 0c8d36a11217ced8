"""What does provenance add to a run? `python benchmarks/provenance.py`, with nothing else running.

It gathers, zips and stores the provenance of a run whose model lies in a repository with more
source than a snapshot takes, beside a short run. The exit code is 1 at a second or more. It also
gives what the audit hook adds to each `open`, and to an event that it has no use for.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
import timeit
from pathlib import Path
from statistics import median

from toolkit.core.job import Repeats
from toolkit.core.result_file import as_json_text
from toolkit.core.usage import record_usage
from toolkit.provenance.capture import PROVENANCE_FILE, SOURCE_FILE, Capture
from toolkit.provenance.snapshot import write_zip
from toolkit.provenance.usage import Usage
from toolkit.tracking.runs import open_run
from toolkit.tracking.store import Store

TRIALS = 5


def seconds_added(folder: Path, located: dict[str, Path]) -> float:
    run = open_run(Store.locate(folder), "benchmark", None, None, "provenance")
    with tempfile.TemporaryDirectory() as artifacts, tempfile.TemporaryDirectory() as notes:
        started = time.perf_counter()
        capture = Capture(located, folder, Usage(Path(notes)), {})
        provenance, snapshot = capture.finish({}, Repeats(), {})
        write_zip(snapshot.files, Path(artifacts, SOURCE_FILE))
        Path(artifacts, PROVENANCE_FILE).write_text(as_json_text(provenance))
        run.log_folder(Path(artifacts))
        return time.perf_counter() - started


def hook_costs_us(folder: Path, file: Path) -> dict[str, float]:
    """The hook stays in this process, so this comes last."""
    calls = {"open": lambda: file.open("rb").close(), "id": lambda: id(file)}

    def each_us() -> dict[str, float]:
        return {name: min(timeit.repeat(call, number=10_000)) * 100 for name, call in calls.items()}

    plain = each_us()
    record_usage(tempfile.mkdtemp(dir=folder))
    return {name: hooked - plain[name] for name, hooked in each_us().items()}


def main(folder: Path) -> bool:
    os.chdir(folder)  # where the store puts its artifacts
    repository = folder / "repository"
    shutil.copytree(Path(sysconfig.get_path("purelib"), "sympy"), repository)  # 25 MB of Python
    (repository / "net.py").write_text("import torch")
    (folder / "weights.pt").write_bytes(bytes(100_000_000))  # as large as ResNet-50's
    subprocess.run(["git", "init", "--quiet", repository], check=True)
    subprocess.run(["git", "-C", repository, "add", "."], check=True)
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
    for name, cost_us in hook_costs_us(folder, folder / "weights.pt").items():
        print(f"each {name}() under the hook: {cost_us:+.2f} µs")
    return max(added.values()) < 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        sys.exit(not main(Path(name)))
