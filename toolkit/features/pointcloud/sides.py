"""Sets up the model that is measured, and the one that it is timed against, in fresh workers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...backends import compiler
from ...backends.cores import OneCore
from ...backends.proxy import Worker
from ...core.errors import InputError, SamerunError
from ...measure.timing import TimedSide
from . import make_worker
from .cloud import VoxelBatch
from .config import CloudConfig

if TYPE_CHECKING:
    from .worker import CloudWorker


@dataclass
class CloudSides:
    """`network` has `model`. It is the same as `ptv3`, unless the model is the user's."""

    config: CloudConfig
    workers: Sequence[Worker]
    device: str
    builds: Path  # where the run's processes share their kernels
    model: str = "float"
    facts: dict[str, Any] = field(default_factory=dict)  # fields of the result
    notes: list[str] = field(default_factory=list)

    def set_up(self, batch: VoxelBatch) -> None:
        config = self.config
        networks: list[CloudWorker] = [worker.attach(make_worker) for worker in self.workers]
        self.ptv3, self.network = networks[0], networks[-1]
        self.ptv3.set_input(batch.inputs(with_coord=bool(config.design.rope_base)))
        if config.model:  # first, so that a model that does not run is told at once
            self.network.set_input(batch.inputs() | batch.arrays)
            how = config.seed, config.model_layout, config.model_features or ()
            self.facts["feeding"] = self.network.build_own(config.model.spec, *how)
        self._build_ptv3()
        if config.model:
            self.model, self.facts["random_classes"] = "own", None
        self.facts["params"] = self.network.params("own" if config.model else "float")
        for worker in self.workers if config.allocator == "steady" else ():
            worker.session.steady_allocator()

    @property
    def timed(self) -> list[TimedSide]:
        """Float PTv3 itself is timed against a matrix product."""
        reference = self.ptv3.time_layer if self.model == "float" else self.ptv3.time_model
        sides = [partial(reference, "float"), partial(self.network.time_model, self.model)]
        if len(self.workers) == 1:
            return list(sides)
        core = OneCore()
        return [partial(core.turn, *turn) for turn in zip(self.workers, sides, strict=True)]

    def _build_ptv3(self) -> None:
        config, weights = self.config, self.config.weight
        loaded = self.ptv3.build(config.design, config.revision, config.seed, weights)
        if not weights or loaded.is_encoder_only:
            lacks = f"{weights.name} has only an encoder" if weights else "the weights are random"
            self.facts["random_classes"] = lacks
        if loaded.scales and (
            config.binarize is False or config.model or config.dtype != "float32"
        ):
            raise InputError(
                f"{weights} has binary layers. Leave `--binarize no`, --model and --dtype out."
            )
        if config.dtype == "bfloat16":
            self.model = "bfloat16"
            if not self.ptv3.round_to_bfloat16():
                self.notes.append("this device has no bfloat16 instructions, so they are emulated")
        self.facts["kernels"] = self._choose_kernels()
        if loaded.scales or config.binarize:
            if self.device == "cpu" and not compiler.find_compiler():
                raise SamerunError(f"The binary kernel needs a C compiler. {compiler.REMEDY}")
            self.model = "binary"
            self.facts["binary"] = self.ptv3.binarize(config.binary_bias, self.builds)

    def _choose_kernels(self) -> str:
        asked = self.config.kernels
        if asked == "compiled" and self.device != "cpu":
            raise InputError("--kernels compiled is for a CPU. Add --device cpu, or leave it out.")
        if asked != "torch" and self.device == "cpu":
            if name := compiler.find_compiler() and self.ptv3.compile_kernels(self.builds):
                return f"compiled {name}"
            if asked:
                raise SamerunError(f"No C compiler could build the kernels. {compiler.REMEDY}")
            self.notes.append("no C compiler could build the kernels, so PTv3 is slower")
        return "PyTorch's"
