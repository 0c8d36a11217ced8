"""What `train-crnn` and `eval-crnn` are asked to do."""

from dataclasses import dataclass, field
from pathlib import Path

from ...backends.config import WorkerConfig
from .launch import Launch
from .optimisation import Optimisation

LAST, BEST = "last.safetensors", "best.safetensors"


@dataclass(frozen=True)
class Start:
    """Weights to begin with. With an `epoch`, the rest of that training's state too."""

    path: Path
    epoch: int | None = None
    best: Path | None = None  # of the epochs so far
    run_id: str | None = None  # of a run that is resumed


@dataclass(frozen=True)
class TrainConfig(WorkerConfig):
    """Where `arch`, `direction` or `alphabet` is None, the start or the data decide."""

    arch: str | None
    direction: str | None
    alphabet: str | None
    data: list[Path]
    val_data: list[Path]
    augment: bool
    samples: int  # generated lines in an epoch
    val_samples: int
    fonts: list[Path]
    corpus: list[Path]
    lengths: tuple[int, int]
    degradation: str
    batch_size: int
    epochs: int
    optimisation: Optimisation
    amp: bool
    sync_bn: bool
    workers: int
    launch: Launch
    output_dir: Path | None
    max_cer: float
    start: Start | None = field(repr=False)
    settings: dict[str, str] = field(repr=False)  # as typed, for a checkpoint to be resumed by


@dataclass(frozen=True)
class EvalConfig(WorkerConfig):
    model: str
    data: list[Path]
    alphabet: str | None
    direction: str | None
    max_cer: float
    weights: Path = field(repr=False)


def epoch_file(folder: Path, direction: str, epoch: int, suffix: str = ".safetensors") -> Path:
    return folder / f"crnn.{direction}.{epoch:03}{suffix}"
