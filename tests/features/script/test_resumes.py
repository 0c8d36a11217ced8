"""`diff` of a whole run and a resumed one names what the resumed one did not restore."""

import pytest
from planted import causes, diff, record
from support import with_store

_SCRIPT = """
import random, sys
import numpy as np, torch
from torch import nn
torch._dynamo = sys.modules["torch._dynamo"] = type(sys)("torch._dynamo")  # spares its import
torch._dynamo.disable, torch._dynamo.graph_break = lambda call, *_, **__: call, lambda: None
fault, at = sys.argv[1], int(sys.argv[2])
torch.manual_seed(0); np.random.seed(0)
data = torch.utils.data.TensorDataset(torch.randn(64, 8), torch.arange(64) % 4)
order = torch.Generator()
loader = torch.utils.data.DataLoader(data, 16, shuffle=True, generator=order)
model = nn.Sequential(nn.Linear(8, 16), nn.Dropout(0.2), nn.Linear(16, 4))
optimizer = torch.optim.Adam(model.parameters(), 0.01)
schedule = torch.optim.lr_scheduler.StepLR(optimizer, 3, 0.5)
if at:
    saved = torch.load(f"{at}.pt", weights_only=False)
    if fault != "weights": model.load_state_dict(saved["model"])
    if fault == "cast":
        for state in saved["optimizer"]["state"].values():
            state["exp_avg"] = state["exp_avg"].bfloat16()
    if fault == "no state": saved["optimizer"]["state"] = {}
    optimizer.load_state_dict(saved["optimizer"])
    if fault != "schedule": schedule.load_state_dict(saved["schedule"])
    if fault == "new rate": optimizer.param_groups[0]["lr"] = 0.01
    if fault not in ("generator", "late"): torch.set_rng_state(saved["torch"])
    if fault != "numpy": np.random.set_state(saved["numpy"])
    if fault == "seeded": torch.manual_seed(0)
step = at
for epoch in range(at // 4, 4):
    order.manual_seed(epoch - (at // 4 if fault == "epoch" else 0))
    for index, (a, b) in enumerate(loader):
        if 4 * epoch + index < at and fault != "restart": continue
        loss = nn.functional.cross_entropy(model(a), b) * (1 + np.random.rand() / 10)
        if fault == "late" and step == at: torch.set_rng_state(saved["torch"])
        optimizer.zero_grad(); loss.backward(); optimizer.step(); schedule.step()
        step += 1
        if not at:
            parts = dict(model=model, optimizer=optimizer, schedule=schedule)
            states = dict(torch=torch.get_rng_state(), numpy=np.random.get_state())
            states |= {name: part.state_dict() for name, part in parts.items()}
            torch.save(states, f"{step}.pt")
"""


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = with_store(tmp_path_factory.mktemp("resumes"))
    (folder / "train.py").write_text(_SCRIPT)
    return folder, record(folder, "train.py", "none", 0)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.thorough)


@pytest.mark.parametrize(
    ("fault", "at", "cause", "step"),
    [
        ("cast", 8, "optimizer_state", 8),
        ("schedule", 8, "learning_rate", 9),  # a new schedule halves at 11, and the old one at 9
        ("seeded", 6, "random_state", 6),
        slow("restart", 6, "data_order", 6),
        slow("weights", 8, "weights", 8),
        slow("no state", 8, "optimizer_state", 8),
        slow("new rate", 8, "learning_rate", 8),
        slow("generator", 8, "random_state", 8),
        slow("late", 8, "random_state", 8),
        slow("numpy", 6, "random_state", 6),
        slow("epoch", 8, "data_order", 8),
    ],
)
def test_the_state_that_was_not_restored_is_named(whole, fault, at, cause, step):
    folder, first = whole
    resumed = record(folder, "train.py", fault, at)
    for runs in ((first, resumed), (resumed, first)):
        result = diff(folder, *runs)
        assert (result["resumed_at"], result["divergence"]["step"]) == (at, step)
        assert [name for name, _ in causes(result)] == [cause]


def test_a_whole_resume_is_identical(whole):
    folder, first = whole
    result = diff(folder, first, record(folder, "train.py", "none", 6))
    assert (result["verdict"], result["resumed_at"]) == ("identical", 6)
    assert "10 steps" in result["reason"]
