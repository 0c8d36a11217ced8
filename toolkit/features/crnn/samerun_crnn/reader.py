"""Reads lines with a network."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from . import decoding
from .decoding import Chances, Read
from .language import Language
from .lines import Design, Line
from .networks import build_network
from .stored import LANGUAGE_KEY, MODEL_PREFIX, read_header

_BATCH_PX = 8192  # of all lines in one pass

Decoder = Callable[[Chances], decoding.Path]


def load_model(path: Path | str) -> tuple[Design, nn.Module, Decoder]:
    design, _ = read_header(path)
    network, tensors = build_network(design), load_file(path)
    packed = tensors.pop(LANGUAGE_KEY, None)
    weights = {key: value for key, value in tensors.items() if key.startswith(MODEL_PREFIX)}
    network.load_state_dict({key.removeprefix(MODEL_PREFIX): v for key, v in weights.items()})
    if packed is None:
        return design, network, decoding.best_path
    return design, network, decoding.BeamSearch(design.alphabet, Language(packed.numpy()), ())


def read_lines(
    design: Design, network: nn.Module, lines: Sequence[Line], decoder: Decoder = decoding.best_path
) -> list[Read]:
    """Only lines of one padded length share a pass, so none depends on the others."""
    groups, found = defaultdict(list), {}
    for index, line in enumerate(lines):
        if design.framing == "ink" and not line.any():
            found[index] = Read("", 0.0)
        else:
            groups[design.padded_px(len(line))].append(index)
    device = next(network.parameters()).device
    network.eval()
    for length, indices in groups.items():
        size = max(1, _BATCH_PX // length)
        for chosen in (indices[start : start + size] for start in range(0, len(indices), size)):
            batch = torch.from_numpy(design.stack([lines[index] for index in chosen], length))
            with torch.inference_mode():
                scores = network(batch.to(device)).log_softmax(2).cpu()
            found |= {i: _read(design, row, decoder) for i, row in zip(chosen, scores, strict=True)}
    return [found[index] for index in range(len(lines))]


def _read(design: Design, scores: Tensor, decoder: Decoder) -> Read:
    chances = scores.exp().numpy()
    path = decoder(chances)
    sizes = torch.tensor(len(scores)), torch.tensor(len(path.classes))
    classes = torch.tensor(path.classes, dtype=torch.long)
    loss = nn.functional.ctc_loss(scores, classes, *sizes, reduction="sum")
    drawn = "".join(design.alphabet[number - 1] for number in path.classes)
    sure = path.confidences(chances)[len(drawn) - len(drawn.lstrip(" ")) :]
    text, places = design.reordered(drawn.strip(" "))
    # Where there is ink, to have read nothing is no finding.
    confidence = min(1.0, float((-loss).exp())) if text or design.framing == "whole" else 0.0
    return Read(text, confidence, tuple(round(sure[at], 4) for at in places))
