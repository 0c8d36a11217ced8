"""Extra runs as a search needs them: no longer than it must see, and within its budget."""

import os
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import islice

from .lab import Inconclusive, ScriptLab, Trial
from .origin import Origin, find_origin
from .parting import Horizon, Parting, parting_of
from .recording import Recording, relative
from .start import Start
from .watcher.digests import CRC32
from .watcher.orders import Orders

_MORE_STEPS = 3  # past the parting: with other seeds, the same cause may act a little later
_CHEAP_S = 2.0  # and all steps that take no longer than a script's start
_LONG_SHARE = 1 / 8  # of the budget, for each run that looks for a further cause


@dataclass(frozen=True)
class Split:
    """Two extra runs that differ."""

    parting: Parting
    first: Trial
    second: Trial


class Trials:
    def __init__(
        self, lab: ScriptLab, first: Recording, second: Recording, budget_s: float
    ) -> None:
        self._lab, self._recorded, self._budget_s = lab, (first, second), budget_s
        self._deadline = time.monotonic() + budget_s
        used = {p.algorithm for run in self._recorded for p in run.processes.values()}
        self._algorithm = CRC32 if CRC32 in used else None
        self.near: Horizon | None = None  # None is the whole run, with its files and exit code
        self.far: Horizon | None = None
        self.step: int | None = None

    def aim(self, parting: Parting) -> None:
        self.step, self._place = parting.step, parting.place
        self.near = self.far = None
        self._cost_s = self._recorded[0].facts.seconds
        run = next((run for run in self._recorded if parting.place in run.processes), None)
        if parting.step is None or run is None:
            return
        near = far = parting.step + _MORE_STEPS
        self._cost_s = 0.0
        for row in run.processes[parting.place].rows():
            seconds = row["time"] - run.facts.started
            if row["step"] <= parting.step:
                self._cost_s = seconds
            elif seconds <= self._cost_s + _CHEAP_S:
                near = max(near, row["step"] + 1)
            elif seconds > self._budget_s * _LONG_SHARE:
                break
            far = max(far, row["step"] + 1)
        self.near, self.far = (parting.place[0], near), (parting.place[0], max(near, far))

    def stop_before(self, parting: Parting) -> None:
        if self.near and parting.step is not None:
            self.near = parting.place[0], parting.step

    def run(self, start: Start, pins: Iterable[str], purpose: str, is_far: bool = False) -> Trial:
        """A near run is traced in the step aimed at. A far one is as it would be without us."""
        return self._run(
            start, pins, purpose, *((self.far, None) if is_far else (self.near, self.step))
        )

    def split(self, first: Trial, second: Trial, is_far: bool = False) -> Split | None:
        parting = parting_of(first.recording, second.recording, self.far if is_far else self.near)
        return Split(parting, first, second) if parting else None

    def repeats(self, trial: Trial, recorded: Recording) -> bool:
        return parting_of(trial.recording, recorded, self.near) is None

    def origin(self, split: Split) -> Origin | None:
        """Find the operator, in two more runs if these were not traced where they part."""
        step, turn = split.parting.step, split.parting.place[0]
        if step is None or split.parting.phase is None or split.second.recording.facts.compiled:
            return None
        first, second = (
            trial
            if trial.traced_step == step
            else self._run(trial.start, trial.pins, f"tracing step {step}", (turn, step + 1), step)
            for trial in (split.first, split.second)
        )
        found = []
        for place in first.recording.processes.keys() & second.recording.processes.keys():
            traces = [
                t.watch.traces / t.recording.processes[place].path.name for t in (first, second)
            ]
            if place[0] == turn and all(map(os.path.exists, traces)):
                found.append(find_origin(*traces))
        # One rank's difference reaches the others from outside, with the summed gradients.
        origin = min(
            filter(None, found), key=lambda o: (o.kind == "outside", o.index), default=None
        )
        return origin and replace(
            origin, source=origin.source and self.local(origin.source, second)
        )

    def local(self, source: str, trial: Trial) -> str:
        return relative(source.removeprefix(str(self._lab.mirror)), trial.start.folder)

    def _run(
        self,
        start: Start,
        pins: Iterable[str],
        purpose: str,
        horizon: Horizon | None,
        traced_step: int | None,
    ) -> Trial:
        too_late = Inconclusive(
            f"its --search-budget of {self._budget_s:g} s is too small for more"
        )
        if time.monotonic() + self._cost_s > self._deadline:
            raise too_late

        def is_enough(so_far: Recording) -> bool:
            if time.monotonic() > self._deadline:
                raise too_late
            return has_reached(horizon, self._recorded[1], so_far)

        orders = Orders(algorithm=self._algorithm, pins=sorted(pins), traced_step=traced_step)
        trial = self._lab.run(start, purpose, orders, is_enough)
        facts = trial.recording.facts
        expected = {None, *(run.facts.returncode for run in self._recorded)}
        trains = all(run.processes for run in self._recorded)
        if facts.returncode not in expected or (trains and not trial.recording.processes):
            how = f"exit code {facts.returncode} ({trial.last_words()})"
            raise Inconclusive(f"an extra run ended early, with {how}")
        if facts.faults:
            raise Inconclusive(f"the watcher failed in an extra run ({facts.faults[0]})")
        return trial


def has_reached(horizon: Horizon | None, whole: Recording, so_far: Recording) -> bool:
    """Say whether each process that the whole run had there has taken that many steps."""
    if not horizon:
        return False
    found = [so_far.processes.get(place) for place in whole.processes if place[0] == horizon[0]]
    return bool(found) and all(p and any(islice(p.rows(), horizon[1] - 1, None)) for p in found)
