"""The models that the timing benchmarks run, as they are and with a planted slowdown."""

import time
from functools import partial

import torchvision
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook

# The shape of a sample, the batch size, and the module that gets the slowdown.
MODELS = {
    "mlp": ((784,), 64, "2"),
    "transformer": ((32, 128), 8, "0.layers.1.linear1"),
    "resnet18": ((3, 224, 224), 2, "layer2.0.conv2"),
}


def mlp() -> nn.Module:
    hidden = nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU()
    return nn.Sequential(*hidden, nn.Linear(256, 10))


def transformer() -> nn.Module:
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(128, 4, 512, batch_first=True), 4)
    return nn.Sequential(encoder, nn.Flatten(), nn.Linear(32 * 128, 10))


def resnet18() -> nn.Module:
    return torchvision.models.resnet18()


def slowed(name: str, share: float) -> nn.Module:
    """One module spins for this share of what the step before took, less its own spinning."""
    model, started, spin_s = globals()[name](), 0.0, 0.0

    def start(*_: object) -> None:
        nonlocal started
        started = time.perf_counter()

    def spin(*_: object) -> None:
        until = time.perf_counter() + spin_s
        while time.perf_counter() < until:
            pass

    def end(*_: object) -> None:
        nonlocal spin_s
        spin_s = share * (time.perf_counter() - started - spin_s)

    model.register_forward_pre_hook(start)
    model.get_submodule(MODELS[name][2]).register_forward_hook(spin)
    register_optimizer_step_post_hook(end)
    return model


for _name in MODELS:
    for _percent in (6, 10):
        globals()[f"{_name}_{_percent}"] = partial(slowed, _name, _percent / 100)
