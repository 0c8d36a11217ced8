"""The classes and plain attributes of paired layers, which may differ where no input shows it."""

import math
from collections.abc import Collection, Mapping, Sequence

from ...core.errors import some
from ...worker.protocols import LayerSettings, Scene
from ..blame import (
    Settings,
    are_other_kinds,
    differing,
    patch,
    read_settings,
    settings_text,
    spelling,
)
from ..lab import Lab, Seen, seen_of
from ..search import repeated
from ..verdict import Fault, Stage
from .finding import Finding

_MAX_TRIALS = 16
_UNCHANGED = 1e-13
_CURE = 10  # by how many times the reference's setting must lessen the error, or may raise it


def judge_settings(
    lab: Lab, scenes: Sequence[Scene], blamed: Collection[str | None], differs_anyway: bool
) -> Finding:
    """Try each setting of the reference's in the candidate, and see what that does in `scenes`."""
    finding, both = Finding(), read_settings(lab.pair)
    is_one_framework = len({worker.spec.backend.framework for worker in lab.pair.workers}) == 1
    groups: dict[str, dict[str, Settings]] = {}
    classes: dict[str, list[str]] = {}
    for layer, (ours, theirs) in both.items():
        if layer in blamed:
            continue
        for name, values in differing(ours, theirs).items():
            if is_one_framework or None not in values:  # None is one framework's word for a default
                groups.setdefault(f"{repeated(layer)} {name}", {})[layer] = {name: values}
        if are_other_kinds(ours, theirs) and all(
            s.is_builtin and s.is_leaf for s in (ours, theirs)
        ):
            classes.setdefault(f"{ours.kind} against {theirs.kind}", []).append(layer)
    finding.untested += [
        f"whether it matters that {some(layers)} is {text}" for text, layers in classes.items()
    ]
    tried = [] if differs_anyway else list(groups.values())[:_MAX_TRIALS]
    effects = _effects(lab, scenes, tried, both) if tried else []
    for index, layers in enumerate(groups.values()):
        effect, error = effects[index] if index < len(effects) else ("none", 0.0)
        if effect == "cures":
            finding.faults += [
                Fault(
                    layer,
                    "forward",
                    settings_text(own) + spelling(lab.pair, layer, own),
                    0,
                    error,
                    own,
                    True,
                    lab.pair.inspected[1].source_of(layer, *own),
                )
                for layer, own in layers.items()
            ]
        elif effect == "none":
            names = some([layer or "the model itself" for layer in layers])
            why = "" if differs_anyway else ", which had no effect in these tests"
            finding.untested.append(
                f"the setting {settings_text(next(iter(layers.values())))} of {names}{why}"
            )
    if finding.faults:
        finding.stage = Stage(
            "settings", "mismatch", f"{finding.faults[0].layer}: {finding.faults[0].cause}"
        )
    elif not differs_anyway:
        count = len(finding.untested)
        reason = (
            f"{count} differ to no effect here"
            if count
            else f"those of {len(both)} paired layers agree"
        )
        finding.stage = Stage("settings", "match", reason)
    return finding


def _effects(
    lab: Lab,
    scenes: Sequence[Scene],
    groups: Sequence[dict[str, Settings]],
    both: Mapping[str, tuple[LayerSettings, LayerSettings]],
) -> list[tuple[str, float]]:
    """Say of each group that it `cures` an error, `harms` as it means something else, or `none`."""
    watched = [(scene, seen) for scene in scenes if (seen := lab.watch(scene)) and not seen.defect]

    def attempt(chosen: Sequence[dict[str, Settings]]) -> list[tuple[Seen, float, float]]:
        """Return, for each scene, how far the candidate moved and the error that is left."""
        found = []
        for scene, seen in watched:
            for layers in chosen:
                patch(lab.pair, layers, 0)
            ran = lab.run(1, scene)
            for layers in chosen:
                patch(lab.pair, layers, 1)
            found.append((seen, seen_of(seen.theirs, ran).error, seen_of(seen.ours, ran).error))
        return found

    def harms(seen: Seen, left: float) -> bool:
        return left > max(_CURE * seen.error, lab.rule.tolerance)

    alone = [attempt([layers]) for layers in groups]
    harmless = [
        g
        for g, found in zip(groups, alone, strict=True)
        if not any(harms(s, left) for s, _, left in found)
    ]
    jointly = attempt(harmless) if len(harmless) > 1 else None
    effects = []
    for layers, found in zip(groups, alone, strict=True):
        is_one_class = all(both[layer][0].kind == both[layer][1].kind for layer in layers)
        cured = [
            seen.error
            for (seen, moved, left), (*_, left_jointly) in zip(found, jointly or found, strict=True)
            # Where the sides draw other numbers, no error can fall. One class means one thing.
            if _UNCHANGED < moved < math.inf
            and (
                _CURE * min(left, left_jointly) < seen.error
                or (is_one_class and seen.is_random and seen.error > lab.rule.tolerance)
            )
        ]
        effects.append(
            ("harms", 0.0)
            if layers not in harmless
            else ("cures", max(cured))
            if cured
            else ("none", 0.0)
        )
    return effects
