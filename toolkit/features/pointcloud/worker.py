"""What the host may ask of the network in a worker."""

from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...core.arrays import Array
from ...worker.breakdown import ModuleClock
from ...worker.checkpoints import CheckpointReader
from ...worker.flops.count import Counted, count_macs
from ...worker.runners.eager.adapter import Adapter
from ...worker.stopwatch import Block, time_block, time_calls
from .design import LAYER_SIZE, CloudDesign, Revision
from .network import binary
from .network.model import Search, Segmentor
from .network.weights import load_weights
from .network.xnor import Kernel
from .result import Binary

_GPU_PRODUCTS = 100  # in a block, because one is over in microseconds


class CloudWorker:
    """Its models are `float`, and after `binarize` also `binary`."""

    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter
        self._models: dict[str, nn.Module] = {}
        self._logits: dict[str, Tensor] = {}
        self._scales: dict[str, float] = {}
        self._inputs: list[Tensor] = []

    def build(
        self, design: CloudDesign, revision: Revision, seed: int, weights: Path | None
    ) -> tuple[int, int]:
        """Return the number of its parameters, and of the binary layers in its weights."""
        torch.manual_seed(seed)
        torch.set_grad_enabled(False)
        model = Segmentor(design, revision).eval()
        if weights:
            stored = CheckpointReader(self._adapter).state_dict(weights)
            self._scales = load_weights(model, stored, weights)
        self._models["float"] = model.to(self._adapter.device)
        return sum(parameter.numel() for parameter in model.parameters()), len(self._scales)

    def set_input(self, feat: Array, grid_coord: Array, offset: Array) -> None:
        self._inputs = [self._adapter.tensor(array) for array in (feat, grid_coord, offset)]

    def binarize(self, adds_bias: bool) -> Binary:
        """A layer without a scale takes it from the input, in one pass that is not timed."""
        model = self._models["float"]
        scales = self._scales or dict.fromkeys(binary.backbone_linears(model), 0.0)
        simulated = binary.simulated_twin(model, scales, adds_bias)
        if calibrated := sum(scale == 0 for scale in scales.values()):
            simulated(*self._inputs)
        packed = self._models["binary"] = binary.packed_twin(simulated, self._product)
        sizes = binary.packed_bytes(model), binary.packed_bytes(packed)
        return Binary(self._product.name, len(scales), calibrated, *sizes)

    def time_model(self, model: str, calls: int) -> Block:
        forward = partial(self._forward, model)
        return time_block({"forward": forward}, self._adapter.synchronize, calls)

    def time_layer(self, layer: str, calls: int) -> Block:
        """Time a square layer alone: `float`, `simulated` or `packed`."""
        call = partial(self._layer(layer), self._squares[0])
        call()  # the other side has just had the caches
        calls = max(calls, _GPU_PRODUCTS) if self._adapter.device == "cuda" else calls
        return time_calls(call, self._adapter.synchronize, calls)

    def logits(self, model: str) -> Array:
        """Return those of the last timed pass."""
        return self._adapter.array(self._logits[model])

    def profile(self, model: str) -> tuple[dict[str, float], tuple[int, ...]]:
        """Return each module's own seconds in one more pass, and the voxels of each level."""
        network, voxels = self._models[model], []
        hooks = [
            module.register_forward_hook(lambda _, __, out: voxels.append(len(out[0].voxels.grid)))
            for module in network.modules()
            if isinstance(module, Search)
        ]
        clock = ModuleClock(self._adapter.lib, network, self._adapter.synchronize)
        seconds = clock.time(partial(network, *self._inputs))
        for hook in hooks:
            hook.remove()
        return seconds, tuple(voxels)

    def count(self, model: str) -> Counted:
        return count_macs(self._models[model], self._inputs, {})

    def _forward(self, model: str) -> None:
        self._logits[model] = self._models[model](*self._inputs)

    @cached_property
    def _product(self) -> binary.Product:
        return binary.Int8Product() if self._adapter.device == "cuda" else Kernel()

    @cached_property
    def _squares(self) -> Tensor:
        """An input and a weight."""
        return torch.randn(2, LAYER_SIZE, LAYER_SIZE).to(self._adapter.device)

    @cached_property
    def _binary_layers(self) -> dict[str, nn.Module]:
        simulated = binary.BiLinearLSR(self._squares[1], scale=1 / LAYER_SIZE)
        return {"simulated": simulated, "packed": binary.PackedLinear(simulated, self._product)}

    def _layer(self, name: str) -> Callable[[Tensor], Tensor]:
        if name == "float":
            return partial(F.linear, weight=self._squares[1])
        return self._binary_layers[name]
