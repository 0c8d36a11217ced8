"""The model that the timing benchmark runs, as it is and with a planted slowdown."""

import time

import torch
import torchvision
from torch.optim.optimizer import register_optimizer_step_post_hook

SLOWDOWN = 0.10


def plain() -> torch.nn.Module:
    return torchvision.models.resnet18()


def slowed() -> torch.nn.Module:
    """Spin at the end of each training step for a tenth of the time that the step took."""
    model, started = plain(), [0.0]

    def start(*_: object) -> None:
        started[0] = time.perf_counter()

    def spin(*_: object) -> None:
        now = time.perf_counter()
        until = now + SLOWDOWN * (now - started[0])
        while time.perf_counter() < until:
            pass

    model.register_forward_pre_hook(start)
    register_optimizer_step_post_hook(spin)
    return model
