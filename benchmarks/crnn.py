"""Does CRNN training wait for its data, and does its memory grow with the data?

`python benchmarks/crnn.py`, with nothing else running. It trains for an epoch on image files and
as many generated lines, then on ten times as many. The exit code is 1 if a target is missed.
"""

import json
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


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        (_, small), (wait, large) = (train(Path(scratch), n) for n in (LINES, 10 * LINES))
    print(f"the loop waited for data {wait:.1%} of the time (under 10%)")
    print(f"memory: {small:.0f} MB, then {large:.0f} MB: {large / small:.2f} (under 1.1)")
    sys.exit(not (wait < 0.1 and large / small < 1.1))
