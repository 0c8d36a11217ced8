"""Puts a checkpoint into the model. Every key must fit."""

from pathlib import Path

import torch
from torch import nn

from ....core.arrays import Tensors
from ....core.errors import InputError
from ....worker.checkpoints import unwrapped


def load_weights(model: nn.Module, stored: Tensors, path: Path) -> dict[str, float]:
    """Return the scale of each Linear that the checkpoint has as a binary layer."""
    stored, scales = unwrapped(stored, model.state_dict()), {}
    for name, layer in model.named_modules():
        if isinstance(layer, nn.Linear) and (scale := stored.get(f"{name}.scale")) is not None:
            if scale.size == 1:
                scales[name] = float(stored.pop(f"{name}.scale").item())
            if f"{name}.bias" not in stored:  # the published layer has none
                layer.register_parameter("bias", None)
    wanted = model.state_dict()
    problems = {
        "lacks": [name for name in wanted if name not in stored],
        "has unexpected": [name for name in stored if name not in wanted],
        "has another shape in": [
            f"{name}, {stored[name].shape} for {tuple(tensor.shape)}"
            for name, tensor in wanted.items()
            if name in stored and stored[name].shape != tensor.shape
        ],
    }
    found = [f"{what} {len(n)} tensors (first {n[0]})" for what, n in problems.items() if n]
    if found:
        raise InputError(
            f"{path} does not fit the model: it {', and '.join(found)}. Give the --config-file "
            "that it was trained with."
        )
    model.load_state_dict({name: torch.from_numpy(values) for name, values in stored.items()})
    return scales
