"""Small git repositories with a model in them."""

import subprocess

from support import git

LAYERS = """import time
from torch import nn

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = nn.Linear(8, {width}), nn.LayerNorm({width}, eps={eps})

    def forward(self, x):
        time.sleep({sleep})
        return self.norm(self.linear(x))
"""
MODEL = """from torch import nn
from lib.layers import Block

def build():
    return nn.Sequential(nn.Linear(8, 8), Block())
"""
QUICK = "--model=net.py:build", "--input-shape=8", "--threads=1", "--steps=1", "--probes=none"


def layers(eps=1e-5, sleep=0, width=8):
    return LAYERS.format(eps=eps, sleep=sleep, width=width)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def commit(folder, files, message="change"):
    """Return the new commit's id."""
    if not (folder / ".git").exists():
        git(folder, "init --initial-branch=main")
        (folder / ".git" / "info" / "exclude").write_text("mlflow.db*\nmlruns\n")
    write(folder, files)
    git(folder, "add .", f"commit --allow-empty -m {message}")
    return subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=folder, text=True).strip()


def fingerprint(folder):
    """Return every file and its time of change, those of git too, but for the store."""
    store = f"{folder}/mlflow.db", f"{folder}/mlruns"
    found = (p for p in folder.rglob("*") if p.is_file() and not str(p).startswith(store))
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in found}
