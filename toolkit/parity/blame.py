"""Names the layers behind a mismatch, and the settings that cause it."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

from ..backends.proxy import together
from ..core.arrays import Tensors
from ..core.errors import WorkerError
from .batches import Batches, Stream
from .pair import Pair
from .replay import ROOT, Observation, replay
from .rules import RULES
from .verdict import Fault, LayerError, Parity, amount_text, fault_text

_PHASES = ("forward", "backward", "buffers")


class Locator:
    """Works on an eager pair of its own, in the verdict's dtype. It patches it and may crash it."""

    def __init__(self, pair: Pair, start: Tensors, batches: Batches, parity: Parity) -> None:
        self._pair, self._start, self._parity = pair, start, parity
        failed = [check for check in parity.checks if check.is_fault]
        self._step = next((c.step for c in failed if c.quantity != "eval_output"), 0)
        self._passes = [(batches.inputs(Stream.TRAINING, self._step), True)]
        if any(check.quantity == "eval_output" for check in failed):
            self._passes.append((batches.inputs(Stream.EVALUATION), False))

    def locate(self, wrong_updates: Collection[str]) -> Parity:
        """Return the parity with a fault for each layer that is wrong on its own."""
        seen: list[Observation] = []
        faults: list[Fault] = []
        obstacle = None
        try:
            for observation in self._replay([ROOT]):
                seen.append(observation)
            faults = [self._with_settings(fault) for fault in self._first_fault_of_each_layer(seen)]
            faults = self._confirmed(faults)
        except WorkerError as error:
            obstacle = str(error)
            faults = faults or self._first_fault_of_each_layer(seen)
        faults += self._left_over(faults, wrong_updates)
        worst: dict[str, float] = {}
        for observation in seen:
            worst[observation.layer] = max(observation.error, worst.get(observation.layer, 0))
        more = f" (the first of {len(faults)} faults)" if len(faults) > 1 else ""
        return replace(
            self._parity,
            reason=fault_text(faults[0]) + more,
            faults=tuple(faults),
            layers=tuple(LayerError(*item) for item in worst.items()),
            location_error=obstacle,
        )

    def _is_wrong(self, seen: Observation) -> bool:
        return seen.error > RULES[self._parity.rule].layer_tolerances[seen.phase]

    def _replay(self, only: Collection[str]) -> Iterator[Observation]:
        for inputs, training in self._passes:
            yield from replay(self._pair, self._start, inputs, training, only)

    def _first_fault_of_each_layer(self, seen: Sequence[Observation]) -> list[Fault]:
        """A wrong output explains a wrong gradient, so the earliest phase stands for a layer."""
        first: dict[str, Observation] = {}
        for observation in sorted(seen, key=lambda o: _PHASES.index(o.phase)):
            if self._is_wrong(observation):
                first.setdefault(observation.layer, observation)
        return [
            Fault(
                o.layer,
                o.phase,
                f"{o.what} differs: {amount_text(o.error, o.defect)}",
                self._step,
                o.error,
            )
            for o in first.values()
        ]

    def _with_settings(self, fault: Fault) -> Fault:
        readers = (worker.inspectable.read_settings for worker in self._pair.workers)
        ours, theirs = together(readers)(fault.layer or ROOT)
        settings = {
            name: (value, theirs.values[name])
            for name, value in ours.values.items()
            if theirs.values.get(name, value) != value
        }
        named = [f"{name}: {_shown(a)} against {_shown(b)}" for name, (a, b) in settings.items()]
        # Containers go by many names, whatever they compute.
        if ours.is_leaf and ours.kind != theirs.kind:
            named.insert(0, f"{ours.kind} against {theirs.kind}")
        if not named:
            return fault
        cause = ", ".join(named) if settings else f"{named[0]}; {fault.cause}"
        return replace(fault, cause=cause, settings=settings)

    def _confirmed(self, faults: Sequence[Fault]) -> list[Fault]:
        """Give the candidate's layers the reference's settings, and replay those layers."""
        patched = {fault.layer or ROOT: fault.settings for fault in faults if fault.settings}
        for layer, settings in patched.items():
            values = {name: ours for name, (ours, _) in settings.items()}
            self._pair.workers[1].inspectable.write_settings(layer, values)
        again = self._replay(patched) if patched else ()
        still = {seen.layer for seen in again if self._is_wrong(seen)}
        return [
            replace(fault, cured=fault.layer not in still) if fault.settings else fault
            for fault in faults
        ]

    def _left_over(self, located: Sequence[Fault], wrong_updates: Collection[str]) -> list[Fault]:
        """Return the optimizer's faults, and those of the whole model that no layer explains."""
        phases = {fault.phase for fault in located}
        explained = set(_PHASES) if "forward" in phases else phases
        faults = []
        for fault in self._parity.faults:
            # Where most updates are wrong, the optimizer itself is, and no layer.
            if fault.phase == "optimizer" and 0 < 2 * len(wrong_updates) < len(
                self._pair.parameters
            ):
                layers = {name.rpartition(".")[0] for name in wrong_updates}
                new = sorted(layers - {fault.layer for fault in located})
                faults += [replace(fault, layer=n, cause="its update differs") for n in new]
            elif fault.phase not in explained:
                faults.append(fault)
        return faults


def _shown(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)
