"""Follows what a stage has found into the layers, which have the last word on it."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from ..core.errors import WorkerError, WorkerExhausted, some
from . import blame
from .lab import Lab
from .rules import Rule
from .search import Search
from .stages.finding import Finding, Lead
from .verdict import Fault, fault_text

log = logging.getLogger(__name__)

_MAX_PROBE_VALUES = 1 << 26  # that replays may move in all, before further probes are left out
_SLIGHT = 1e-3  # float32 inside a model explains no larger error


@dataclass
class Locator:
    lab: Lab
    other_weights: Collection[str]  # in which the sides differ, when each keeps its own
    searches: list[Search] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    obstacle: str | None = None  # why a search ended early

    def settle(self, finding: Finding, rule: Rule, known: Collection[str]) -> None:
        """Correct the finding by what the layers show. Those in `known` are blamed already."""
        if not finding.leads:
            return
        if finding.faults:
            log.info("Looking for the faulty layers")
        searches, stage = self._follow(finding.leads, rule, known), finding.stage
        if stage is None:
            return
        if any(search.wrong for search in searches):
            if any(search.random for search in searches):  # which is why the outputs differ
                finding.faults = [
                    f for f in finding.faults if (f.layer, f.phase) != (None, "forward")
                ]
            if stage.verdict != "mismatch" and self.faults:
                finding.stage = replace(
                    stage, verdict="mismatch", reason=fault_text(self.faults[0])
                )
        elif (stage.verdict != "match" or finding.excuse) and (
            reason := _excuse(finding, searches)
        ):
            finding.stage, finding.faults = replace(stage, verdict="match", reason=reason), []
            if not finding.excuse:
                finding.error = max((seen.error for s in searches for seen in s.seen), default=0)

    def _follow(self, leads: Sequence[Lead], rule: Rule, known: Collection[str]) -> list[Search]:
        searches: list[Search] = []
        try:
            for count, lead in enumerate(leads):
                wrong = {*known, *(seen.layer for search in searches for seen in search.wrong)}
                largest = max((search.values for search in self.searches), default=0)
                if wrong and lead.is_probe and (count + 1) * largest > _MAX_PROBE_VALUES:
                    break
                search = Search(self.lab.pair, lead.scene, rule, lead.is_random)
                search.plan(self.lab.usual)
                if wrong and lead.scene.mode == "eval" and not search.shows_more_than(wrong):
                    continue
                searches.append(search)
                self.searches.append(search)
                search.forward(lead.differs, wrong)
                if lead.backward and search.is_complete:
                    search.backward()
            found = self._new(searches, leads[0].step, known)
            self.faults += blame.explained(self.lab.pair, found, self.other_weights)
        except WorkerExhausted:
            raise
        except WorkerError as error:
            self.obstacle = str(error)
            self.faults += [fault for fault, _ in self._new(searches, leads[0].step, known)]
            for search in searches:
                search.is_complete = False
            self.lab.rebuild(self.lab.dtype)
        return searches

    def _new(
        self, searches: Sequence[Search], step: int, known: Collection[str]
    ) -> list[tuple[Fault, Search]]:
        found = blame.first_faults(self.lab.pair, searches, step)
        return [(fault, search) for fault, search in found if fault.layer not in known]


def _excuse(finding: Finding, searches: Sequence[Search]) -> str | None:
    """Say why whole models may differ although no layer does."""
    is_covered = len(searches) == len(finding.leads) and all(s.is_complete for s in searches)
    if not (finding.is_excusable and is_covered):
        return None
    random = sorted({layer or "the model itself" for s in searches for layer, _ in s.random})
    if random and any(lead.backward for lead in finding.leads):
        finding.untested.append(f"the gradients of {some(random)} while drawing random numbers")
    if random:
        return f"the sides draw other numbers, from equal distributions in {some(random)}"
    if all(lead.is_random and lead.differs for lead in finding.leads):
        return "the sides draw in another order, and each layer agrees from an equal seed"
    if (
        finding.error < _SLIGHT
        and not finding.excuse
        and any(search.has_float32 for search in searches)
    ):
        return f"float32 inside the model adds up to {finding.error:.1e}, and each layer agrees"
    return finding.excuse
