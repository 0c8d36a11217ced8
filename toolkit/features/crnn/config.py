"""What `train-crnn` is asked to do."""

from dataclasses import dataclass, field
from pathlib import Path

from .launch import Launch
from .optimisation import Optimisation


@dataclass(frozen=True)
class Start:
    """Weights to begin with. With an `epoch`, the rest of that training's state too."""

    path: Path
    epoch: int | None = None
    best: Path | None = None  # of the epochs so far


@dataclass(frozen=True)
class TrainConfig:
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
    device: str
    threads: int
    seed: int
    timeout_s: float
    start: Start | None = field(repr=False)
    settings: dict[str, str] = field(repr=False)  # as typed, for a checkpoint to be resumed by


def epoch_file(folder: Path, direction: str, epoch: int, suffix: str = ".safetensors") -> Path:
    return folder / f"crnn.{direction}.{epoch:03}{suffix}"
