"""Packs weights for bits.c, and hands it tensors."""

import numpy as np
import torch
from torch import Tensor

from ....core.errors import InputError
from .compiled import Library


class BitProduct:
    def __init__(self, library: Library) -> None:
        self._library, self.name = library, library.name

    def pack(self, signs: Tensor) -> Tensor:
        """From (outputs, inputs) of -1, 0 and 1 to (panels, planes, units, outputs of a panel)."""
        panel, unit_bytes, most = map(self._library.number, ("panel", "unit_bytes", "max_inputs"))
        outputs, inputs = signs.shape
        if inputs > most:
            raise InputError(f"A binary layer may have {most} inputs, not {inputs}.")
        values = signs.numpy()
        planes = np.stack([values < 0, values <= 0] if (values == 0).any() else [values < 0])
        bits = np.pad(planes, [(0, 0), (0, -outputs % panel), (0, -inputs % 32)])
        units = np.packbits(bits, axis=2, bitorder="little").view(f"<i{unit_bytes}")
        panels = units.reshape(len(planes), -1, panel, units.shape[2])
        return torch.from_numpy(panels).permute(1, 0, 3, 2).contiguous()

    def multiply(self, x: Tensor, packed: Tensor, outputs: int, scale: float) -> Tensor:
        """Return scale · sign(x) · signsᵀ, for float32 rows `x`."""
        (rows, inputs), (_, planes, units, _) = x.shape, packed.shape
        if x.dtype != torch.float32 or -(-inputs // 32) * 4 != units * packed.itemsize:
            raise ValueError(f"the kernel cannot take {x.dtype} {tuple(x.shape)}")
        y, sizes = x.new_empty(rows, outputs), (rows, inputs, outputs, planes)
        self._library.call("multiply", x.contiguous(), packed, y, *sizes, float(scale))
        return y
