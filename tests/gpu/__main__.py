"""Runs the checks, and writes their figures. It exits with 1 unless all of them pass."""

import argparse
import importlib.metadata
import json
import multiprocessing
import os
import platform
import subprocess
import sys
import time
from pathlib import Path

from .rig import CHECKS, attempt, outcome

FORMAT_VERSION = 1
LIMIT_S = 560  # for all checks, so that the command ends within ten minutes
_SHARED_PART = 0.45  # of that, for those that run side by side, if timed ones follow
_PACKAGES = "torch", "jax", "flax", "onnxruntime", "onnxruntime-gpu", "numpy"
_ASK_CARD = "import torch; print(torch.cuda.get_device_name())"


def card_name():
    """Ask in another process, so that this one holds no CUDA context."""
    done = subprocess.run([sys.executable, "-c", _ASK_CARD], capture_output=True, text=True)
    if done.returncode:
        why = done.stderr.strip().rpartition("\n")[2]
        sys.exit(f"{sys.executable} cannot use a GPU ({why}). Give another Python as PYTHON=...")
    return done.stdout.strip()


def versions():
    installed = {one.name.lower(): one.version for one in importlib.metadata.distributions()}
    return {"python": platform.python_version()} | {name: installed.get(name) for name in _PACKAGES}


def in_processes(names, device, logs, limit_s):
    """Yield each outcome. The timed checks come last, one at a time."""
    started, cores = time.monotonic(), os.cpu_count() or 1
    timed = [name for name in names if CHECKS[name].is_timed]
    shared = [name for name in names if name not in timed]
    turns = [
        (shared, limit_s * (_SHARED_PART if timed else 1)),
        *(([name], limit_s) for name in timed),
    ]
    for group, end_s in (turn for turn in turns if turn[0]):
        size = max(1, min(len(group), cores // 2))
        # Leaving it ends the checks that are late, and their workers die with them.
        with multiprocessing.get_context("spawn").Pool(size, maxtasksperchild=1) as pool:
            begun = {n: pool.apply_async(attempt, (n, device, logs / n, False)) for n in group}
            for name, result in begun.items():
                try:
                    yield name, result.get(max(0, started + end_s - time.monotonic()))
                except multiprocessing.TimeoutError:
                    yield name, outcome(f"it had not ended after {end_s:g} s. Raise --limit")


def main():
    parser = argparse.ArgumentParser("python -m tests.gpu", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="CHECK", help=f"of {', '.join(CHECKS)}")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--output", type=Path, default=Path("build/gpu-test"), metavar="FOLDER")
    parser.add_argument("--limit", type=float, default=LIMIT_S, metavar="SECONDS")
    parser.add_argument("--in-process", action="store_true", help="start no workers: for CI")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in CHECKS]:
        parser.error(f"there is no check {unknown[0]}. There are: {', '.join(CHECKS)}")
    names, device = options.names or list(CHECKS), options.device
    if options.in_process and device == "cuda":
        parser.error("--in-process needs --device cpu: some checks spoil their CUDA context")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    logs, checks = options.output.absolute() / "logs", dict.fromkeys(names, outcome("not run"))
    document = {"gpu_test_version": FORMAT_VERSION, "device": device}
    document |= {"card": card_name() if device == "cuda" else None, "versions": versions()}
    logs.mkdir(parents=True, exist_ok=True)
    file = options.output / "figures.json"
    if options.in_process:
        outcomes = ((name, attempt(name, device, logs / name, True)) for name in names)
    else:
        outcomes = in_processes(names, device, logs, options.limit)
    for name, found in outcomes:
        checks[name] = found
        file.write_text(json.dumps(document | {"checks": checks}, indent=1) + "\n")
        detail = found["error"] or f"{found['seconds']:.1f} s"
        print(f"{name:32}{found['status']:8}{detail}", flush=True)
    passed = sum(found["status"] == "passed" for found in checks.values())
    print(f"{passed} of {len(checks)} passed on {document['card'] or 'the CPU'}. See {file}")
    return int(passed < len(checks))


if __name__ == "__main__":
    sys.exit(main())
