"""Inputs and labels of each step, made on the host because the frameworks' generators differ."""

import math
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from ..core.arrays import Array, Inputs, arrays_of, map_inputs
from ..core.errors import InputError
from ..worker.protocols import TrainingBatch
from .input_files import MAX_VALUES, RealInputs

MAX_DIMENSIONS = 5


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


def batch_form(
    size: int, shape: tuple[int, ...] | None, usual: tuple[int, ...], real: RealInputs | None
) -> tuple[int, tuple[int, ...]]:
    """Settle the batch size and the shape of one sample. Real inputs bring their own shape."""
    if size < 1 or (shape is not None and min(shape, default=0) < 1):
        raise InputError("--batch-size and each size of --input-shape must be at least 1.")
    if real:
        if shape not in (None, own := real.first.shape[1:]):
            raise InputError(f"The samples of --inputs have shape {own}. Leave --input-shape out.")
        return real.batch_size(size), own
    shape = shape or usual
    if len(shape) > MAX_DIMENSIONS:
        raise InputError(f"--input-shape may have at most {MAX_DIMENSIONS} dimensions.")
    if (values := size * math.prod(shape)) > MAX_VALUES:
        raise InputError(
            f"One batch would hold {values:,} values, and the limit is {MAX_VALUES:,}. "
            "Lower --batch-size or --input-shape."
        )
    return size, shape


@dataclass(frozen=True)
class Batches:
    """Each batch depends only on the seed, its stream and its index."""

    seed: int
    size: int
    sample_shape: tuple[int, ...]
    real: RealInputs | None = None
    has_fixed_size: bool = False  # a side takes no other number of samples

    def inputs(self, stream: Stream, index: int = 0) -> Inputs:
        """Return the next samples of the real inputs, which start again at their end, or noise."""
        if self.real is None:
            return self._noise(generator(self.seed, stream, index))
        if not self.real.has_samples:
            return self.real.arrays
        rows = (index * self.size + np.arange(self.size)) % len(self.real.first)
        return {name: a[rows] if a.ndim else a for name, a in self.real.arrays.items()}

    def one_sample(self) -> tuple[Inputs, int]:
        """Return the least input that the model can be given, and how many of it make a batch."""
        whole = self.real is not None and not self.real.has_samples
        return replace(self, size=1).inputs(Stream.EVALUATION), 1 if whole else self.size

    def contrast(self) -> Inputs:
        """Return a batch unlike the first of evaluation, even if the real inputs hold no other."""
        first, second = (self.inputs(Stream.EVALUATION, index) for index in (0, 1))
        if not all(map(np.array_equal, arrays_of(first), arrays_of(second))):
            return second
        rng = generator(self.seed, Stream.EVALUATION, 1)
        has_floats = any(array.dtype.kind == "f" for array in arrays_of(first))

        def vary(array: Array) -> Array:
            if array.dtype.kind == "f":
                return np.asarray(array * rng.uniform(0.5, 1, array.shape), np.float32)
            # Drawn from its own values, so that indices stay in range.
            return array if has_floats else np.asarray(rng.choice(array.ravel(), array.shape))

        varied: Inputs = map_inputs(first, vary)
        return varied

    def training(self, index: int, classes: int | None) -> TrainingBatch:
        rng = generator(self.seed, Stream.LABELS, index)
        labels = rng.integers(classes, size=self.size) if classes else None
        return TrainingBatch(self.inputs(Stream.TRAINING, index), labels)

    def _noise(self, rng: np.random.Generator) -> Array:
        """Return float32 noise whose mean and contrast vary by sample and channel.

        Plain noise looks the same in every sample once it is pooled, and so would the outputs.
        """
        shape = (self.size, *self.sample_shape)
        per_channel = shape[:2] + (1,) * (len(shape) - 2)
        values = rng.standard_normal(shape, dtype=np.float32)
        values *= rng.uniform(0.5, 1.25, per_channel)
        values += rng.normal(0, 0.4, per_channel)
        return values
