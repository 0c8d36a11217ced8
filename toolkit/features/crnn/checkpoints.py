"""Writes and reads a CRNN's checkpoints, and reads those of the classic script. In a worker."""

import hashlib
import os
import zlib
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor, nn

from ...core.errors import InputError
from ...core.files import write_atomically
from ...worker.checkpoints import load_content, unwrapped
from .samerun_crnn.language import Language, Packed
from .samerun_crnn.lines import Design
from .samerun_crnn.networks import build_network
from .samerun_crnn.stored import LANGUAGE_KEY, MODEL_PREFIX, BadWeights, header_of, read_header

_OPTIMIZER_PREFIX = "optimizer."


@dataclass(frozen=True)
class Checkpoint:
    design: Design
    weights: dict[str, Tensor]
    optimizer: dict[int, dict[str, Tensor]] = field(default_factory=dict)  # by parameter
    training: dict[str, Any] = field(default_factory=dict)
    language: Packed | None = None

    def network(self, design: Design) -> nn.Module:
        """Build a design's network with these weights. A new character starts untrained."""
        network, weights = build_network(design), dict(self.weights)
        if design.alphabet != self.design.alphabet:
            old = {c: row for row, c in reversed(list(enumerate(self.design.alphabet, 1)))}
            rows = {0: 0} | {row: old[c] for row, c in enumerate(design.alphabet, 1) if c in old}
            for key in ("transcript.weight", "transcript.bias"):
                weights[key] = network.state_dict()[key].clone()
                weights[key][list(rows)] = self.weights[key][list(rows.values())].float()
        network.load_state_dict(weights)
        return network


def write_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    tensors = {MODEL_PREFIX + key: value for key, value in checkpoint.weights.items()}
    for place, state in checkpoint.optimizer.items():
        tensors |= {f"{_OPTIMIZER_PREFIX}{place}.{k}": v for k, v in state.items() if v is not None}
    if checkpoint.language is not None:
        tensors[LANGUAGE_KEY] = torch.tensor(checkpoint.language)
    packed = {key: value.detach().cpu().contiguous() for key, value in tensors.items()}
    write_atomically(path, save(packed, header_of(checkpoint.design, checkpoint.training)))


def read_checkpoint(path: Path, alphabet: str | None, direction: str | None) -> Checkpoint:
    """`alphabet` and `direction` serve a file of the classic script, which may have neither."""
    content = load_content(torch, path)
    with path.open("rb") as file:
        is_ours = file.read(9)[8:] == b"{"
    checkpoint = _ours(path, content) if is_ours else _classic(path, content, alphabet, direction)
    with torch.device("meta"):
        expected = {k: v.shape for k, v in build_network(checkpoint.design).state_dict().items()}
    found = {key: getattr(value, "shape", None) for key, value in checkpoint.weights.items()}
    if odd := [key for key in {**expected, **found} if expected.get(key) != found.get(key)]:
        raise InputError(
            f"{path} is not the {checkpoint.design.arch} network: {len(odd)} tensors are missing, "
            f"extra or of another shape, first {odd[0]}."
        )
    return checkpoint


def weights_digest(network: nn.Module, buffers: bool = True) -> str:
    digest = hashlib.sha256()
    tensors = network.state_dict() if buffers else dict(network.named_parameters())
    for key, tensor in sorted(tensors.items()):
        digest.update(os.fsencode(key) + tensor.detach().cpu().contiguous().numpy().tobytes())
    return digest.hexdigest()


def _ours(path: Path, tensors: Any) -> Checkpoint:
    try:
        design, training = read_header(path)
    except BadWeights as error:
        raise InputError(f"{path} {error}.") from error
    language = tensors.pop(LANGUAGE_KEY).numpy() if LANGUAGE_KEY in tensors else None
    try:
        if language is not None:
            Language(language)
    except (ValueError, RecursionError, zlib.error) as error:
        raise InputError(f"{path} has a damaged language model ({error}).") from error
    weights, optimizer = {}, defaultdict[int, dict[str, Tensor]](dict)
    for key, tensor in tensors.items():
        if key.startswith(_OPTIMIZER_PREFIX):
            _, place, name = key.split(".", 2)
            optimizer[int(place)][name] = tensor
        else:
            weights[key.removeprefix(MODEL_PREFIX)] = tensor
    return Checkpoint(design, weights, dict(optimizer), training, language)


def _classic(path: Path, content: Any, alphabet: str | None, direction: str | None) -> Checkpoint:
    state = content.get("model", content) if isinstance(content, dict) else None
    named = state.items() if isinstance(state, dict) else ()
    weights = unwrapped({str(key): value for key, value in named}, ())
    if not isinstance(bias := weights.get("transcript.bias"), Tensor):
        raise InputError(f"{path} holds no CRNN: it has no `transcript.bias`.")
    if alphabet is None or len(alphabet) != len(bias) - 1:
        given = f", and --alphabet has {len(alphabet)}" if alphabet else ""
        raise InputError(
            f"{path} reads {len(bias) - 1} characters and does not name them{given}. "
            "Give the file that it was trained with as --alphabet."
        )
    # Both directions have the same keys.
    if isinstance(options := getattr(content.get("args"), "state", None), dict):  # of argparse
        direction = options.get("direction", direction)
    if direction not in ("horizontal", "vertical"):
        raise InputError(f"{path} does not say which way it reads. Give --direction.")
    stored = content.get("optimizer") or {}
    numbers = [number for group in stored.get("param_groups", ()) for number in group["params"]]
    optimizer = {
        place: {name: torch.as_tensor(value) for name, value in stored["state"][number].items()}
        for place, number in enumerate(numbers)  # old releases of PyTorch number them by id()
        if number in stored["state"]
    }
    design = Design("classic", direction, alphabet)  # type: ignore[arg-type]
    return Checkpoint(design, weights, optimizer, {"optimizer": "adadelta"} if optimizer else {})
