"""Starting weights on which a fault can show, and their checkpoint."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import save_file

from toolkit.backends.worker.wire import Array, Tensors
from toolkit.errors import SamerunError
from toolkit.parity.batches import Batches, Stream, generator
from toolkit.parity.pair import Pair

CHECKPOINT_VERSION = 1
_CALIBRATION_SAMPLES = 8  # the variance of two samples can be near 0, and blow the output up
_NUDGE = 0.1


def perturb(values: Array, rng: np.random.Generator) -> Array | None:
    """Return a random stand-in for a constant parameter, or None for one that already varies.

    Zero biases and unit scales hide faults in their use, and a zero matrix hides all before it.
    """
    if values.dtype.kind != "f" or not values.size or values.min() != values.max():
        return None
    fan_in = math.prod(values.shape[1:])
    scale = 1 / math.sqrt(fan_in) if fan_in > 1 and not values.any() else _NUDGE
    return np.asarray(values + scale * rng.standard_normal(values.shape))


def make_start(pair: Pair, batches: Batches) -> Tensors:
    """Perturb and calibrate the reference, and return its state rounded to float32.

    Rounded, so that the float32 and float64 runs start from the very same numbers.
    """
    rng = generator(batches.seed, Stream.WEIGHTS)
    for tensors in pair.read_reference("state", pair.parameters):
        changed = {n: new for n, old in tensors.items() if (new := perturb(old, rng)) is not None}
        pair.reference.call("trainer.write_state", tensors=changed)
    calibration = replace(batches, size=max(batches.size, _CALIBRATION_SAMPLES))
    pair.reference.call("trainer.calibrate", inputs=calibration.inputs(Stream.CALIBRATION))
    return {
        name: values.astype(np.float32) if values.dtype.kind == "f" else values
        for tensors in pair.read_reference("state", list(pair.shapes))
        for name, values in tensors.items()
    }


def save_checkpoint(state: Tensors, path: Path, model: str, seed: int) -> None:
    """Write a safetensors file, which appears whole or not at all."""
    metadata = {"format": "pt", "samerun_checkpoint_version": str(CHECKPOINT_VERSION)}
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        save_file(state, partial, {**metadata, "model": model, "seed": str(seed)})
        partial.replace(path)
    except SafetensorError as error:
        raise SamerunError(f"Cannot write {path} ({error}). Free space, or set TMPDIR.") from error
    finally:
        partial.unlink(missing_ok=True)
