"""What the host may ask of the network in a worker."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...core.arrays import Array, Tensors
from ...core.errors import SamerunError
from ...worker.breakdown import ModuleClock
from ...worker.checkpoints import CheckpointReader
from ...worker.failures import blame_user
from ...worker.flops.count import Counted, count_macs
from ...worker.protocols import ModelSpec
from ...worker.runners.eager.adapter import Adapter
from ...worker.stopwatch import Block, time_block, time_calls
from .design import LAYER_SIZE, CloudDesign, Revision
from .network import binary, feeding
from .network.bits import BitProduct
from .network.compiled import Library
from .network.floats import use_kernels
from .network.model import NeighbourSearch, Segmentor, in_bfloat16
from .network.weights import LoadedWeights, load_weights
from .result import Binary, Feeding

_GPU_PRODUCTS = 100  # in a block, because one is over in microseconds
_FEELS_COLD_CACHES_S = 0.05


class CloudWorker:
    """Its models are `float` with a `binary` or a `bfloat16` twin, or else the user's `own`."""

    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter
        self._models: dict[str, nn.Module] = {}
        self._outputs: dict[str, Any] = {}
        self._last_s: dict[str, float] = {}
        self._scales: dict[str, float] = {}
        self._arrays: dict[str, Tensor] = {}
        self._feeding: Feeding | None = None
        self._seed = 0

    def set_input(self, arrays: Tensors) -> None:
        """They are `feat`, `grid_coord`, `offset`, and any others that a model needs."""
        self._arrays = {name: self._adapter.tensor(array) for name, array in arrays.items()}

    def build(
        self, design: CloudDesign, revision: Revision, seed: int, weights: Path | None
    ) -> LoadedWeights:
        torch.manual_seed(seed)
        model, loaded = Segmentor(design, revision).eval(), LoadedWeights({}, False)
        if weights:
            stored = CheckpointReader(self._adapter).state_dict(weights)
            loaded = load_weights(model, stored, weights)
        self._scales = loaded.scales
        self._models["float"] = model.to(self._adapter.device)
        return loaded

    @torch.no_grad()
    def build_own(
        self, spec: ModelSpec, seed: int, layout: str | None, features: Sequence[str]
    ) -> Feeding:
        # A wrong layout can index out of range, after which a GPU is of no use to this process.
        device = self._adapter.device if layout else "cpu"
        model = self._adapter.build(spec, seed).to(device).eval()
        arrays = {name: values.to(device) for name, values in self._arrays.items()}
        self._seed, self._feeding = seed, feeding.find_feeding(model, arrays, layout, features)
        if device != self._adapter.device:  # anew, as a trial may have left tensors in it
            model = self._adapter.build(spec, seed).to(self._adapter.device).eval()
        self._models["own"] = model
        return self._feeding

    def params(self, model: str) -> int:
        return sum(parameter.numel() for parameter in self._models[model].parameters())

    def round_to_bfloat16(self) -> bool:
        """Return whether the device has instructions for it."""
        self._models["bfloat16"] = in_bfloat16(self._models["float"])
        if self._adapter.device == "cuda":
            return bool(torch.cuda.is_bf16_supported(including_emulation=False))
        return any(has for name, has in torch.cpu.get_capabilities().items() if "bf16" in name)

    def compile_kernels(self, folder: Path) -> str | None:
        """Return their name, or None if they cannot be built. The log then says why."""
        try:
            library = Library("floats", folder)
        except SamerunError:
            return None
        for model in self._models.values():
            use_kernels(model, library)
        return library.name

    @torch.no_grad()
    def binarize(self, adds_bias: bool, folder: Path) -> Binary:
        """A layer without a scale takes it from the input, in one pass that is not timed."""
        model, on_gpu = self._models["float"], self._adapter.device == "cuda"
        self._product: binary.Product = (
            binary.Int8Product() if on_gpu else BitProduct(Library("bits", folder))
        )
        scales = self._scales or dict.fromkeys(binary.backbone_linears(model), 0.0)
        simulated = binary.simulated_twin(model, scales, adds_bias)
        if calibrated := sum(scale == 0 for scale in scales.values()):
            simulated(*self._arguments())
        packed = self._models["binary"] = binary.packed_twin(simulated, self._product)
        sizes = binary.packed_bytes(model), binary.packed_bytes(packed)
        return Binary(self._product.name, len(scales), calibrated, *sizes)

    def time_model(self, model: str, calls: int) -> Block:
        if self._last_s.get(model, 1) < _FEELS_COLD_CACHES_S:  # the other side has just had them
            self._pass(model)()
        block = time_block({"forward": self._pass(model)}, self._adapter.synchronize, calls)
        self._last_s[model] = block.total_s
        return block

    def time_layer(self, layer: str, calls: int) -> Block:
        """Time a square layer alone: `float`, `simulated` or `packed`."""
        call = partial(self._layer(layer), self._squares[0])
        call()  # the other side has just had the caches
        calls = max(calls, _GPU_PRODUCTS) if self._adapter.device == "cuda" else calls
        return time_calls(call, self._adapter.synchronize, calls)

    def logits(self, model: str) -> Array:
        """Return those of the last timed pass."""
        points = len(self._arrays["feat"])
        return self._adapter.array(feeding.scores_in(self._outputs[model], points))

    def profile(self, model: str) -> tuple[dict[str, float], tuple[int, ...]]:
        """Return each module's own seconds in one more pass, and the voxels of each level."""
        network, voxels = self._models[model], []
        hooks = [
            module.register_forward_hook(lambda _, __, out: voxels.append(len(out[0].voxels.grid)))
            for module in network.modules()
            if isinstance(module, NeighbourSearch)
        ]
        clock = ModuleClock(self._adapter.lib, network, self._adapter.synchronize)
        seconds = clock.time(self._pass(model))
        for hook in hooks:
            hook.remove()
        return seconds, tuple(voxels)

    def count(self, model: str) -> Counted:
        return count_macs(self._models[model], self._arguments(), {})

    def _arguments(self) -> list[Any]:
        if way := self._feeding:
            self._adapter.seed(self._seed)  # such models often sample points at random
            given = feeding.arguments(self._models["own"], way.layout, way.features, self._arrays)
            return list(given.values())
        return [self._arrays.get(name) for name in ("feat", "grid_coord", "offset", "coord")]

    def _pass(self, model: str) -> Callable[[], None]:
        arguments = self._arguments()
        failure = "The model cannot run on the whole cloud", "Try a smaller --num-points."

        def run() -> None:
            with torch.no_grad(), blame_user(*failure) if self._feeding else nullcontext():
                self._outputs[model] = self._models[model](*arguments)

        return run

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
