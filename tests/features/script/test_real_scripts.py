"""Clean scripts of the kinds that people have: each is identical, and trains as without samerun."""

import json
import subprocess

import pytest
from planted import PYTHON, as_json, causes, line_of, twice
from support import BIN, Stored, on_loopback_only

thorough = pytest.mark.thorough
_HEAD = """
import os, random, torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
torch.manual_seed(0)
x, y = torch.randn(64, 8), torch.arange(64) % 4
def net(): return nn.Sequential(nn.Linear(8, 16), nn.Dropout(0.1), nn.Linear(16, 4))
def fault(value): return value * (1 + random.random() / 9 if os.environ.get("FAULT") else 1)
"""
_WORKERS = """
class Noisy(TensorDataset):
    def __getitem__(self, index):
        noise = random.Random().random() if os.environ.get("FAULT") else random.random()
        return x[index] + noise, y[index]
if __name__ == "__main__":
    model = net()
    optimizer = torch.optim.AdamW(model.parameters())
    for a, b in DataLoader(Noisy(x, y), 16, True, num_workers=2, multiprocessing_context="{}"):
        nn.functional.cross_entropy(model(a), b).backward()
        optimizer.step(); optimizer.zero_grad()
    torch.save(model.state_dict(), "model.pt")
"""
_LIGHTNING = """
import lightning
class Task(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = net()
    def training_step(self, batch, _):
        return nn.functional.cross_entropy(fault(self.net(batch[0])), batch[1])
    def validation_step(self, batch, _):
        self.log("val", self.net(batch[0]).mean())
    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())
task, data = Task(), TensorDataset(x, y)
trainer = lightning.Trainer(max_epochs=2, accumulate_grad_batches=2, accelerator="cpu")
trainer.fit(task, DataLoader(data, 16, True), DataLoader(data, 32))
torch.save(task.state_dict(), "model.pt")
"""
_TRAINER = """
import sys, transformers as t
model = t.GPT2LMHeadModel(t.GPT2Config(vocab_size=50, n_embd=16, n_layer=1, n_head=2))
if os.environ.get("FAULT"):
    model.transformer.ln_f.register_forward_hook(lambda *call: call[2] * random.Random().random())
rows = [{"input_ids": row, "labels": row} for row in torch.randint(50, (32, 8))]
options = t.TrainingArguments("out", per_device_train_batch_size=4, num_train_epochs=2,
    gradient_accumulation_steps=2, save_steps=3, report_to=[], use_cpu=True,
    ignore_data_skip="--no-skip" in sys.argv)
t.Trainer(model, options, train_dataset=rows).train(resume_from_checkpoint=(sys.argv + [None])[1])
torch.save(model.state_dict(), "model.pt")
"""
_RANKS = """
import torch.distributed as dist
dist.init_process_group("gloo")
model, data = nn.parallel.DistributedDataParallel(net()), TensorDataset(x, y)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for a, b in DataLoader(data, 8, sampler=torch.utils.data.DistributedSampler(data)):
    out = model(a)
    nn.functional.cross_entropy(fault(out) if dist.get_rank() else out, b).backward()
    optimizer.step(); optimizer.zero_grad()
if not dist.get_rank(): torch.save(model.state_dict(), "model.pt")
dist.destroy_process_group()
"""
_TWO_OPTIMIZERS = """
maker, critic = nn.Linear(4, 8), net()
first, second = (torch.optim.Adam(part.parameters()) for part in (critic, maker))
for step in range(3):
    for part in range(2):
        ((critic(maker(torch.randn(8, 4)).detach()).mean() - critic(x).mean()) / 2).backward()
    first.step(); first.zero_grad()
    (-fault(critic(maker(torch.randn(8, 4)))).mean()).backward()
    second.step(); second.zero_grad(); first.zero_grad()
torch.save(maker.state_dict(), "model.pt")
"""
_COMPILED = """
model = net()
optimizer = torch.optim.Adam(model.parameters())
@torch.compile(backend="aot_eager")
def step(a, b, scale):
    (nn.functional.cross_entropy(model(a), b) * scale).backward()
    optimizer.step(); optimizer.zero_grad()
for a, b in DataLoader(TensorDataset(x, y), 16, True): step(a, b, torch.tensor(fault(1.0)))
torch.save(model.state_dict(), "model.pt")
"""
# The script, its steps, and with FAULT set the cause, its step and its phase.
SCRIPTS = {
    "two optimizers": (_TWO_OPTIMIZERS, 6, "python_random", 1, "forward"),
    "fork": (_WORKERS.format("fork"), 4, "unseeded_generator", 0, "data"),
    "spawn": (_WORKERS.format("spawn"), 4, "unseeded_generator", 0, "data"),
    "lightning": (_LIGHTNING, 4, "python_random", 0, "forward"),
    "trainer": (_TRAINER, 8, "unseeded_generator", 0, "forward"),
    "compiled": (_COMPILED, 4, "python_random", 0, "forward"),
}


@thorough
@pytest.mark.parametrize("name", SCRIPTS)
def test_a_clean_script(project, name):
    (project / "train.py").write_text(_HEAD + SCRIPTS[name][0])
    result = twice(project)
    assert (result["verdict"], result["steps"]) == ("identical", SCRIPTS[name][1])
    assert result["first_loss"] and not [note for note in result["notes"] if "failed" in note]
    assert any("torch.compile" in note for note in result["notes"]) == (name == "compiled")


@thorough
@pytest.mark.parametrize("name", SCRIPTS)
def test_it_trains_as_without_samerun_and_a_fault_in_it_is_found(project, name):
    text, _, cause, step, phase = SCRIPTS[name]
    (project / "train.py").write_text(_HEAD + text)
    as_json(project, "run", "--", PYTHON, "train.py")
    watched = (project / "model.pt").read_bytes()
    subprocess.run([PYTHON, "train.py"], cwd=project, check=True, capture_output=True)
    assert (project / "model.pt").read_bytes() == watched
    result = twice(project, FAULT="1")
    assert causes(result) == [(cause, True)]
    assert (result["divergence"]["step"], result["divergence"]["phase"]) == (step, phase)
    assert (result["divergence"]["operator"] is None) == (name == "compiled")


@thorough
def test_the_trainers_resume(project):
    (project / "train.py").write_text(_HEAD + _TRAINER)
    runs = [
        as_json(project, "run", "--", PYTHON, "train.py", *words)["run_id"]
        for words in ([], ["out/checkpoint-3"], ["out/checkpoint-3", "--no-skip"])
    ]
    good, bad = (as_json(project, "diff", runs[0], other) for other in runs[1:])
    assert (good["verdict"], good["resumed_at"]) == ("identical", 3), good
    assert bad["divergence"]["cause"] == "data_order"


@thorough
@pytest.mark.parametrize("fault", ["", "1"])
def test_two_ranks_of_torchrun(project, fault, monkeypatch):
    monkeypatch.setenv("FAULT", fault)
    (script := project / "train.py").write_text(_HEAD + _RANKS)
    command = BIN / "torchrun", "--nproc-per-node=2", "--master-addr=127.0.0.1", "train.py"
    done = on_loopback_only(project, "samerun", "run", "--twice", "--json", "--", *command)
    result = json.loads(done.stdout)
    assert (result["exit_code"], result["steps"], result["ranks"]) == (0, 4, 2), done.stderr
    if fault:
        assert causes(result) == [("python_random", True)]
        found = result["divergence"]
        assert (found["rank"], found["source"]) == (1, line_of(script, "def fault"))
    else:
        watched = (project / "model.pt").read_bytes()
        on_loopback_only(project, *command)
        assert result["verdict"] == "identical" and (project / "model.pt").read_bytes() == watched


def test_a_script_that_logs_to_mlflow_gets_a_child_run(project):
    (project / "train.py").write_text(
        "import mlflow\nwith mlflow.start_run():\n"
        "    mlflow.log_metric('own', 3)\n    mlflow.log_text('a', 'a.txt')\n"
    )
    result = as_json(project, "run", "--twice", "--experiment", "mine", "--", PYTHON, "train.py")
    ours, theirs = Stored(project).runs()
    assert (ours.info.run_id, ours.info.status, result["verdict"]) == (
        result["run_id"],
        "FINISHED",
        "identical",
    )
    assert theirs.data.tags["mlflow.parentRunId"] == ours.info.run_id
    assert (theirs.info.experiment_id, theirs.data.metrics) == (ours.info.experiment_id, {"own": 3})
    assert len(list((project / "mlruns").rglob("a.txt"))) == 1
