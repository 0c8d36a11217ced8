"""Names the layers behind a mismatch, the settings that cause it, and their lines."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from ..backends.proxy import together
from ..worker.protocols import LayerSettings
from .pair import Pair
from .replay import Observation
from .search import Search
from .verdict import Fault, LayerError, amount_text

_PHASES = ("forward", "backward", "buffers")

Settings = dict[str, tuple[Any, Any]]  # by name: the reference's value and the candidate's


def read_settings(pair: Pair) -> dict[str, tuple[LayerSettings, LayerSettings]]:
    ours, theirs = together(side.read_settings for side in pair.inspected)()
    return {layer: (ours[layer], theirs[layer]) for layer in ours if layer in theirs}


def differing(ours: LayerSettings, theirs: LayerSettings) -> Settings:
    def are_equal(a: Any, b: Any) -> bool:
        return math.isclose(a, b) if isinstance(a, float) and isinstance(b, float) else bool(a == b)

    both = {n: (value, theirs.values[n]) for n, value in ours.values.items() if n in theirs.values}
    return {name: values for name, values in both.items() if not are_equal(*values)}


def are_other_kinds(ours: LayerSettings, theirs: LayerSettings) -> bool:
    """A subclass of Linear, or the same layer for another number of axes, is no other operator."""
    return len({re.sub(r"\dd$|^NonDynamicallyQuantizable", "", s.kind) for s in (ours, theirs)}) > 1


def spelling(pair: Pair, layer: str, settings: Settings) -> str:
    text = pair.inspected[1].spell(layer, {name: both[0] for name, both in settings.items()})
    return f" ({text})" if text else ""


def settings_text(settings: Settings) -> str:
    def shown(value: Any) -> str:
        return f"{value:.6g}" if isinstance(value, float) else str(value)

    return ", ".join(f"{name}: {shown(a)} against {shown(b)}" for name, (a, b) in settings.items())


def patch(pair: Pair, layers: dict[str, Settings], side: int) -> None:
    """Give the candidate's layers the values of the reference (0), or their own again (1)."""
    for layer, settings in layers.items():
        pair.inspected[1].write_settings(layer, {n: both[side] for n, both in settings.items()})


def layer_errors(searches: Sequence[Search]) -> tuple[LayerError, ...]:
    worst: dict[str, float] = {}
    for seen in (seen for search in searches for seen in search.seen):
        worst[seen.layer] = max(seen.error, worst.get(seen.layer, 0))
    return tuple(LayerError(*item) for item in worst.items())


def first_faults(pair: Pair, searches: Sequence[Search], step: int) -> list[tuple[Fault, Search]]:
    """A wrong output explains a wrong gradient, so the earliest phase stands for a layer."""
    wrong = [(seen, search) for search in searches for seen in search.wrong]
    in_code = {seen.layer for seen, _ in wrong if not _is_of_a_weight(seen)}
    first: dict[str, tuple[Fault, Search]] = {}
    for seen, search in sorted(wrong, key=lambda both: _PHASES.index(both[0].phase)):
        if not (_is_of_a_weight(seen) and _is_used_by(pair, seen, in_code)):
            what = seen.what if seen.what == "it fails" else f"{seen.what} differs"
            cause = (
                f"{what} {search.scene.name}".strip() + f": {amount_text(seen.error, seen.defect)}"
            )
            if search.coarse and not seen.defect:
                cause += ", which is more than rounding explains"
            fault = Fault(seen.layer, seen.phase, cause, step, seen.error, source=seen.source)
            first.setdefault(seen.layer, (fault, search))
    return list(first.values())


def _is_of_a_weight(seen: Observation) -> bool:
    return seen.what.startswith("the gradient of")


def _is_used_by(pair: Pair, seen: Observation, faulty: Collection[str]) -> bool:
    """A layer's weight may also serve the code around it, or a layer that it is tied to."""
    tied = {name.rpartition(".")[0] for both in pair.layout.tied.items() for name in both}
    around = any(f".{seen.layer}".startswith(f".{layer}." if layer else ".") for layer in faulty)
    return bool(faulty) and (seen.layer in tied or (around and not seen.defect))


def explained(
    pair: Pair, found: Sequence[tuple[Fault, Search]], other_weights: Collection[str]
) -> list[Fault]:
    """Add the settings that differ, whether the reference's cure the layer, and its line."""
    both, faults = read_settings(pair) if found else {}, []
    for fault, _ in found:
        ours, theirs = both[layer := fault.layer or ""]
        settings = differing(ours, theirs) or theirs.guesses
        named = [settings_text(settings)] if settings else []
        # Containers go by many names, whatever they compute.
        if is_other := ours.is_leaf and are_other_kinds(ours, theirs):
            named.insert(0, f"{ours.kind} against {theirs.kind}")
        if own := [n.rpartition(".")[2] for n in other_weights if n.rpartition(".")[0] == layer]:
            named.append(f"it has another {' and '.join(own)}")
        cause = ", ".join(named) if settings else "; ".join([*named, fault.cause])
        source = fault.source
        if settings or not source or (is_other and theirs.is_builtin):
            source = pair.inspected[1].source_of(layer, next(iter(settings), None)) or source
        faults.append(replace(fault, cause=cause, settings=settings, source=source))
    patched = {fault.layer or "": fault.settings for fault in faults if fault.settings}
    searches = [search for (_, search), fault in zip(found, faults, strict=True) if fault.settings]
    patch(pair, patched, 0)
    still = {layer for search in dict.fromkeys(searches) for layer in search.again(patched)}
    patch(pair, patched, 1)
    return [
        _tried(pair, fault, plain, fault.layer not in still, both[fault.layer or ""][1])
        for fault, (plain, _) in zip(faults, found, strict=True)
    ]


def _tried(pair: Pair, fault: Fault, plain: Fault, cured: bool, own: LayerSettings) -> Fault:
    if not fault.settings:
        return fault
    if cured:
        hint = spelling(pair, fault.layer or "", fault.settings)
        return replace(fault, cause=fault.cause + hint, cured=True)
    if fault.settings == own.guesses:
        return plain
    cause, source = f"{fault.cause}; {plain.cause}", plain.source or fault.source
    # PyTorch cannot be given a word of Flax's, such as SAME, so its failing proves nothing.
    is_foreign = any(isinstance(a, str) > isinstance(b, str) for a, b in fault.settings.values())
    is_tried = not (pair.layout.is_functional and is_foreign)
    return replace(fault, cured=False if is_tried else None, cause=cause, source=source)


def left_over(
    pair: Pair, whole: Sequence[Fault], located: Sequence[Fault], wrong_updates: Collection[str]
) -> list[Fault]:
    """Return the optimizer's faults, and those of the whole model that no layer explains."""
    phases = {fault.phase for fault in located}
    accounted = set(_PHASES) if phases & {"forward", "buffers"} else phases
    faults: list[Fault] = []
    for fault in whole:
        # Where most updates are wrong, the optimizer itself is, and no layer.
        if fault.phase == "optimizer" and 0 < 2 * len(wrong_updates) < len(pair.parameters):
            layers = {name.rpartition(".")[0] for name in wrong_updates}
            new = sorted(layers - {fault.layer for fault in located}) if not phases else []
            faults += [replace(fault, layer=layer, cause="its update differs") for layer in new]
        elif (
            fault.phase not in accounted
            and not (fault.phase == "optimizer" and phases)
            and fault.phase not in {f.phase for f in faults}
        ):
            faults.append(fault)
    return faults
