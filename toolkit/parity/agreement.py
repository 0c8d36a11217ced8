"""How far a candidate that is meant to lose something agrees with the reference."""

from collections.abc import Iterable

import numpy as np

from .batches import Batches
from .lab import Seen
from .tensors import measure_gap
from .verdict import Agreement


def agreement_of(scenes: Iterable[Seen], batches: Batches) -> Agreement | None:
    """Judge the first output. An integer one is a choice, and counts where it is equal."""
    cosines, hits, errors = list[float](), [], []
    real = batches.real
    rows = len(real.first) if real and real.has_samples else None  # after which they start again
    for seen in (seen for seen in scenes if seen.twins):
        path, twin = next(iter(seen.twins.items()))
        ours, theirs = np.atleast_1d(seen.ours.outputs[path], seen.theirs.outputs[twin])
        if ours.shape != theirs.shape or not ours.size or ours.dtype.kind == "c":
            return None
        if rows and not (ours := ours[: rows - len(cosines)]).size:
            break
        theirs = theirs[: len(ours)]
        a, b = (
            np.nan_to_num(np.asarray(side, np.float64), posinf=0, neginf=0).reshape(len(ours), -1)
            for side in (ours, theirs)
        )
        norms = np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1)
        same = (a == b).all(1)
        cosines += np.where(same, 1, (a * b).sum(1) / np.maximum(norms, 1e-300)).tolist()
        errors.append(measure_gap(a, b).relative_l2())
        if ours.dtype.kind != "f":
            hits += (ours == theirs).ravel().tolist()
        elif ours.ndim in (2, 3) and ours.shape[-1] > 1:
            hits += (ours.argmax(-1) == theirs.argmax(-1)).ravel().tolist()
    if not cosines:
        return None
    top1, error = float(np.mean(hits)) if hits else None, float(np.sqrt(np.mean(np.square(errors))))
    return Agreement(float(np.mean(cosines)), top1, error, len(cosines))
