"""Replays one scene until it is clear which differences between layers matter."""

import copy
import math
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

from ..backends.proxy import together
from ..worker.protocols import LayerCall, Place, Scene
from .batches import Stream, generator
from .pair import Pair
from .replay import Observation, Replay, Slot, owner, shared_calls
from .rules import Rule

# Two ways to hold one thing, such as a mask, differ grossly. A slighter difference is arithmetic.
_GROSS = 1e-2
_FLOAT32_INSIDE = 1e-9  # float64 alone never leaves an error as large
_WITH_FLOAT32 = {"forward": 2e-6, "backward": 1e-5}
# Other frameworks' float32 kernels lose more than their input explains: OneFlow's BatchNorm, 3e-5.
_ACROSS_FRAMEWORKS = 1e-4
_JITTERS = 4
_MAX_PASSES = 24
_MAX_VALUES = 1 << 28  # that further passes may move


def repeated(name: str) -> str:
    """Return what the layers at one place of every block have in common."""
    return re.sub(r"\d+", "#", name)


class Search:
    """`seen` ends with every observation that counts, and `wrong` with those over tolerance."""

    def __init__(self, pair: Pair, scene: Scene, rule: Rule, is_random: bool = False) -> None:
        self._pair, self.scene, self._rule, self._is_random = pair, scene, rule, is_random
        self.coarse = rule.coarse
        self._tolerances = dict(rule.layer_tolerances)
        if (
            rule.headroom
            and not rule.coarse
            and len({w.spec.backend.framework for w in pair.workers}) > 1
        ):
            self._tolerances["forward"] = _ACROSS_FRAMEWORKS
        self._harmless: set[Slot] = set()
        self._allowed: dict[Slot | None, float] = {}  # the errors that rounding explains
        self._calls: list[LayerCall] = []
        self._any_size, self._dropped = False, set[str]()
        self.random: set[LayerCall] = set()
        self.fused: dict[tuple[str, ...], list[Place]] = {}
        self.seen: list[Observation] = []
        self.is_complete, self.has_float32, self.values = False, bool(rule.headroom), 0

    @property
    def wrong(self) -> list[Observation]:
        return self._over(self.seen)

    def plan(self, usual: Scene, backward: bool = False) -> None:
        """Settle where to stop. `usual` is a scene that both sides can run."""
        listing = together(side.list_places for side in self._pair.inspected)
        ours, theirs = listing(self.scene, backward)
        self._gets_through = theirs is not None
        if theirs is None:
            ours, theirs = listing(replace(usual, mode=self.scene.mode), backward)
        self._calls = [
            c for c in shared_calls(ours or [], theirs or []) if c[0] not in self._dropped
        ]
        if self._rule.is_int8 and theirs:
            self.fused = fused_calls(self._pair, theirs)
            self._harmless |= {(place, 0) for places in self.fused.values() for place in places}

    def _replay(self, **changes: Any) -> Replay:
        tolerance = self._tolerances["forward"]
        usual = Replay(self._pair, self.scene, self._calls, tolerance, coarse=self._rule.coarse)
        known = {"random": self.random, "harmless": {*self._harmless}, "any_size": self._any_size}
        given: dict[str, Any] = known | changes
        return replace(usual, **given)

    def _over(self, seen: Iterable[Observation]) -> list[Observation]:
        over = (one for one in seen if one.error > self._tolerances[one.phase])
        return [one for one in over if one.error > self._allowed.get(one.slot, 0)]

    def look(self, **changes: Any) -> Replay:
        """Take a pass whose observations replace those so far, even if a worker dies in it."""
        replay = self._replay(**{"draws": self._is_random, "random": set()} | changes)
        try:
            self.is_complete = replay.run().is_complete
        finally:
            self.seen, self.random, self.values = replay.seen, replay.random, replay.values
        return replay

    def shows_more_than(self, known: Collection[str]) -> bool:
        """Stop only in and around layers that are known to be wrong, and see if all else agrees."""
        calls = [call for call in self._calls if not call[0] or owner(call[0], known) in known]
        replay = self._replay(calls=calls).run()
        return not replay.is_complete or any(s.layer not in known for s in self._over(replay.seen))

    def forward(self, differs: bool, known: Collection[str]) -> None:
        """`differs` is so of the scene's outputs, and the `known` layers are wrong anyway."""
        for _ in range(_MAX_PASSES):
            replay = self.look()
            replaced = [seen.slot for seen in self.wrong if seen.slot]
            if not (replay.failure and self._gets_through and replaced):
                break
            # It cannot take a tensor of the reference's, so that one means something else to it.
            self._harmless.add(max(replaced, key=lambda slot: replay.order[slot[0]]))
        if self._is_random and not (self.is_complete or replay.failure):
            self._leave_out_dropped_layers()
            replay = self.look()
        if replay.has_undrawn and differs and not known and self.is_complete and not self.wrong:
            replay = self.look(draws_all=True)
        if replay.has_other_sizes and self.wrong:
            replay = self._with_any_size(replay)
        if replay.failure and not self._gets_through and not self.wrong:
            self.seen.append(replay.failure)
        if any(_FLOAT32_INSIDE < s.error <= self._tolerances[s.phase] for s in self.seen):
            self.has_float32 = True
            for phase, tolerance in _WITH_FLOAT32.items():
                self._tolerances[phase] = max(tolerance, self._tolerances[phase])
        if self.is_complete and any(seen.layer not in known for seen in self.wrong):
            if self._rule.coarse:  # where most that differs is rounding
                self._excuse_rounding()
            self._spare_the_harmless(differs, replay.order)
            self._excuse_rounding()

    def _leave_out_dropped_layers(self) -> None:
        """A layer that is skipped at random counts as its caller's code, whose draws are tested."""
        listing = together(side.list_places for side in self._pair.inspected)
        for seed in range(_MAX_PASSES):
            for places in filter(None, listing(replace(self.scene, seed=seed + 1), False)):
                made = {place[1:] for place in places}
                self._dropped |= {call[0] for call in self._calls if call not in made}
        self._calls = [call for call in self._calls if call[0] not in self._dropped]

    def _with_any_size(self, first: Replay) -> Replay:
        """A layer that is passed another size may be wrong for that alone. Try the reference's."""
        before = {seen.layer for seen in self.wrong}
        second = self.look(any_size=True)
        after = {seen.layer for seen in self.wrong}
        self._any_size = second.is_complete and len(after) <= len(before) and not before <= after
        chosen = second if self._any_size else first
        self.seen, self.random, self.is_complete = chosen.seen, chosen.random, chosen.is_complete
        return chosen

    def backward(self) -> None:
        self.plan(self.scene, backward=True)
        replay = self._replay(backward=True)
        try:
            self.is_complete &= replay.run().is_complete
        finally:
            self.seen += [seen for seen in replay.seen if seen.phase == "backward"]

    def again(self, layers: Collection[str]) -> set[str]:
        """Return those of these layers that are still wrong, now that they have been changed."""
        again = copy.copy(self)
        replay = again.look()
        again._excuse_rounding()
        forward = {seen.layer for seen in self.wrong if seen.phase == "forward"}
        if any(s.phase == "backward" and s.layer in set(layers) - forward for s in self.wrong):
            again.backward()
        still = {seen.layer for seen in again.wrong}
        if not replay.is_complete:
            still |= set(layers) - {seen.layer for seen in again.seen}
        return still & {seen.layer for seen in self.wrong}

    def _spare_the_harmless(self, differs: bool, order: dict[Place, int]) -> None:
        """Let the candidate keep a tensor that differs. If nothing comes of it, it is no fault."""
        groups: dict[object, list[Slot]] = {}
        for seen in self.wrong:
            if seen.slot and seen.error > _GROSS:
                (way, layer, _), index = seen.slot
                groups.setdefault((way, repeated(layer), index), []).append(seen.slot)
        everything = [slot for group in groups.values() for slot in group]
        singles = [[slot] for group in groups.values() for slot in group if len(group) > 1]
        trials = [*([] if differs else [everything]), *groups.values(), *singles]
        for slots in trials[: min(_MAX_PASSES, max(2, _MAX_VALUES // max(self.values, 1)))]:
            others = {seen.slot for seen in self.wrong if seen.slot}
            is_the_only_cause = differs and len({seen.layer for seen in self.wrong}) < 2
            if is_the_only_cause or others.isdisjoint(slots):
                continue
            trial = self._replay(only=others.difference(slots)).run()
            start = min(order[place] for place, _ in slots)
            left = self._over(trial.seen)
            if trial.is_complete and all(self._is_as_before(s, slots, order, start) for s in left):
                self._harmless |= set(trial.spared)
                drawn = [s for s in self.seen if s.slot is None and s.phase == "forward"]
                self.seen = [*trial.seen, *drawn]

    def _is_as_before(
        self, seen: Observation, spared: list[Slot], order: dict[Place, int], start: int
    ) -> bool:
        """Say whether a difference owes nothing to the spared tensors, which begin at `start`."""
        before = [
            s.error
            for s in self.wrong
            if (s.layer, s.what, s.slot) == (seen.layer, seen.what, seen.slot)
        ]
        if not before or seen.slot in spared:
            return False
        is_earlier = seen.slot is None or order[seen.slot[0]] < start
        return is_earlier or abs(seen.error - before[0]) < 1e-4 * seen.error

    def _excuse_rounding(self) -> None:
        """Move the reference's inputs by some roundings. A layer that moves further is in order."""
        coarse, rng = self._rule.coarse, generator(0, Stream.JITTER)
        rule = replace(self._rule, jitter=self._rule.layer_jitter)
        # Whether a choice such as a router's flips is chance, so it gets several tries.
        for _ in range(_JITTERS if coarse else 1):
            largest = math.inf if coarse else _GROSS
            slight = {s.slot: s.error for s in self.wrong if s.slot and s.error < largest}
            if not (self.has_float32 and slight):
                return
            with self._pair.jittered(self.scene.inputs, rule, weights_too=rule.is_int8):
                moved = self._replay(jitter=partial(rule.jittered, rng=rng)).run()
            for seen in moved.seen:  # the two causes add in squares
                if seen.error > math.sqrt(2) * slight.get(seen.slot, math.inf):  # type: ignore[arg-type]
                    self._allowed[seen.slot] = seen.error / math.sqrt(2)


def fused_calls(pair: Pair, places: Sequence[Place]) -> dict[tuple[str, ...], list[Place]]:
    """`torch.ao` puts several layers' work into the first, and Identity in the others' place.

    Return each such run of layers, and the places within it.
    """
    ours, theirs = pair.layout.kinds, pair.candidate_layout.kinds
    runs: dict[tuple[str, ...], list[Place]] = {}
    layers: tuple[str, ...] = ()
    for before, place in pairwise(places):
        layer, twin = place[1], pair.pairing.layers.get(place[1], "")
        is_hollow = theirs.get(twin) == "Identity" != ours[layer]
        if place[0] == "enter" and before[0] == "exit" and is_hollow:
            layers = layers if layers[-1:] == (before[1],) else (before[1],)
            within = runs.pop(layers, [])
            runs[layers := (*layers, layer)] = [*within, before, place]
    return runs
