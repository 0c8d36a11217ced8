"""The commands of the README and the docs, the files that they name, and how to make them small."""

import re
import shlex
import shutil

import numpy as np
import torch
from safetensors.torch import load_file
from support import PTV3, ROOT, TINY, git, patched_python, ptv3_model

from toolkit.features.crnn.fonts import shipped_fonts
from toolkit.features.crnn.generator import Generator
from toolkit.features.pointcloud.room import generate_room

PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md"))]
TUTORIALS = sorted(str(page.relative_to(ROOT)) for page in (ROOT / "docs/tutorials").glob("*.md"))
# A tutorial works on its example up to this heading, and from there on the reader's own files.
OWN_HEADING = "\n## Your own "
# What starts so, or holds such words, has a test of its own or cannot run on one machine.
NOT_RUN = re.compile(
    r"make (test|image-test)|sudo|curl|unshare|torchrun|mlflow models serve|samerun (ui|image)"
    r"|.*(--in-image|--rebuild-env|speed --world-size)"
)
_CRNN = "samples=64 val_samples=8 epochs=1 lengths=2,4 fonts=auto corpus=none workers=0"
_SPEED = "model=net.py:build input_shape=3,32,32 batch_sizes=2 loader_workers=none time_budget=1"
SMALL = {
    "compare": "steps=1 time_budget=1 input_shape=3,32,32 batch_size=4",
    "bisect": "steps=1 time_budget=1 input_shape=3,32,32 probes=none",
    "flops": "input_shape=3,32,32 oneflow_model=none",
    "profile-ops": "time_budget=1",
    "speed": _SPEED,
    "train-crnn": _CRNN,
    "pointcloud": "num_points=300 runs=3 warmup=1",
}
_MODEL = """from tiny import nn

def build():
    layers = nn.Conv2d(3, 4, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(16, 5)
    return nn.Sequential(*layers)
"""
_TRAINING = """import torch
from net import build

torch.manual_seed(0)
model = build()
model(torch.randn(2, 3, 8, 8)).sum().backward()
torch.optim.SGD(model.parameters(), 0.1).step()
"""


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (ROOT / page).read_text())


def commands(page, after=""):
    """Return the commands of the whole page, or those that follow a text in it."""
    text = (ROOT / page).read_text()
    scripts = re.findall(r"(?ms)^```sh\n(.*?)^```", text[text.index(after) :])
    lines = "".join(scripts).replace("\\\n", " ").splitlines()
    return [shlex.join(words) for line in lines if (words := shlex.split(line, comments=True))]


def made_small(command):
    """Return the words of a command, with options added that make it quick."""
    words = shlex.split(re.sub(r"--(model|suite) all", r"--\1 ALL", command))
    recipe = next((word for word in words if word in SMALL), None)
    if "ALL" in words:
        words[words.index("ALL")] = "resnet18,squeezenet1_0" if recipe == "compare" else "quick"
    items = [*SMALL[recipe].split(), "threads=1"] if recipe else []
    if "--inputs" in words:
        items = [item for item in items if not item.startswith("input_shape")]
    if words[0] == "samerun":
        return words + [f"--{item}" for item in items]
    given = [f"-P{item}" for item in items if item.partition("=")[0] + "=" not in command]
    if words[0] == "make":
        small = "-Pinput_shape=3,8,8 -Psteps=1 -Ptime_budget=0 -Preference=oneflow"
        return [*words, "-C", str(ROOT), f"ARGS=-Pmodel={TINY}:clean {small}"]
    return [*words, *given, "--env-manager", "local"]


def write_files(folder):
    shutil.copy(TINY, folder)
    shutil.copytree(ROOT / "configs", folder / "configs")
    for name in ("net.py", "port.py"):
        (folder / name).write_text(_MODEL)
    git(folder, "init", "add net.py tiny.py", *["commit --allow-empty -m start"] * 3)
    shutil.copy(ROOT / "examples/pointcloud/net.py", folder / "segmenter.py")
    (folder / "train.py").write_text(_TRAINING)
    shapes = {"0.weight": (4, 3, 3, 3), "0.bias": (4,), "4.weight": (5, 16), "4.bias": (5,)}
    torch.save({name: torch.randn(shape) / 4 for name, shape in shapes.items()}, folder / "net.pt")
    np.savez(folder / "batch.npz", np.random.default_rng(0).normal(size=(4, 3, 8, 8)))
    (folder / "names.yaml").write_text("'0': '0'")
    (folder / "my-ops.yaml").write_text(blocks("docs/ops.md", "yaml")[0])
    patched_python(folder / "old-env", "")

    lines = Generator("0123", "horizontal", [str(shipped_fonts()[0])], [], [4, 4], "none", 1)
    for place in (folder, folder / "uw3" / "train", folder / "uw3" / "val"):
        place.mkdir(parents=True, exist_ok=True)
        image, text = lines.sample(0)
        image.save(place / "line.png")
        (place / "labels.txt").write_text(f"line.png\t{text}\n")

    coord = generate_room(2000, 0.02, 0).arrays["coord"].astype("<f4")
    properties = "".join(f"property float {axis}\n" for axis in "xyz")
    head = f"ply\nformat binary_little_endian 1.0\nelement vertex {len(coord)}\n{properties}"
    (folder / "scan.ply").write_bytes(f"{head}end_header\n".encode() + coord.tobytes())
    (folder / "scannet" / "val" / "a").mkdir(parents=True)
    np.save(folder / "scannet" / "val" / "a" / "coord.npy", coord)
    (folder / "config.py").write_text(f"model = {ptv3_model()!r}")
    torch.save(
        {"state_dict": load_file(PTV3 / "tiny_weights.safetensors")}, folder / "model_best.pth"
    )
