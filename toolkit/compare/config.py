"""What a comparison is asked to do, checked before any long work."""

import math
from dataclasses import dataclass
from pathlib import Path

from toolkit.backends.process import WorkerSpec
from toolkit.backends.registry import BACKENDS
from toolkit.errors import InputError
from toolkit.measure.timing import Allocator
from toolkit.parity.batches import Batches
from toolkit.parity.zoo import ModelSource

LEARNING_RATE = 1e-3
MOST_INPUT_VALUES = 1 << 28  # in one batch: 2 GB in float64
MOST_DIMENSIONS = 5
ROLES = ("reference", "candidate")


@dataclass(frozen=True)
class CompareConfig:
    """Resolved options. Their defaults and ranges are in the `compare` command."""

    model: ModelSource
    candidate_model: ModelSource
    reference: str
    candidate: str
    batch_size: int
    input_shape: tuple[int, ...]
    steps: int
    time_budget_s: float
    margin: float
    allocator: Allocator
    device: str
    threads: int
    seed: int
    timeout_s: float

    def __post_init__(self) -> None:
        if len(self.input_shape) > MOST_DIMENSIONS:
            raise InputError(f"--input-shape may have at most {MOST_DIMENSIONS} dimensions.")
        if (values := self.batch_size * math.prod(self.input_shape)) > MOST_INPUT_VALUES:
            raise InputError(
                f"One batch would hold {values:,} values, and the limit is "
                f"{MOST_INPUT_VALUES:,}. Lower --batch-size or --input-shape."
            )

    @property
    def models(self) -> tuple[ModelSource, ModelSource]:
        return self.model, self.candidate_model

    @property
    def batches(self) -> Batches:
        return Batches(self.seed, self.batch_size, self.input_shape)

    def workers(self, log_folder: Path) -> list[WorkerSpec]:
        return [
            WorkerSpec(
                role, BACKENDS[name], self.threads, self.timeout_s, log_folder / f"{role}.log"
            )
            for role, name in zip(ROLES, (self.reference, self.candidate), strict=True)
        ]
