"""Seeded inputs and labels, made on the host because the frameworks' generators differ."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from toolkit.backends.worker.wire import Array


class Stream(IntEnum):
    """Independent random streams, so that one use never shifts the numbers of another."""

    TRAINING = 0
    LABELS = 1
    CALIBRATION = 2
    EVALUATION = 3
    WEIGHTS = 4
    JITTER = 5


def generator(seed: int, stream: Stream, index: int = 0) -> np.random.Generator:
    return np.random.default_rng([seed, stream, index])


@dataclass(frozen=True)
class Batches:
    """Each batch depends only on the seed, its stream and its index."""

    seed: int
    size: int
    sample_shape: tuple[int, ...]

    def inputs(self, stream: Stream, index: int = 0) -> Array:
        """Return float32 noise whose mean and contrast vary by sample and channel.

        Plain noise looks the same in every sample once it is pooled, and so would the outputs.
        """
        rng = generator(self.seed, stream, index)
        shape = (self.size, *self.sample_shape)
        per_channel = shape[:2] + (1,) * (len(shape) - 2)
        values = rng.standard_normal(shape, dtype=np.float32)
        values *= rng.uniform(0.5, 1.25, per_channel)
        values += rng.normal(0, 0.4, per_channel)
        return values

    def training(self, index: int, classes: int) -> dict[str, Array]:
        """Return the `inputs` and `labels` of a step."""
        labels = generator(self.seed, Stream.LABELS, index).integers(classes, size=self.size)
        return {"inputs": self.inputs(Stream.TRAINING, index), "labels": labels}
