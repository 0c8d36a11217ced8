"""Does `bisect` name the right commit? `python benchmarks/bisection.py [PART...]`.

Each search is the real command, on a new history of 30 commits that all edit the model's package.
One does not build. Another changes a result, or slows a module by 15% of the step, or in `none`
does not exist. Both lie at random, but not side by side, where the right answer is a range.
The exit code is 1 if a target is missed.
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click

COMMITS = 30
MODEL = """
from layers import Block
from torch import nn

def build():
    return nn.Sequential(nn.Linear(256, 256), *(Block(n) for n in range(4)), nn.Linear(256, 10))
"""
LAYERS = """
import time
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook

VERSION, EPS, SLOWDOWN = {version}, {eps}, {slowdown}
step = {{"began": 0.0, "spin": 0.0}}

def ended(*_):
    step["spin"] = SLOWDOWN * (time.perf_counter() - step["began"] - step["spin"])
register_optimizer_step_post_hook(ended)

class Block(nn.Module):
    def __init__(self, place):
        super().__init__()
        self.place, self.linear = place, nn.Linear(256, 256)
        self.norm = nn.LayerNorm(256, eps=EPS if place == 2 else 1e-5)

    def forward(self, x):
        if self.place == 0:
            step["began"] = time.perf_counter()
        until = time.perf_counter() + (step["spin"] if self.place == 2 else 0)
        while time.perf_counter() < until:
            pass
        return x + self.norm(self.linear(x).relu())
"""
# What is searched for, the change, its layer, and how many searches in 10 must be right.
PARTS = {
    "results": ("parity", {"eps": 1e-3}, "3.norm", 10),
    "speed": ("speed", {"slowdown": 0.15}, "3", 9),
    "none": ("speed", {}, None, 10),
    "no-results": ("parity", {}, None, 10),
}


def write_history(folder: Path, change: dict[str, float], rng: random.Random) -> tuple[str, str]:
    """Return the good commit and the culprit."""

    def git(*words: str) -> str:
        identity = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@example.org"]
        return subprocess.check_output(["git", *identity, *words], cwd=folder, text=True).strip()

    culprit = rng.randint(1, COMMITS)
    broken = rng.choice([n for n in range(1, COMMITS) if n not in (culprit - 1, culprit)])
    git("init", "--quiet")
    (folder / "net.py").write_text(MODEL)
    commits = []
    for number in range(COMMITS + 1):
        values = {"version": number, "eps": 1e-5, "slowdown": 0} | (
            change if number >= culprit else {}
        )
        text = LAYERS.format(**values) + ("import missing" if number == broken else "")
        (folder / "layers.py").write_text(text)
        git("add", ".")
        git("commit", "--quiet", "--message", f"Version {number}")
        commits.append(git("rev-parse", "HEAD"))
    return commits[0], commits[culprit]


def is_right(part: str, trial: int, home: Path) -> bool:
    on, change, layer, _ = PARTS[part]
    (folder := home / f"{part}-{trial}").mkdir()
    good, culprit = write_history(folder, change, random.Random(f"{part} {trial}"))
    options = f"--good={good} --on={on} --input-shape=256 --batch-size=64 --json".split()
    command = [sys.executable, "-m", "samerun", "bisect", f"--model={folder}/net.py:build"]
    started = time.monotonic()
    done = subprocess.run([*command, *options], cwd=home, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    right = (result["culprit"], result["layer"]) == (culprit if change else None, layer)
    click.echo(
        f"{trial + 1:2} {part}: {'right' if right else 'WRONG'}, {len(result['trials'])} trials in "
        f"{time.monotonic() - started:.0f} s. {result['reason']}",
        err=True,
    )
    return right and not result["suspects"]


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--searches", default=10)
def main(parts: tuple[str, ...], searches: int) -> None:
    is_met = True
    with tempfile.TemporaryDirectory() as home:
        for part in parts or PARTS:
            right = sum(is_right(part, trial, Path(home)) for trial in range(searches))
            click.echo(f"{part}: {right} of {searches} right, at least {PARTS[part][3]} in 10")
            is_met &= 10 * right >= PARTS[part][3] * searches
    sys.exit(not is_met)


if __name__ == "__main__":
    main()
