"""Pins a release: `PYTHON pin.py FOLDER`, where PYTHON has that release installed.

FOLDER gets interface.txt, stored.tar.xz (a project in which each recipe ran) and facts.json.
It uses only what every release has: the commands, `recipes.cli.main` and the package `samerun`.
"""

import dataclasses
import inspect
import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
import typing
from pathlib import Path

import click
import numpy as np
import yaml
from matplotlib import get_data_path
from PIL import Image, ImageDraw, ImageFont

import recipes.cli
import samerun

TESTS = Path(__file__).resolve().parent.parent
_TINY = "--model=tiny.py:clean --input-shape=3,8,8"
RUNS = {
    "compare": f"compare {_TINY} --candidate-model=tiny.py:wrong_eps --steps=2 --time-budget=0.2",
    "compare-torch": "compare --model=tiny.py:clean --candidate=torch --inputs=x.npy "
    "--time-budget=0",
    "sweep": "compare --model=tiny.py:clean,tiny.py:zero_head --input-shape=3,8,8 "
    "--candidate=torch --steps=1 --time-budget=0",
    "flops": f"flops {_TINY} --oneflow-model=tiny.py:clean",
    "profile-ops": "profile-ops --ops=mish --spec=ops.yaml --time-budget=0.2",
    "speed": f"speed {_TINY} --candidate=torch --batch-sizes=2 --loader-workers=none "
    "--time-budget=0.2",
    "train-crnn": "train-crnn --alphabet=0123 --lengths=2,4 --degradation=none --samples=640 "
    "--val-samples=20 --batch-size=8 --epochs=2 --workers=0",
    "eval-crnn": "eval-crnn --data=labels.txt",
    "pointcloud": "pointcloud --config-file=config.py --num-points=300 --runs=3 --warmup=1",
}
# The artifacts of the experiment 1 belong in a folder whose place this model takes.
_BLOCKING = """from pathlib import Path
from tiny import clean

def build():
    Path("mlruns/1").touch()
    return clean()
"""


def interface():
    """Return a line for each thing that a user's script or program may name."""
    project = yaml.safe_load((Path(recipes.__file__).parent.parent / "MLproject").read_text())
    entry_points = [
        f"mlflow run -e {name} -P {parameter}={entry.get('default')}"
        for name, point in project["entry_points"].items()
        for parameter, entry in point["parameters"].items()
    ]
    names = [line for name in samerun.__all__ for line in _uses(name, getattr(samerun, name))]
    return [*_flags("samerun", recipes.cli.main), *entry_points, *names]


def _flags(line, command):
    yield line
    for param in command.params:
        for flag in (*param.opts, *param.secondary_opts):
            yield f"{line} {flag}"
            choices = getattr(getattr(param.type, "other", param.type), "choices", ())
            yield from (f"{line} {flag} {choice}" for choice in choices)
    for name, inner in command.commands.items() if isinstance(command, click.Group) else ():
        yield from _flags(f"{line} {name}", inner)


def _uses(name, thing):
    yield name
    if inspect.isfunction(thing):
        for at, parameter in enumerate(inspect.signature(thing).parameters.values()):
            place = "" if parameter.kind is parameter.KEYWORD_ONLY else f"{at}: "
            yield f"{name}({place}{parameter.name})"
    elif dataclasses.is_dataclass(thing):
        for field in dataclasses.fields(thing):
            yield f"{name}.{field.name}"
            for inner in filter(
                dataclasses.is_dataclass, typing.get_args(field.type) or [field.type]
            ):
                yield from _uses(f"{name}.{field.name}", inner)


def write_project(folder):
    shutil.copy(TESTS / "models" / "tiny.py", folder)
    np.save(folder / "x.npy", np.random.default_rng(0).normal(size=(4, 3, 8, 8)))
    (folder / "blocking.py").write_text(_BLOCKING)
    (folder / "ops.yaml").write_text("- {op: matmul, inputs: [{shape: [8, 4]}, {shape: [4, 2]}]}\n")
    model = json.loads((TESTS / "golden" / "ptv3" / "tiny_config.json").read_text())
    (folder / "config.py").write_text(f"model = {model!r}\n")
    font = ImageFont.truetype(Path(get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), 28)
    ImageDraw.Draw(image := Image.new("L", (90, 36), 255)).text((8, 1), "2013", 0, font)
    image.save(folder / "line.png")
    (folder / "labels.txt").write_text("line.png\t2013\ngone.png\t1\n")


def run_all(folder):
    """Return the id of each run, and what the release answered where no run is kept."""

    def run(line, code=0):
        command = [Path(sys.executable).with_name("samerun"), *line.split(), "--json"]
        done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE)
        assert done.returncode == code, line
        return json.loads(done.stdout)

    ids = {name: run(f"{line} --threads=1")["run_id"] for name, line in RUNS.items()}
    ids["reproduce"] = run(f"reproduce {ids['compare-torch']}")["run_id"]
    blocked = "compare --model=blocking.py:build --input-shape=3,8,8 --candidate=torch"
    ids["pending"] = run(f"{blocked} --time-budget=0 --experiment=pending", code=3)["run_id"]
    (folder / "mlruns" / "1").unlink()
    return {"folder": str(folder), "runs": ids, "ocr": run("ocr line.png")}, run


def main(target):
    target.mkdir(exist_ok=True)
    (target / "interface.txt").write_text("".join(f"{x}\n" for x in dict.fromkeys(interface())))
    with tempfile.TemporaryDirectory(prefix="project-") as name:
        write_project(folder := Path(name))
        facts, run = run_all(folder)
        with tarfile.open(target / "stored.tar.xz", "w:xz", preset=9) as archive:
            archive.add(folder, ".", filter=lambda m: None if "__pycache__" in m.name else m)
        resumed = run(f"train-crnn --resume={facts['runs']['train-crnn']} --epochs=3")
    facts["resumed"] = {
        "weights_sha256": resumed["weights_sha256"],
        "losses": [epoch["loss"] for epoch in resumed["epochs"]],
    }
    (target / "facts.json").write_text(json.dumps(facts, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
