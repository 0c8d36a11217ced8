"""Reads lines with a network, by greedy CTC decoding."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from .lines import Design, Line
from .networks import build_network
from .stored import MODEL_PREFIX, read_header

_BATCH_PX = 8192  # of all lines in one pass


def load_network(path: Path | str) -> tuple[Design, nn.Module]:
    design, _ = read_header(path)
    network = build_network(design)
    tensors = {k: v for k, v in load_file(path).items() if k.startswith(MODEL_PREFIX)}
    network.load_state_dict({key.removeprefix(MODEL_PREFIX): v for key, v in tensors.items()})
    return design, network


def read_lines(
    design: Design, network: nn.Module, lines: Sequence[Line]
) -> list[tuple[str, float]]:
    """Return each line's text and confidence.

    Only lines of one padded length share a pass, so none depends on the others.
    """
    groups = defaultdict(list)
    for index, line in enumerate(lines):
        groups[design.padded_px(len(line))].append(index)
    device = next(network.parameters()).device
    found: dict[int, tuple[str, float]] = {}
    network.eval()
    for length, indices in groups.items():
        size = max(1, _BATCH_PX // length)
        for chosen in (indices[start : start + size] for start in range(0, len(indices), size)):
            batch = torch.from_numpy(design.stack([lines[index] for index in chosen], length))
            with torch.no_grad():
                scores = network(batch.to(device)).log_softmax(2).cpu()
            found |= {i: _decoded(design, row) for i, row in zip(chosen, scores, strict=True)}
    return [found[index] for index in range(len(lines))]


def _decoded(design: Design, scores: Tensor) -> tuple[str, float]:
    """The confidence is the text's probability, summed over all its alignments."""
    classes = torch.unique_consecutive(scores.argmax(1))
    classes = classes[classes != 0]
    sizes = torch.tensor(len(scores)), torch.tensor(len(classes))
    loss = nn.functional.ctc_loss(scores, classes, *sizes, reduction="sum")
    text = "".join(design.alphabet[number - 1] for number in classes.tolist())
    return text.strip(" "), min(1.0, float((-loss).exp()))
