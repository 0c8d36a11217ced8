"""Takes both sides through one pass in step, giving each candidate layer the reference's input."""

import difflib
import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from ..backends.proxy import begin, collect, together
from ..core.arrays import Array, Tensors
from ..core.errors import WorkerError
from ..worker.protocols import Cut, Drawn, LayerCall, Place, Scene, Stop
from .draws import FALSE_ALARM_RATE, distribution_fault
from .links import same_order
from .orders import Axes, best_axes, turning_side
from .pair import Pair
from .rules import error_in, rounded
from .tensors import Gap, gradient_gap, group_errors, measure_gap, with_masks_of

ROOT = ""  # the dotted name of the model itself
_AGREES, _ROUNDED = 1e-2, 0.1  # enough to tell one tensor from another, and so below float32
_MAX_SCENES = 20  # that share the false-alarm rate

Slot = tuple[Place, int]  # one of the candidate's tensors at a stop
_Code = tuple[LayerCall, str | None]  # a call's own, and its line


@dataclass(frozen=True)
class Observation:
    """How far a layer's own code is off, in one respect."""

    layer: str
    phase: str
    what: str
    error: float
    defect: str | None
    slot: Slot | None = None
    source: str | None = None


def shared_calls(ours: Sequence[Place], theirs: Sequence[Place]) -> list[LayerCall]:
    """Keep the calls that both sides make alike. Any other counts as its caller's code."""
    counts = [Counter(layer for _, layer, _ in side) for side in (ours, theirs)]
    alike = [[p for p in side if counts[0][p[1]] == counts[1][p[1]]] for side in (ours, theirs)]
    blocks = difflib.SequenceMatcher(None, alike[0], alike[1], autojunk=False).get_matching_blocks()
    ends = Counter(
        place[1:] for start, _, size in blocks for place in alike[0][start : start + size]
    )
    return [call for call, count in ends.items() if count == 2]


def owner(name: str, layers: Collection[str]) -> str:
    """Return the innermost of `layers` that is `name` or holds it, or else the root."""
    while name and name not in layers:
        name = name.rpartition(".")[0]
    return name


def _is_float(values: Array) -> bool:
    return values.dtype.kind in "fc"


def _gap(ours: Array, theirs: Array) -> Gap:
    """One side may hold as (B, H, W, C) what the other holds as (B, HW, C)."""
    return measure_gap(ours, theirs.reshape(ours.shape) if ours.size == theirs.size else theirs)


def _fit(ours: Array, theirs: Array, any_size: bool = False) -> bool:
    """Equal sizes in unrelated shapes mean another layout."""
    alike = same_order(ours.shape, theirs.shape) or (any_size and ours.size != theirs.size)
    return bool(ours.size and theirs.size and alike and _is_float(ours) == _is_float(theirs))


def match_slots(ours: Sequence[Array], theirs: Sequence[Array], any_size: bool) -> dict[int, int]:
    """Return, for each tensor of the candidate's at a stop, the reference's that means the same.

    With `any_size`, a tensor of another size in the same place does, and is a fault.
    """
    if len(ours) == len(theirs) and all(map(partial(_fit, any_size=any_size), ours, theirs)):
        return {slot: slot for slot in range(len(ours))}
    return _by_value(ours, theirs)


def _by_value(
    ours: Sequence[Array], theirs: Sequence[Array], near: float = _AGREES
) -> dict[int, int]:
    """Pair those that agree, and then any others that fit."""
    pairs = [
        (b, a) for b in range(len(theirs)) for a in range(len(ours)) if _fit(ours[a], theirs[b])
    ]
    found: dict[int, int] = {}
    for b, a in sorted(pairs, key=lambda p: not _gap(ours[p[1]], theirs[p[0]]).error() < near):
        if b not in found and a not in found.values():
            found[b] = a
    return dict(sorted(found.items()))


def _repeats(values: Sequence[Array], taken: Sequence[int]) -> dict[int, tuple[int, ...]]:
    """One attention takes x as query, key and value, and another takes it once."""
    left = [at for at, one in enumerate(values) if at not in taken and _is_float(one)]
    return {s: tuple(at for at in left if np.array_equal(values[at], values[s])) for s in taken}


def _is_shuffled(ours: Array, theirs: Array) -> bool:
    in_order = (np.sort(values, axis=None) for values in (ours, theirs))
    return measure_gap(*in_order).error() < 1e-5


@dataclass
class _Frame:
    """A call that is running on both sides."""

    call: LayerCall
    is_whole: bool  # it was given nothing but the reference's tensors
    has_drawn: bool = False
    cuts: list[tuple[Drawn, Drawn]] = field(default_factory=list)  # of its own code, on each side
    seen: list[Observation] = field(default_factory=list)


@dataclass
class Replay:
    """One pass. A tensor that differs is noted, and replaced by the reference's."""

    pair: Pair
    scene: Scene
    calls: list[LayerCall]
    tolerance: float
    backward: bool = False
    draws: bool = False  # judge random code by its distribution
    random: set[LayerCall] = field(default_factory=set)  # whose own code that has excused
    harmless: Collection[Slot] = ()  # the candidate keeps these
    only: Collection[Slot] | None = None  # and any others that differ, unless they are among these
    jitter: Callable[[Array], Array] | None = None  # moves what the reference goes on with
    draws_all: bool = False  # also where one draw agrees, as it may by chance
    any_size: bool = False  # a layer's input of another size is a fault, and not its caller's code
    coarse: str | None = None  # the candidate's dtype, to which both sides' inputs are rounded

    def run(self) -> "Replay":
        self.seen: list[Observation] = []
        self.spared: list[Slot] = []  # which differed, and were left so
        self.failure: Observation | None = None  # of the candidate
        self.is_complete, self.has_other_sizes, self.values = False, False, 0
        self.has_undrawn = False  # random code has agreed in its one draw
        self.order: dict[Place, int] = {}
        self._frames: list[_Frame] = []
        layouts = self.pair.layout, self.pair.candidate_layout
        self._turning = turning_side(layouts)
        self._defers = any(layout.is_functional for layout in layouts)
        try:
            self._follow()
        finally:
            self.seen += [seen for frame in self._frames for seen in frame.seen]
            self.seen.sort(key=lambda seen: self.order[seen.slot[0]] if seen.slot else math.inf)
            for worker in self.pair.workers:
                with suppress(WorkerError):
                    if worker.alive:
                        worker.inspectable.end_replay()
        if self.is_complete and self.scene.mode != "eval":
            kind = "gradient" if self.backward else "left"
            names = self.pair.parameters if self.backward else self.pair.buffers
            self._of_state(self.pair.gaps(kind, names))  # type: ignore[arg-type]
        return self

    def _follow(self) -> None:
        sides, sender = self.pair.inspected, None
        users: dict[int, _Code] = {}  # by stop: the code that goes on with its tensors
        arrived: tuple[Tensors, Tensors] = {}, {}
        ours, theirs = together(side.replay for side in sides)(
            self.scene, self.calls, self.backward, self.draws
        )
        while not (ours.failure or theirs.failure) and ours.place == theirs.place:
            if self._defers:
                for sums, stop in zip(arrived, (ours, theirs), strict=True):
                    sums |= {key: sums.get(key, 0) + one for key, one in stop.gradients.items()}
            elif sender and self.backward:
                self._of_gradients(sender, ours.gradients, theirs.gradients)
            if ours.place is None:
                self._of_summed_gradients(users, arrived)
                self.is_complete = True
                return
            if sender := (self._frames[-1].call, theirs.source) if self._frames else None:
                users[len(self.order)] = sender
            self.order[ours.place] = len(self.order)
            cuts = self._at(ours.place, ours, theirs)
            ours, theirs = collect(
                begin(side.resume, own) for side, own in zip(sides, cuts, strict=True)
            )
        if theirs.failure and not ours.failure:
            layer = self._frames[-1].call[0] if self._frames else ROOT
            self.failure = Observation(
                layer, "forward", "it fails", math.inf, theirs.failure, None, theirs.source
            )

    def _at(
        self, place: Place, ours: Stop, theirs: Stop
    ) -> tuple[list[Cut] | None, list[Cut] | None]:
        frame, is_entry = self._frames[-1] if self._frames else None, place[0] == "enter"
        ours, theirs = self._turned(ours, theirs)
        any_size = self.any_size or bool(frame and frame.is_whole and not is_entry)
        # The model's inputs go by any names. So do its outputs, which float64 has paired already.
        is_free = not frame or (self.coarse and place[:2] == ("exit", ROOT))
        slots = (
            _by_value(ours.values, theirs.values, _ROUNDED if self.coarse else _AGREES)
            if is_free
            else {}
        )
        slots = slots or match_slots(ours.values, theirs.values, any_size)
        further = [
            _repeats(stop.values, taken) if len(ours.values) != len(theirs.values) else {}
            for stop, taken in ((ours, list(slots.values())), (theirs, list(slots)))
        ]
        self.has_other_sizes |= len(slots) < len(ours.values) == len(theirs.values)
        self.values += sum(values.size for values in ours.values)
        if frame:
            frame.has_drawn |= ours.has_drawn or theirs.has_drawn
            kinds = [_is_float(values) for values in theirs.values]
            if is_entry and kinds and not any(kinds[slot] == any(kinds) for slot in slots):
                return None, None  # as an expert that gets only its own rows: its caller's code
            slots = {
                b: a for b, a in slots.items() if self._compare(frame, (place, b), a, ours, theirs)
            }
        if is_entry:
            self._frames.append(
                _Frame(place[1:], len(slots) == len(theirs.values) == len(ours.values))
            )
        else:
            self._leave()
        cuts: tuple[list[Cut], list[Cut]] = [], []
        for slot, twin in slots.items():
            values, like, tracked = ours.values[twin], theirs.values[slot], ours.tracked[twin]
            given = None
            if self.coarse:
                given = values = rounded(values, self.coarse) if self.coarse != "int8" else values
            given = self.jitter(values) if self.jitter else given
            cuts[0].append(
                Cut(twin, twin, tracked, given, self._axes[0][twin], further[0].get(twin, ()))
            )
            shaped = values.reshape(like.shape) if values.size == like.size else values
            if self.coarse:
                shaped = with_masks_of(like, shaped)
            cuts[1].append(
                Cut(slot, twin, tracked, shaped, self._axes[1][slot], further[1].get(slot, ()))
            )
        return cuts

    def _turned(self, *stops: Stop) -> list[Stop]:
        """Bring the tensors of a side that may have the channels last into the other's order."""
        self._axes: list[list[Axes]] = [[()] * len(stop.values) for stop in stops]
        found, side, place = list(stops), self._turning, stops[0].place
        if side is not None and place and place[1] != ROOT:  # where the runner has done it
            own, other = stops[side].values, stops[1 - side].values
            self._axes[side] = [best_axes(values, other) for values in own]
            both = zip(own, self._axes[side], strict=True)
            turned = [values.transpose(axes) if axes else values for values, axes in both]
            found[side] = replace(stops[side], values=turned)
        return found

    def _compare(self, frame: _Frame, slot: Slot, twin: int, ours: Stop, theirs: Stop) -> bool:
        """Note how far a tensor is off, and say whether the reference's takes its place."""
        (place, index), values = slot, ours.values[twin]
        if slot in self.harmless:
            return False
        own = theirs.values[index]
        gap = _gap(with_masks_of(own, values) if self.coarse else values, own)
        error = error_in(self.coarse, gap)
        is_last = place[:2] == ("exit", ROOT)
        if frame.call in self.random:
            return True
        if (
            self.only is not None
            and slot not in self.only
            and not is_last
            and error > self.tolerance
        ):
            self.spared.append(slot)
            return False
        what = f"what it passes to {place[1]}" if place[0] == "enter" else "its output"
        defect = gap.defect
        if self._turning is not None and _AGREES < error < math.inf and _is_shuffled(values, own):
            defect = "the same values in another order, as when the channels are flattened last"
        frame.seen.append(
            Observation(frame.call[0], "forward", what, error, defect, slot, theirs.source)
        )
        if values.size == own.size:
            shape = list(values.shape)
            frame.cuts.append(
                (
                    Drawn(place, twin, shape, self._axes[0][twin]),
                    Drawn(place, index, shape, self._axes[1][index]),
                )
            )
        return True

    def _leave(self) -> None:
        frame = self._frames[-1]
        differs = any(seen.error > self.tolerance for seen in frame.seen)
        if frame.has_drawn and frame.cuts and (differs or self.draws_all):
            frame.seen = self._by_distribution(frame)
        elif frame.has_drawn and frame.cuts:
            self.has_undrawn = True
        self.seen += self._frames.pop().seen

    def _by_distribution(self, frame: _Frame) -> list[Observation]:
        wanted = [[both[side] for both in frame.cuts] for side in (0, 1)]
        sides = zip(self.pair.inspected, wanted, strict=True)
        ours, theirs = collect(begin(side.draw, own, len(self.seen)) for side, own in sides)
        if not (ours and theirs) or len(ours[0]) == len(theirs[0]) == 1:
            return frame.seen
        rate = FALSE_ALARM_RATE / _MAX_SCENES / len(self.calls) / len(frame.cuts)
        by_slot, found = {seen.slot: seen for seen in frame.seen}, []
        for (_, drawn), first, second in zip(frame.cuts, ours, theirs, strict=False):
            seen = by_slot.pop((drawn.place, drawn.slot))
            if fault := distribution_fault(first, second, rate):
                found.append(
                    replace(
                        seen,
                        error=max(seen.error, 1.0),
                        defect=f"over many draws, {fault}",
                        slot=None,
                    )
                )
        # With equal draws on both sides, the code is as good as deterministic.
        if found or not all(
            measure_gap(*both).error() <= self.tolerance for both in zip(ours, theirs, strict=False)
        ):
            self.random.add(frame.call)
            return [*found, *by_slot.values()]
        return frame.seen

    def _of_summed_gradients(self, users: Mapping[int, _Code], sums: Sequence[Tensors]) -> None:
        """Only one call's own code gets a stop's tensors, so their gradients are its work."""
        by_call: dict[LayerCall, tuple[_Code, Tensors, Tensors]] = {}
        for side, gradients in enumerate(sums):
            for key, gradient in gradients.items():
                if code := users.get(int(key.partition(".")[0])):
                    by_call.setdefault(code[0], (code, {}, {}))[1:][side][key] = gradient
        for found in by_call.values():
            self._of_gradients(*found)

    def _of_gradients(self, code: _Code, ours: Tensors, theirs: Tensors) -> None:
        gaps, ((layer, _), source) = {}, code
        for key in () if code[0] in self.random else ours.keys() | theirs.keys():
            a, b = ours.get(key), theirs.get(key)
            gaps[key] = gradient_gap(a, b) if a is None or b is None else _gap(a, b)
        if errors := group_errors(gaps, has_zeros=True):
            key = max(sorted(errors), key=errors.__getitem__)
            what = "the gradient that it passes back"
            self.seen.append(
                Observation(layer, "backward", what, errors[key], gaps[key].defect, None, source)
            )

    def _of_state(self, gaps: Mapping[str, Gap]) -> None:
        layers, random = {seen.layer for seen in self.seen}, {layer for layer, _ in self.random}
        for name, error in group_errors(gaps, has_zeros=self.backward).items():
            if (layer := owner(name, layers | random)) not in random:
                own = f"its {name.removeprefix(f'{layer}.')}"
                phase, what = (
                    ("backward", f"the gradient of {own}") if self.backward else ("buffers", own)
                )
                self.seen.append(Observation(layer, phase, what, error, gaps[name].defect))
