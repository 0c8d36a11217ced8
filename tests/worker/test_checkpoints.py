"""Checkpoints as trainers really save them give their weights, and run nothing."""

import collections
import os
import sys

import numpy as np
import pytest
import torch

from toolkit.core.errors import InputError
from toolkit.worker.checkpoints import CheckpointReader, load_content
from toolkit.worker.runners.pytorch import TorchRunner

NET = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3))


class Settings(dict):
    pass


class History(list):
    pass


class Scheduler(torch.optim.lr_scheduler.StepLR):
    def anneal(self):
        pass


class Call:
    def __init__(self, function, *arguments, state=None):
        self.reduced = function, arguments, state

    def __reduce__(self):
        return self.reduced


def scheduler_state():
    """Up to PyTorch 2.3 it held a bound method, which pickles the scheduler in a cycle."""
    scheduler = Scheduler(torch.optim.AdamW(NET.parameters()), 3)
    scheduler.anneal_func = scheduler.anneal
    return scheduler.state_dict()


def state_of(path):
    return CheckpointReader(TorchRunner(1)).state_dict(path)


@pytest.mark.parametrize(
    "saving", [{}, {"_use_new_zipfile_serialization": False}, {"pickle_protocol": 5}]
)
@pytest.mark.parametrize("holder", [dict, Settings])
def test_whatever_lies_beside_the_weights_does_not_stop_them(tmp_path, holder, saving):
    others = {
        "scheduler": scheduler_state(),
        "cfg": Settings(a=1, b={tmp_path: {2, 3}}),
        "history": collections.defaultdict(list, loss=[1.0], acc=History([2.0, 3.0])),
        "best": np.float64(0.7),
        "recent": collections.deque([1, 2], 5),
        "rng": (np.random.default_rng(0), torch.get_rng_state(), torch.device("cuda:0")),
    }
    torch.save(holder(state_dict=NET.state_dict(), **others), tmp_path / "a.pth", **saving)
    np.testing.assert_equal(
        state_of(tmp_path / "a.pth"), {name: t.numpy() for name, t in NET.state_dict().items()}
    )


def test_views_parameters_and_all_number_types_keep_their_values(tmp_path):
    values = torch.arange(12.0).view(3, 4)
    tagged = values.clone()
    tagged.note = "with an attribute"
    state = {"view": values.T[1:], "parameter": torch.nn.Parameter(values), "tagged": tagged}
    state |= {str(t): values.to(t) for t in (torch.bfloat16, torch.float8_e4m3fn, torch.uint16)}
    torch.save(state, tmp_path / "a.pth")
    found = load_content(torch, tmp_path / "a.pth")
    assert all(
        found[n].dtype == t.dtype and found[n].tolist() == t.tolist() for n, t in state.items()
    )


def test_nothing_that_a_file_names_is_called_imported_or_changed(tmp_path):
    made, rebuild = tmp_path / "made", torch._tensor._rebuild_from_type_v2
    payloads = [
        Call(os.mkdir, str(made)),
        Call(exec, "import this"),
        Call(rebuild, os.mkdir, torch.Tensor, (str(made),), {}),
        Call(torch.storage._load_from_bytes, b"anything"),
        Call(getattr, torch._utils._rebuild_tensor_v2, "__globals__", state={"changed": 1}),
    ]
    torch.save({"state_dict": NET.state_dict(), "payloads": payloads}, tmp_path / "a.pth")
    assert state_of(tmp_path / "a.pth").keys() == NET.state_dict().keys()
    assert not made.exists() and "this" not in sys.modules


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_is_refused_unloaded(tmp_path):
    torch.jit.save(torch.jit.script(NET), tmp_path / "a.pt")
    with pytest.raises(InputError, match=r"\(TorchScript\).*could run code"):
        state_of(tmp_path / "a.pt")
