"""Puts the kernels of floats.c in the place of a model's PyTorch operators."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .compiled import Library
from .layers import Attention, SparseConv
from .levels import Patches
from .model import NeighbourSearch
from .neighbours import Neighbours, numbered_cells


def use_kernels(model: nn.Module, library: Library) -> None:
    """Attention with a position bias stays PyTorch's."""
    for name, module in list(model.named_modules()):
        if isinstance(module, SparseConv):
            model.set_submodule(name, CompiledConv(module, library))
        elif isinstance(module, Attention) and module.rpe is None:
            module.products = CompiledProducts(library)
        elif isinstance(module, NeighbourSearch):
            module.neighbour_table = partial(neighbour_table, library)


class CompiledConv(nn.Module):
    """The same function as a `SparseConv`. Of that one's weight it keeps the shape and the type."""

    declared_macs = SparseConv.declared_macs
    panels: Tensor
    start: Tensor

    def __init__(self, conv: SparseConv, library: Library) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(conv.weight.to("meta")), conv.bias
        self.library, panel = library, library.number("panel")
        weight = conv.weight.detach().flatten(1, 3)  # (outputs, taps, inputs)
        is_even = weight.shape[2] % 2 == 0
        self.paired = weight.dtype == torch.bfloat16 and is_even and library.number("has_bfloat16")
        padding = -len(weight) % panel
        panels = torch.unflatten(
            F.pad(self._words(weight), (0, 0, 0, 0, 0, padding)), 0, (-1, panel)
        )
        bias = torch.zeros(len(weight)) if conv.bias is None else conv.bias.detach().float()
        self.register_buffer("panels", panels.permute(0, 2, 3, 1).contiguous(), persistent=False)
        self.register_buffer("start", F.pad(bias, (0, padding)), persistent=False)

    def forward(self, x: Tensor, neighbours: Neighbours) -> Tensor:
        words, table = self._words(x), neighbours.table.contiguous()
        y = torch.empty(len(x), len(self.weight), dtype=torch.float32)
        sizes = len(x), len(table), words.shape[1], y.shape[1], self.paired
        self.library.call("convolve", words, table, self.panels, self.start, y, *sizes)
        return y.to(x.dtype)

    def _words(self, values: Tensor) -> Tensor:
        """Each is a float32, or two neighbouring inputs in bfloat16."""
        return (values if self.paired else values.float()).contiguous().view(torch.int32)


class CompiledProducts(nn.Module):
    """The same function as `PatchProducts`, always computed in float32."""

    def __init__(self, library: Library) -> None:
        super().__init__()
        self.library = library

    def forward(self, qkv: Tensor, patches: Patches, scale: float | None, _biases: Any) -> Tensor:
        (heads, width), floats = qkv.shape[2:], qkv.float()
        counts = [rows.numel() for rows in patches.groups]
        y = floats.new_empty(sum(counts), heads * width)
        for rows, part in zip(patches.groups, y.split_with_sizes(counts), strict=True):
            sizes = *rows.shape, heads, width
            self.library.call("attend", floats, rows, part, *sizes, scale or width**-0.5)
        return y.index_select(0, patches.places).to(qkv.dtype)

    def declared_macs(self, inputs: Any, output: Tensor) -> dict[str, int]:
        pairs = sum(rows.numel() * rows.shape[1] for rows in inputs[1].groups)
        return {"attention": 2 * pairs * output.shape[1]}


def neighbour_table(library: Library, grid: Tensor, cloud: Tensor, size: int) -> Tensor:
    side, _, ordered, rows = numbered_cells(grid, cloud, size)
    table = torch.empty(size**3, len(grid), dtype=torch.int32)
    library.call("find_neighbours", ordered, rows, table, len(grid), side, size)
    return table
