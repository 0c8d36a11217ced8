"""What a comparison is asked to do, checked before any long work."""

from dataclasses import dataclass
from pathlib import Path

from ...backends.config import SidesConfig
from ...core.errors import InputError
from ...parity.batches import Batches
from ...parity.input_files import RealInputs
from ...parity.zoo import ModelSource

LEARNING_RATE = 1e-3


@dataclass(frozen=True)
class CompareConfig(SidesConfig):
    """The options, as `request.resolve` has settled them."""

    model: ModelSource
    candidate_model: ModelSource
    batch_size: int
    input_shape: tuple[int, ...]
    steps: int
    time_budget_s: float
    weights: Path | None = None
    inputs: RealInputs | None = None

    def __post_init__(self) -> None:
        """Hold a caller from Python to the ranges that Click holds the command to."""
        demands = {
            "steps must be at least 1": self.steps >= 1,
            "threads must be at least 1": self.threads >= 1,
            "seed must be from 0 to 2**32 - 1": 0 <= self.seed < 2**32,
            "time_budget must be from 0 to 86,400": 0 <= self.time_budget_s <= 86_400,
            "margin must be from 0 to under 1": 0 <= self.margin < 1,
            "timeout must be over 0": self.timeout_s > 0,
            "device must be auto, cpu or cuda": self.device in ("auto", "cpu", "cuda"),
        }
        if broken := [demand for demand, met in demands.items() if not met]:
            raise InputError(f"{broken[0]}.")

    @property
    def models(self) -> tuple[ModelSource, ModelSource]:
        return self.model, self.candidate_model

    @property
    def batches(self) -> Batches:
        return Batches(self.seed, self.batch_size, self.input_shape, self.inputs)
