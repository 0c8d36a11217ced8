"""How soon does CRNN training learn, does it wait for its data, and does its memory grow with it?

`python benchmarks/crnn.py`, in a clone and with nothing else running. It trains for an epoch on
image files and as many generated lines, then on ten times as many. Then it runs the first release's
default training and today's. The exit code is 1 if a target is missed.
"""

import json
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from toolkit.features.crnn.alphabet import NAMED
from toolkit.features.crnn.fonts import shipped_fonts
from toolkit.features.crnn.generator import Generator

LINES = 1000
ROOT, RELEASE = Path(__file__).parents[1], "0a70327"


def train(folder: Path, lines: int) -> tuple[float, float]:
    """Return the share of time spent waiting, and the sum of each process's peak memory in MB."""
    fonts = list(map(str, shipped_fonts()))
    generator = Generator(NAMED["alnum"], "horizontal", fonts, [], [3, 8], "print", seed=1)
    with (folder / "labels.txt").open("w") as labels:
        for index in range(lines):
            image, text = generator.sample(index)
            image.save(folder / f"{index}.png")
            print(f"{index}.png\t{text}", file=labels)
    options = ["--data=labels.txt", f"--samples={lines}", "--epochs=1", "--workers=1", "--json"]
    command = [sys.executable, "-m", "recipes", "train-crnn", *options, "--register=none"]
    peaks: dict[int, int] = {}
    with (folder / "result.json").open("w") as out:
        host = psutil.Popen(command, cwd=folder, stdout=out, stderr=subprocess.DEVNULL)
        while host.poll() is None:
            with suppress(psutil.Error):
                for process in (host, *host.children(recursive=True)):
                    if "-c" not in process.cmdline():  # the model's trial sees no data
                        peaks[process.pid] = max(
                            peaks.get(process.pid, 0), process.memory_info().rss
                        )
            time.sleep(0.2)
    (epoch,) = json.loads((folder / "result.json").read_text())["epochs"]
    return epoch["data_wait"], sum(sorted(peaks.values())[-3:]) / 1e6


def seconds_to_95(code: Path, folder: Path) -> float:
    """Return those from the command's start to the first validation with 95% of lines exact."""
    command = [sys.executable, "-m", "recipes", "train-crnn", "--register=none"]
    variables, reached = os.environ | {"PYTHONPATH": str(code)}, math.inf
    started, streams = time.monotonic(), {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=folder, env=variables, text=True, **streams) as run:
        for line in run.stderr:
            if found := re.search(r"Epoch.* exact ([\d.]+)%", line):
                print(f"  {(seconds := time.monotonic() - started):.0f} s: {found[1]}%", end="")
                reached = min(reached, seconds if float(found[1]) >= 95 else math.inf)
    print(flush=True)
    return reached


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (_, small), (wait, large) = (train(folder, n) for n in (LINES, 10 * LINES))
        print(f"the loop waited for data {wait:.1%} of the time (under 10%)")
        print(f"memory: {small:.0f} MB, then {large:.0f} MB: {large / small:.2f} (under 1.1)")
        archive = subprocess.check_output(["git", "archive", "--prefix=old/", RELEASE], cwd=ROOT)
        subprocess.run(["tar", "x"], input=archive, cwd=folder, check=True)
        old, new = (seconds_to_95(code, folder) for code in (folder / "old", ROOT))
    print(f"95% exact after {new:.0f} s, and at {RELEASE} {old:.0f} s: {new / old:.2f} (0.5)")
    sys.exit(not (wait < 0.1 and large / small < 1.1 and new <= old / 2))
