"""Puts a checkpoint into the model. Every key must fit, also where it has only the encoder."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from ....core.arrays import Tensors
from ....core.errors import InputError
from ....worker.checkpoints import unwrapped

# Where a file without a head has the encoder. Of pretraining's two, Pointcept takes the student.
_ENCODER_PREFIXES = ("student.backbone.", "backbone.", "")
_ENCODER = ("backbone.embedding.stem.", "backbone.enc.")


@dataclass(frozen=True)
class LoadedWeights:
    scales: dict[str, float]  # of each Linear that the checkpoint has as a binary layer
    is_encoder_only: bool


def load_weights(model: nn.Module, stored: Tensors, path: Path) -> LoadedWeights:
    stored, scales = unwrapped(stored, model.state_dict()), {}
    encoder = _lone_encoder(stored)
    stored = encoder or stored
    for name, layer in model.named_modules():
        if isinstance(layer, nn.Linear) and (scale := stored.get(f"{name}.scale")) is not None:
            if scale.size == 1:
                scales[name] = float(stored.pop(f"{name}.scale").item())
            if f"{name}.bias" not in stored:  # the published layer has none
                layer.register_parameter("bias", None)
    wanted = {n: t for n, t in model.state_dict().items() if not encoder or n.startswith(_ENCODER)}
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
    tensors = {name: torch.from_numpy(values) for name, values in stored.items()}
    model.load_state_dict(tensors, strict=not encoder)
    return LoadedWeights(scales, bool(encoder))


def _lone_encoder(stored: Tensors) -> Tensors:
    """Return its tensors by the model's names, or nothing if the file has a head."""
    has_head = any(name.startswith("seg_head.") for name in stored)
    for prefix in () if has_head else _ENCODER_PREFIXES:
        own = {f"backbone.{n[len(prefix) :]}": v for n, v in stored.items() if n.startswith(prefix)}
        if encoder := {name: values for name, values in own.items() if name.startswith(_ENCODER)}:
            return {} if any(name.startswith("backbone.dec.") for name in own) else encoder
    return {}
