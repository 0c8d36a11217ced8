"""Finds why two runs of a script part, by pinning what may vary and running it again.

With every pin in, a script repeats, so a run with one pin out that differs shows that this one
matters. A cause is confirmed when two runs agree with only the causes pinned.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ...provenance.secrets import masked
from ...runs.rerun.values import Difference
from . import suspects
from .causes import EVIDENCE, REMEDIES, VALUES, WAYS
from .lab import Inconclusive, Trial
from .origin import Origin
from .parting import Parting
from .recording import Recording
from .result import Cause
from .start import Start
from .trials import Split, Trials

_TRIES = 3  # a race can come out alike by chance
_TRIES_WITH_SETS = 7  # and a set of two has the same order under every other hash seed
_MAX_LINES = 3
_OUTSIDE_A_PASS = ("start", "update")


class CauseSearch:
    def __init__(
        self,
        trials: Trials,
        runs: tuple[Recording, Recording],
        starts: tuple[Start, Start],
        parting: Parting,
        changes: Sequence[Difference],
    ) -> None:
        self._trials, self._runs, self._starts, self._parting = trials, runs, starts, parting
        self._first, self._second = starts  # the first gets what is found to matter of the second
        self._in_place = suspects.changed_in_place(*runs, parting, changes)
        unfit = {"hash_seed"} if suspects.has_fixed_hash_seed(*starts) else set()
        if any(run.facts.compiled for run in runs):  # this pin would turn the compiler off
            unfit.add("uninitialised_memory")
        self._all = frozenset({*VALUES, *WAYS} - unfit)
        self._pins: frozenset[str] = frozenset()
        self._cleared: set[str] = set()  # released once, to no effect
        # A pair's hash seeds are this and the next. They stay once it has parted, so that it
        # cannot agree by chance under a pin that has nothing to do with it.
        self._hash_seed = 1
        self._found: list[tuple[tuple[float, ...], Cause]] = []
        self._base: Trial
        self.notes: list[str] = []

    def causes(self) -> list[Cause]:
        """Return them as they act, the earliest first."""
        try:
            self._search()
        except Inconclusive as why:
            self.notes.append(f"the search for the cause stopped: {masked(str(why))}")
        return [cause for _, cause in sorted(self._found, key=lambda found: found[0])]

    def _search(self) -> None:
        split: Split | None = None
        if not self._settle(self._parting):
            return
        if self._facets() and not (split := self._confirm()):
            return self._blame_changes()
        while self._explain(split.parting if split else self._parting):
            if not (split := self._confirm()):
                return None
            near = self._trials.near
            if near and split.parting.lateness >= near and not self._settle(split.parting):
                return None
        return None

    def _settle(self, parting: Parting) -> bool:
        """Aim at this step, and see that the script repeats up to there with every pin in."""
        trials = self._trials
        trials.aim(parting)
        self._cleared.clear()
        self._base, again = (trials.run(self._second, self._all, "all pinned") for _ in range(2))
        if not (split := trials.split(self._base, again)):
            return True
        if parting.step is not None and split.parting.lateness[:2] > parting.lateness[:2]:
            trials.stop_before(split.parting)
            return True
        self._add("unknown", split, "Two runs differ even with all that samerun knows pinned.")
        return False

    def _facets(self) -> bool:
        """Find those differences in code, command, interpreter and folder that matter."""
        trials, first, second = self._trials, *self._starts
        if not (names := list(suspects.facets(first, second))):
            return False
        whole = trials.split(trials.run(first, self._all, "the first, all pinned"), self._base)
        if not whole or self._are_draws_shifted(whole):
            return bool(whole)
        splits = {names[0]: whole} if len(names) == 1 else dict(self._facets_alone(names))
        for name, split in (splits or {names[0]: whole}).items():
            cause, evidence = suspects.named_facet(
                name, first, second, split.parting, self._in_place
            )
            self._add(cause, split, evidence)
        self._first = suspects.equalised(first, second, splits or names)
        return True

    def _facets_alone(self, names: list[str]) -> Iterator[tuple[str, Split]]:
        for name in names:
            start = suspects.equalised(*self._starts, (other for other in names if other != name))
            try:
                trial = self._trials.run(start, self._all, f"only the {name} of the first")
            except Inconclusive:  # old code need not take a new flag
                continue
            if split := self._trials.split(trial, self._base):
                yield name, split

    def _are_draws_shifted(self, split: Split) -> bool:
        """A part that only one run has, such as a validation, may do no more than draw numbers."""
        parting = split.parting
        if parting.phase == "start" or "torch_random" not in suspects.unequal_generators(parting):
            return False
        if self._base.recording.facts.compiled:
            return False
        pins = self._all | {"shifted_draws"}
        if self._pair(pins, "each draw seeded by its place"):
            return False
        ours, theirs = ({s["source"] for s in row.get("loaders", ())} for row in parting.rows)
        evidence = "One run draws more from PyTorch's generator, which shifts all later draws."
        self._add("torch_random", split, evidence, filter(None, ours ^ theirs), "shifted_draws")
        self._pins |= {"shifted_draws"}
        return True

    def _explain(self, parting: Parting) -> bool:
        """Find one more thing to pin. Each way of looking costs more than the one before."""
        drawn = {note["pin"] for note in self._base.watch.notes("used") if note["source"]}
        # Where files are compared, no generator's state is known.
        unequal = suspects.unequal_generators(parting) if parting.phase else suspects.GENERATORS
        likely = [
            pin
            for pin in (*unequal, "unseeded_generator", "hash_seed", "clock")
            if pin in drawn or pin == "hash_seed" or (pin == "torch_random" and parting.phase)
        ]
        if any(self._release(pin) for pin in likely if pin not in self._cleared):
            return True
        control = self._control()
        if control and self._pin_a_way(control):
            return True
        rest = [pin for pin in VALUES if pin not in {*self._cleared, "hash_seed"}]
        if control and any(map(self._release, ["hash_seed", *rest])):
            return True
        if control:
            return self._pin_the_ways(control)
        self._blame_changes()
        if not self._found:
            self.notes.append("the extra runs agree with each other, so they show no cause")
        return False

    def _control(self) -> Split | None:
        has_sets = "hash_seed" in self._all - self._pins and suspects.lines_with_sets(self._second)
        for _ in range(_TRIES_WITH_SETS if has_sets else _TRIES):
            if split := self._pair(self._pins, "to see them part again"):
                return split
            self._hash_seed += 2
        return None

    def _release(self, pin: str) -> bool:
        if pin in self._pins or pin not in self._all:
            return False
        trials, starts = self._trials, self._seeded()
        is_told = self._first.variables != self._second.variables
        tries_both = pin == "hash_seed" and (is_told or pin in self._cleared)
        self._cleared.add(pin)
        for start in starts if tries_both else starts[1:]:
            trial = trials.run(start, self._all - {pin}, f"all pinned but {pin}")
            if split := trials.split(self._base, trial):
                self._pin(pin, split)
                return True
        return False

    def _pin_a_way(self, control: Split) -> bool:
        """Try those that the traces or the recordings point to."""
        origin = self._trials.origin(control)
        kind = origin and origin.kind
        shown = {
            "threads": "threads" in self._in_place,
            "file_order": "file_order" in self._in_place or kind in ("outside", "other", None),
            "uninitialised_memory": kind == "empty",
            "nondeterministic_kernel": kind == "kernel",
        }
        drawn = {note["pin"] for note in self._base.watch.notes("used") if note["source"]}
        shown["file_order"] &= "file_order" in drawn
        for pin in (pin for pin in shown if shown[pin] and pin in self._all - self._pins):
            if not self._pair(self._pins | {pin}, f"{pin} pinned"):
                self._pin(pin, control, origin)
                return True
        return False

    def _pin_the_ways(self, control: Split) -> bool:
        """Pin them all, and let go of each that is not needed."""
        needed = {pin: control for pin in WAYS if pin in self._all - self._pins}
        if needed and not self._pair(
            self._pins | needed.keys(), "kernels, threads and more pinned"
        ):
            for pin in reversed(list(needed)):
                others = self._pins | needed.keys() - {pin}
                tries = (self._pair(others, f"without {pin} pinned") for _ in range(2))
                if split := next(filter(None, tries), None):
                    needed[pin] = split
                else:
                    del needed[pin]
            for pin, split in needed.items():
                self._pin(pin, split)
            if needed:
                return True
        self._add("unknown", control, "No pin that samerun has makes the runs agree.")
        return False

    def _confirm(self) -> Split | None:
        """Run both with only the causes pinned, as far as the budget goes."""
        pinned = ", ".join(dict.fromkeys(cause.cause for _, cause in self._found))
        split = self._pair(self._pins, f"only {pinned} pinned", is_far=True)
        limit = split.parting.lateness[:2] if split else (float("inf"), 1)
        self._found = [
            (key, replace(cause, confirmed=cause.cause != "unknown" and key[:2] < limit))
            for key, cause in self._found
        ]
        far, steps = self._trials.far, max(run.steps for run in self._runs)
        if far and not split and far[1] < steps:
            self.notes.append(f"with that pinned, the runs were followed for {far[1]:,} steps only")
        return split

    def _blame_changes(self) -> None:
        """Data and packages cannot be put back. But with today's on both sides, the runs agree."""
        if not self._in_place or self._pins - {"shifted_draws"}:
            return
        trials, parting = self._trials, self._parting
        repeated = [
            trials.repeats(trials.run(start, (), f"the {which} as it was"), run)
            for which, start, run in zip(("first", "second"), self._starts, self._runs, strict=True)
        ]
        named = {cause.cause for _, cause in self._found}
        if all(repeated) or not (left := [c for c in self._in_place if c not in named]):
            return
        if len(left) > 1 and not (parting.phase == "data" and "data" in left):
            self.notes.append(f"{' and '.join(left)} changed, and no extra run tells which matters")
            return
        cause = Cause(
            step=parting.step,
            phase=parting.phase,
            cause=left[0],
            confirmed=len(left) == 1 and any(repeated),
            evidence=self._in_place[left[0]],
            remedy=REMEDIES[left[0]],
        )
        is_first = not self._found or parting.lateness < min(key for key, _ in self._found)[:3]
        self._found.append(((-1,) if is_first else (float("inf"),), cause))

    def _pair(self, pins: Iterable[str], purpose: str, is_far: bool = False) -> Split | None:
        first, second = (self._trials.run(start, pins, purpose, is_far) for start in self._seeded())
        return self._trials.split(first, second, is_far)

    def _seeded(self) -> list[Start]:
        starts = enumerate((self._first, self._second), self._hash_seed)
        return [suspects.with_hash_seed(start, seed) for seed, start in starts]

    def _pin(self, pin: str, split: Split, origin: Origin | None = None) -> None:
        used = (note["source"] for note in self._base.watch.notes("used") if note["pin"] == pin)
        sets = suspects.lines_with_sets(self._second)  # many would say nothing
        sources = used if pin != "hash_seed" else sets if len(sets) <= _MAX_LINES else []
        evidence = " ".join(filter(None, [EVIDENCE[pin], self._in_place.get(pin)]))
        self._add(pin, split, evidence, filter(None, sources), origin=origin)
        self._pins |= {pin}

    def _add(
        self,
        name: str,
        split: Split,
        evidence: str,
        sources: Iterable[str] = (),
        remedy: str | None = None,
        origin: Origin | None = None,
    ) -> None:
        parting, origin = split.parting, origin or self._trials.origin(split)
        places = [self._trials.local(source, split.second) for source in dict.fromkeys(sources)]
        cause = Cause(
            step=parting.step,
            phase=parting.phase,
            source=next(iter(places), None),
            cause=name,
            evidence=evidence,
            remedy=REMEDIES.get(remedy or name),
        )
        if origin:
            # What differs only in a gradient may still have begun in the forward pass.
            is_early = origin.phase in ("data", "forward") and parting.phase not in _OUTSIDE_A_PASS
            phase = origin.phase if is_early else parting.phase
            where = {"operator": origin.operator, "module": origin.module, "source": origin.source}
            cause = replace(cause, phase=phase, **where)  # type: ignore[arg-type]
        quoted = dict.fromkeys(filter(None, [*places[:_MAX_LINES], cause.source]))
        cause = replace(cause, lines=tuple(map(self._quoted, quoted)))
        self._found.append(((*parting.lateness, origin.index if origin else 0), cause))

    def _quoted(self, source: str) -> str:
        name, _, number = source.rpartition(":")
        texts = (start.sources.get(name, b"").splitlines() for start in reversed(self._starts))
        line = next((lines[int(number) - 1] for lines in texts if int(number) <= len(lines)), b"")
        text = masked(line.decode(errors="replace").strip(), is_code=Path(name).suffix == ".py")
        return f"{source}  {text[:160]}".rstrip()
