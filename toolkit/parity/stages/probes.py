"""Passes of inference that reach other branches: other batches, sizes, scales and rows."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from ...core.arrays import Array, Inputs, arrays_of, map_inputs
from ...core.errors import some
from ...worker.protocols import Scene
from ..batches import Batches, Stream
from ..lab import Lab, Seen, Watcher
from ..verdict import Fault, Stage, amount_text
from .finding import Finding, Lead

_SMALL_SAMPLE = 1 << 14  # values, up to which a sample is also tried many times as long
_ROWS_AT_ONCE, _MAX_BATCHES, _MAX_ROW_VALUES = 8, 32, 1 << 21
_HEADROOM = 30


def _is_signal(array: Array) -> bool:
    """A float that takes two values is a mask, and one without axes a setting."""
    return array.dtype.kind == "f" and array.ndim > 0 and len(np.unique(array.ravel()[:1000])) > 2


def _least(batches: Batches) -> Batches:
    """One large sample is enough, and takes less time."""
    is_large = math.prod(batches.sample_shape) > _SMALL_SAMPLE
    return replace(batches, size=1) if is_large and not batches.has_fixed_size else batches


def scale_scenes(batches: Batches) -> list[Scene]:
    inputs = _least(batches).inputs(Stream.EVALUATION)
    names = {100: "on inputs times 100", 0.01: "on inputs times 0.01", 0: "on inputs of zeros"}
    return [
        Scene(map_inputs(inputs, partial(_scaled, factor)), name=name)
        for factor, name in names.items()
        if any(map(_is_signal, arrays_of(inputs)))
    ]


def _scaled(factor: float, array: Array) -> Array:
    return array * np.float32(factor) + np.float32(0) if _is_signal(array) else array


def _batch_scenes(batches: Batches) -> Iterator[Scene]:
    if batches.real is None or batches.real.has_samples:
        for size in (1, 5 if batches.size == 3 else 3):
            if size != batches.size:
                inputs = replace(batches, size=size).inputs(Stream.EVALUATION, 1)
                if batches.real and (rows := len(batches.real.first)) < size:
                    inputs = map_inputs(inputs, partial(_unrepeated, rows))
                yield Scene(inputs, name=f"on a batch of {size}")


def _unrepeated(rows: int, array: Array) -> Array:
    """Change the samples after the first `rows`. Copies would hide that one stands for another."""
    if array.ndim < 2 or len(np.unique(array)) <= 2:
        return array
    again = array[rows:]
    again = again * np.float32(0.7) if array.dtype.kind == "f" else np.roll(again, 1, 1)
    return np.concatenate([array[:rows], again])


def _size_scenes(batches: Batches) -> Iterator[list[Scene]]:
    """Yield alternatives, of which the first that the reference can run is taken.

    Nothing says which axes are spatial or time, so the usual places are tried.
    """
    shape = batches.sample_shape
    axes = list(range(len(shape)))
    choices = [axes[1:], axes[:-1], axes[:1], axes[1:2]] if len(shape) > 2 else [[a] for a in axes]
    # Each is a factor, and what is then added to the first chosen axis and to each further one.
    changes: list[list[tuple[float, int, int]]] = [
        [(1, 1, 3), (1, 1, 1)],
        [(1, -3, -4), (0.5, 0, 0)],
    ]
    if math.prod(shape) <= _SMALL_SAMPLE:
        changes += [
            [(16, 0, 1), (4, 0, 1), (4, 0, 0), (3, 0, 1), (2, 0, 1), (2, 0, 0)],
            [(0, 1, 1)],
        ]
    limit = max(_SMALL_SAMPLE, 2 * math.prod(shape))
    for alternatives in changes:
        shapes = dict.fromkeys(
            tuple(
                int(factor * size) + added[axis != chosen[0]] if axis in chosen else size
                for axis, size in enumerate(shape)
            )
            for factor, *added in alternatives
            for chosen in choices
        )
        yield [
            _sized(batches, other)
            for other in shapes
            if other != shape and min(other) > 0 and math.prod(other) <= limit
            if max(other) <= max(1024, 2 * max(shape))  # attention takes its square
        ]


def _sized(batches: Batches, shape: tuple[int, ...]) -> Scene:
    name = f"on samples of shape {'×'.join(map(str, shape))}"
    return Scene(_resized(_least(batches), shape), name=name)


def _is_made_for_one_size(lab: Watcher, scene: Scene) -> bool:
    """Before a Linear, pooling lets a reference take 9 pixels for 8. That promises nothing."""
    usual = lab.batches.sample_shape
    probed = next(array for array in arrays_of(scene.inputs) if array.ndim).shape[1:]
    shapes = [
        tuple(
            size if size == other else max(1, int(factor * size))
            for size, other in zip(usual, probed, strict=True)
        )
        for factor in (2, 0.5)
    ]
    return probed != usual and all(lab.run(0, _sized(lab.batches, s)).failure for s in shapes)


def _resized(batches: Batches, shape: tuple[int, ...]) -> Inputs:
    """Real inputs are stretched, which keeps indices in range and padding at its end."""
    if batches.real is None:
        return replace(batches, sample_shape=shape).inputs(Stream.EVALUATION)

    def stretched(array: Array) -> Array:
        for axis, (old, new) in enumerate(zip(batches.sample_shape, shape, strict=True), 1):
            if array.ndim > axis and array.shape[axis] == old:
                array = array.take(np.arange(new) * old // new, axis)
        return array

    inputs: Inputs = map_inputs(batches.inputs(Stream.EVALUATION), stretched)
    return inputs


def row_scenes(batches: Batches, has_fixed_shape: bool) -> tuple[list[Scene], list[str]]:
    """Return all rows of the real inputs, or a spread of them and a note of that."""
    if (
        not (batches.real and batches.real.has_samples)
        or (rows := len(batches.real.first)) <= batches.size
    ):
        return [], []
    per_row = sum(array.size for array in batches.real.arrays.values()) / rows
    is_small = per_row <= _SMALL_SAMPLE and not (has_fixed_shape or batches.has_fixed_size)
    size = max(batches.size, min(rows, _ROWS_AT_ONCE)) if is_small else batches.size
    count = math.ceil(rows / size)
    taken = int(np.clip(_MAX_ROW_VALUES // (per_row * size), 2, _MAX_BATCHES))
    indices = sorted({round(at) for at in np.linspace(0, count - 1, min(count, taken))})
    scenes = [
        Scene(
            replace(batches, size=size).inputs(Stream.EVALUATION, at),
            name=f"on rows {at * size} to {min((at + 1) * size, rows) - 1} of the inputs",
            is_users_rows=True,
        )
        for at in indices
    ]
    note = f"most rows of the inputs: about {len(indices) * size} of {rows} were, evenly spread"
    return scenes, [note] if len(indices) < count else []


def longest_scene(lab: Watcher) -> list[tuple[Scene, Seen]]:
    """Return a much longer input that both sides can run, if samples are small and there is one."""
    found = _first_possible(lab, [*_size_scenes(lab.batches), []][2])
    return [found] if found and found[1].twins else []


def _first_possible(lab: Watcher, scenes: list[Scene]) -> tuple[Scene, Seen] | None:
    """Take the first that the reference can run, and if possible one that no graph rules out."""
    refused = None
    for scene in scenes:
        if not (refused and lab.run(1, scene).is_refused) and (seen := lab.watch(scene)):
            if not seen.theirs.is_refused:
                return scene, seen
            refused = scene, seen
    return refused


def judge_probes(
    lab: Watcher,
    agrees: Callable[[Scene, Seen], bool] | None,
    has_fixed_size: bool = False,
    has_scales: bool = True,
) -> Finding:
    """Without `agrees` the sides differ anyway, and the probes are only leads.

    `has_fixed_size` is declared of the candidate's samples, as a zoo does.
    """
    batches, is_fixed = lab.batches, lab.is_fixed
    rows, untested = row_scenes(batches, is_fixed)
    least = _least(batches)
    first = least.inputs(Stream.EVALUATION)
    twice = Scene(map_inputs(first, partial(_unrepeated, 0)), name="on a second call", before=first)
    shaped = [
        *([scene] for scene in _batch_scenes(batches)),
        *([] if has_fixed_size else _size_scenes(batches)),
    ]
    if has_fixed_size:
        untested.append("other input sizes, because the candidate is made for one")
    finding, passed, refused = Finding(untested=untested), [], []
    scales = scale_scenes(batches) if has_scales else []
    for alternatives in [*shaped, *([scene] for scene in (*scales, twice, *rows))]:
        if not (found := _first_possible(lab, alternatives)):
            continue
        scene, seen = found
        if seen.theirs.failure and (is_fixed or seen.theirs.is_refused):
            refused.append(scene.name.removeprefix("on "))
        elif seen.theirs.failure and _is_made_for_one_size(lab, scene):
            untested.append("other input sizes, because the reference too is made for one")
        elif agrees and agrees(scene, seen):
            passed.append(scene)
            finding.error = max(finding.error, seen.error)
        else:
            cause = f"the output differs {scene.name}: {amount_text(seen.error, seen.defect)}"
            finding.faults.append(Fault(None, "forward", cause, 0, seen.error))
            if not seen.theirs.is_fatal:
                finding.leads.append(Lead(scene, is_random=seen.is_random, is_probe=True))
    if refused:
        untested.append(f"the shapes that the candidate's fixed axes rule out: {some(refused)}")
    if not agrees:
        return Finding(leads=finding.leads, untested=untested)
    finding.is_excusable = len(finding.leads) == len(finding.faults)
    if finding.faults:
        finding.stage, finding.error = (
            Stage("probes", "mismatch", finding.faults[0].cause),
            max(f.error for f in finding.faults),
        )
    else:
        names = ", ".join(
            scene.name.removeprefix("on ")
            for scene in passed
            if scene.name not in {r.name for r in rows}
        )
        more = f", and {len(rows)} batches of the inputs' rows" if rows else ""
        finding.stage = Stage(
            "probes", "match", f"largest error {finding.error:.1e} on {names}{more}"
        )
    return finding


def agrees_exactly(lab: Lab, usual: Seen, scene: Scene, seen: Seen) -> bool:
    """A probe may magnify the rounding that the usual input has shown, and float32's."""
    if seen.error <= lab.rule.tolerance or seen.defect:
        return not seen.defect
    response = lab.response(scene, seen.ours)
    if lab.rule.headroom:
        return seen.error <= _HEADROOM * response
    magnification = response / max(lab.response(lab.usual, usual.ours), 1e-300)
    shown = usual.error if usual.error <= lab.rule.tolerance else 0
    return seen.error <= max(4 * response, _HEADROOM * shown * magnification)
