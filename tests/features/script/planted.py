"""A small training script with slots, each of which can take a planted fault."""

import json
from textwrap import dedent, indent

from in_process import samerun
from support import BIN

PYTHON = BIN / "python"
_SCRIPT = """\
import os, random, sys, time
import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
# An optimizer imports the compiler, only to turn it off. That is half of this script's time.
torch._dynamo = sys.modules["torch._dynamo"] = type(sys)("torch._dynamo")
torch._dynamo.disable, torch._dynamo.graph_break = lambda call, *_, **__: call, lambda: None
{seeds}
x, y = torch.randn(64, 8, generator=torch.Generator().manual_seed(1)), torch.arange(64) % 4
{data}
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Dropout(0.2))
        self.head = nn.Linear(16, 4)
{init}
    def forward(self, a):
        h = self.body(a)
{forward}
        return self.head(h)
def main():
    model = Net()
    loader = DataLoader(TensorDataset(x, y), 16, shuffle=True)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    step = 0
{before}
    for epoch in range(3):
        for a, b in loader:
{batch}
            loss = nn.functional.cross_entropy(model(a), b)
{update}
            step += 1
{epoch}
    torch.save(model.state_dict(), "model.pt")
    print(loss.item())
if __name__ == "__main__":
    main()
"""
_DEPTHS = {"init": 2, "forward": 2, "before": 1, "batch": 3, "update": 3, "epoch": 2}
_CLEAN = {
    "seeds": "torch.manual_seed(0); np.random.seed(0); random.seed(0)",
    "update": "optimizer.zero_grad(); loss.backward(); optimizer.step()",
}


def write_script(folder, name="train.py", **slots):
    given = dict.fromkeys(["data", *_DEPTHS], "") | _CLEAN | slots
    filled = {
        k: indent(dedent(text).strip(), "    " * _DEPTHS.get(k, 0)) for k, text in given.items()
    }
    (folder / name).write_text(_SCRIPT.format(**filled))
    return folder / name


def line_of(path, text):
    """Return `file:line` of the one line that holds the text."""
    (number,) = [n for n, line in enumerate(path.read_text().splitlines(), 1) if text in line]
    return f"{path.name}:{number}"


def as_json(folder, *arguments, **variables):
    done = samerun(folder, arguments[0], "--json", *arguments[1:], **variables)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


def record(folder, *words, options=(), **variables):
    return as_json(folder, "run", *options, "--", PYTHON, *(words or ["train.py"]), **variables)


def twice(folder, *words, **variables):
    return record(folder, *words, options=["--twice"], **variables)


def diff(folder, first, second, *options):
    return as_json(folder, "diff", first["run_id"], second["run_id"], *options)


def causes(result):
    found = result["divergence"]
    assert found, result
    return [(each["cause"], each["confirmed"]) for each in (found, *found["further"])]
