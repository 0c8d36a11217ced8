"""The Flax ports, and the faults that are planted in them by editing their text."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

HERE = Path(__file__).resolve().parent
_ARCHITECTURES = HERE.parent / "architectures"
# Each port's twin, and what it takes.
TWINS: dict[str, tuple[Path, str, Any]] = {
    "resnet": (_ARCHITECTURES / "resnet.py", "build", (3, 16, 16)),
    "vit": (HERE / "twins.py", "vit", (3, 12, 12)),
    "gpt": (_ARCHITECTURES / "gpt.py", "build", np.random.default_rng(0).integers(23, size=(4, 8))),
    "decoder": (HERE / "twins.py", "decoder", (3, 8, 8)),
}


@dataclass(frozen=True)
class Mutant:
    """`layers` are the twin's that the edit makes wrong. The fault's line holds `line`."""

    port: str
    old: str
    new: str
    layers: tuple[str, ...]
    line: str
    setting: str | None = None

    def write(self, folder: Path) -> Path:
        text = (HERE / f"{self.port}.py").read_text()
        assert text.count(self.old) == 1, self.old
        (path := folder / f"{self.port}_mutant.py").write_text(text.replace(self.old, self.new))
        return path


def _each(layer: str) -> tuple[str, ...]:
    return tuple(f"blocks.{block}.{layer}".rstrip(".") for block in (0, 1))


_NORM = "x = nn.BatchNorm(use_running_average=not train, momentum=0.9)"
_LN2 = "self.ln2 = nnx.LayerNorm(16,"
# fmt: off
MUTANTS = {
    "SAME padding at stride 2": Mutant(
        "resnet", "padding=1, ", "", ("blocks.1.conv1",), "self.stride", "padding"),
    "momentum from the other end": Mutant(
        "resnet", _NORM, _NORM.replace("0.9", "0.1"), ("stem.1",), "momentum=0.1", "momentum"),
    "a norm that never trains": Mutant(
        "resnet", _NORM, _NORM.replace("not train", "True"), ("stem.1",), "average=True"),
    "a pool at stride 1": Mutant(
        "resnet", ", strides=(2, 2)", "", ("",), "nn.Dropout("),
    "the share kept for the dropout rate": Mutant(
        "resnet", "Dropout(0.2", "Dropout(0.8", ("dropout",), "Dropout(0.8", "p"),
    "a shortcut without a gradient": Mutant(
        "resnet", "relu(x + y)", "relu(__import__('jax').lax.stop_gradient(x) + y)",
        ("blocks.0", "blocks.1", "blocks.2"), ""),
    "LayerNorm's default eps": Mutant(
        "vit", f"{_LN2} epsilon=1e-5,", _LN2, _each("norm2"), "self.ln2 =", "eps"),
    "GELU in its tanh form": Mutant(
        "vit", ", approximate=False", "", _each("mlp"), "nnx.gelu", "gelu's approximate"),
    "a square kernel not transposed": Mutant(
        "vit", "x @ self.kernel +", "x @ self.kernel.T +", ("mix",), "__call__"),
    "another number of heads": Mutant(
        "vit", "Attention(2,", "Attention(4,", _each("attention"), "Attention(4"),
    "patches by columns": Mutant(
        "vit", "self.embed(x).", "self.embed(x).swapaxes(1, 2).", ("",), "self.drop(x)"),
    "no causal mask": Mutant(
        "gpt", "mask=mask, ", "", _each("attention"), "self.attn("),
    "GELU in its exact form": Mutant(
        "gpt", "self.up(x))", "self.up(x), False)", _each("mlp"), "nn.gelu", "gelu's approximate"),
    "positions from 1": Mutant(
        "gpt", "ids.shape[1]))", "ids.shape[1]) + 1)", ("",), "self.wpe("),
    "dropout that is always off": Mutant(
        "gpt", "x), deterministic=deterministic", "x), deterministic=True", _each("mlp.dropout"),
        "self.drop ="),
    "a flatten with the channels last": Mutant(
        "decoder", ".transpose(0, 3, 1, 2)", "", ("",), "self.head(flat)"),
    "BatchNorm's default momentum": Mutant(
        "decoder", "momentum=0.9, ", "", ("norm",), "nnx.BatchNorm", "momentum"),
    "a norm after the ReLU": Mutant(
        "decoder", "nnx.relu(self.norm(self.conv(x)))", "self.norm(nnx.relu(self.conv(x)))", ("",),
        "self.norm("),
}
# fmt: on
