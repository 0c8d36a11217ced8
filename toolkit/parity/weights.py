"""Starting weights, the user's or ones on which a fault can show, and their checkpoint."""

import hashlib
import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import save_file

from ..backends.config import WorkerConfig
from ..backends.pool import Pool
from ..core.arrays import Array, State, Tensors
from ..core.errors import InputError, PairingError, SamerunError
from ..core.files import replacing
from ..worker.checkpoints import CheckpointReader, unwrapped
from ..worker.protocols import Layout
from .batches import Batches, Stream, generator
from .pair import LARGE_MODEL, Reference, count_parameters
from .pairing import key_differences
from .spill import Spilled

CHECKPOINT_VERSION = 1
_CALIBRATION_SAMPLES = 8  # the variance of two samples can be near 0, and blow the output up
_NUDGE = 0.1
_SINGLE = {"f": np.float32, "c": np.complex64}


def perturb(values: Array, rng: np.random.Generator) -> Array | None:
    """Return a random stand-in for a constant parameter, or None for one that already varies.

    Zero biases and unit scales hide faults in their use, and a zero matrix hides all before it.
    """
    if values.dtype.kind != "f" or not values.size or values.min() != values.max():
        return None
    fan_in = math.prod(values.shape[1:])
    scale = 1 / math.sqrt(fan_in) if fan_in > 1 and not values.any() else _NUDGE
    return np.asarray(values + scale * rng.standard_normal(values.shape))


def make_start(pair: Reference, batches: Batches, spill: Path | None = None) -> State:
    """Perturb and calibrate the reference, and return its state."""
    rng = generator(batches.seed, Stream.WEIGHTS)
    for tensors in pair.reference_state(pair.parameters):
        changed = {n: new for n, old in tensors.items() if (new := perturb(old, rng)) is not None}
        pair.reference.write_state(changed)
    pair.reference.calibrate(batches.inputs(Stream.TRAINING))
    calibration = replace(batches, size=max(batches.size, _CALIBRATION_SAMPLES))
    with suppress(InputError):  # the model may take one batch size only
        pair.reference.calibrate(calibration.inputs(Stream.CALIBRATION))
    return state_of(pair, spill)


def read_weights(pool: Pool, config: WorkerConfig, path: Path) -> Tensors:
    """Read a checkpoint in a worker of samerun's own PyTorch, whatever the sides are."""
    with pool.running([config.lone_worker("reader")]) as (reader,):
        return reader.attach(CheckpointReader).state_dict(path)


def start_from(pair: Reference, weights: Tensors, path: Path, spill: Path | None = None) -> State:
    """Give the reference these weights as they are, and return its state."""
    layout = pair.layout
    weights = _with_tied(unwrapped(weights, layout.shapes), layout)
    # BatchNorm's counter is absent from older checkpoints, and PyTorch loads those too.
    wanted = {
        name: shape
        for name, shape in layout.shapes.items()
        if name in weights or not name.endswith("num_batches_tracked")
    }
    offered = {name: values.shape for name, values in weights.items()}
    if lines := key_differences(wanted, offered, {n: n for n in wanted}, "the model", "the file"):
        raise PairingError(
            f"{path} does not fit the reference's model, whose keys --weights must have:\n  "
            + "\n  ".join(lines)
        )
    for name, values in weights.items():
        pair.reference.write_state({name: values})
    return state_of(pair, spill)


def _with_tied(weights: Tensors, layout: Layout) -> Tensors:
    """A safetensors file holds a tensor that has several names under one of them."""
    given = {layout.tied.get(name, name): values for name, values in weights.items()}
    tied = {name: layout.tied.get(name, name) for name in layout.shapes}
    return {**{name: given[first] for name, first in tied.items() if first in given}, **weights}


def state_of(pair: Reference, spill: Path | None = None) -> State:
    """Rounded to float32, so that the float32 and float64 runs start from the very same numbers.

    A large model's goes into the folder `spill`.
    """
    tensors = (
        (name, values.astype(_SINGLE.get(values.dtype.kind, values.dtype), copy=False))
        for chunk in pair.reference_state(list(pair.shapes))
        for name, values in chunk.items()
    )
    is_large = count_parameters(pair.layout) > LARGE_MODEL
    return Spilled(tensors, spill) if spill and is_large else dict(tensors)


def state_digest(state: State) -> str:
    """Return the SHA-256 of the names and values. A safetensors file's own bytes are not stable."""
    digest = hashlib.sha256()
    for name, values in state.items():
        digest.update(name.encode())
        digest.update(np.ascontiguousarray(values).data)
    return digest.hexdigest()


def save_checkpoint(state: State, path: Path, model: str, seed: int) -> None:
    """Write a safetensors file, which appears whole or not at all."""
    metadata = {"format": "pt", "samerun_checkpoint_version": str(CHECKPOINT_VERSION)}
    try:
        with replacing(path) as partial:
            save_file(dict(state), partial, {**metadata, "model": model, "seed": str(seed)})
    except SafetensorError as error:
        raise SamerunError(f"Cannot write {path} ({error}). Free space, or set TMPDIR.") from error
