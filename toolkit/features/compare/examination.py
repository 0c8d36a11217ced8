"""Takes a prepared pair through the six stages, and finds the layers behind what differs."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

from ...core.errors import WorkerError, WorkerExhausted
from ...parity import blame
from ...parity.batches import Stream
from ...parity.lab import Lab, Seen, seen_of
from ...parity.procedure import ParityTest, compare_inference
from ...parity.rules import FLOAT32, ROUNDING, Rule
from ...parity.search import Search
from ...parity.stages.as_built import coarsest, judge_as_built
from ...parity.stages.constants import Constants, judge_constants
from ...parity.stages.finding import Finding, Lead, some
from ...parity.stages.probes import judge_probes, scale_scenes
from ...parity.stages.settings import judge_settings
from ...parity.stages.training import judge_training, training_scenes
from ...parity.verdict import PHASES, Fault, Parity, Stage, fault_text
from ...worker.protocols import OWN_DTYPE, Scene
from .preparation import Preparation

log = logging.getLogger(__name__)

_ORDER = "constants", "as_built", "float64", "float32", "training", "probes", "settings"
_MAX_PROBE_VALUES = 1 << 26  # that replays of probes may move, once a fault has been found
_SLIGHT = 1e-3  # float32 inside a model can explain no more than this


class Examination:
    """`report` gets the parity so far, whenever it grows."""

    def __init__(self, prepared: Preparation, lab: Lab, report: Callable[[Parity], None]) -> None:
        self._prepared, self._lab, self._report = prepared, lab, report
        self._config, self._exact = prepared.config, Parity()
        self._findings: dict[str, Finding] = {}
        self._searches: list[Search] = []
        self._located: list[Fault] = []
        self._obstacle: str | None = None
        self._is_done = False
        self.test: ParityTest | None = None

    @property
    def _differs(self) -> bool:
        return any(f.stage and f.stage.verdict == "mismatch" for f in self._findings.values())

    @property
    def caveats(self) -> list[str]:
        return [text for finding in self._findings.values() for text in finding.caveats]

    def exactly(self, constants: Constants) -> None:
        """Run the constants and the float64 test."""
        lab, config = self._lab, self._config
        if lab.pair.is_synced:
            self._findings["constants"], wrong = judge_constants(lab, constants)
        if self._prepared.trains:
            self.test = ParityTest(lab.pair, lab.batches, self._prepared.task.classes, lab.rule)
            for done, self._exact in enumerate(self.test.run(config.steps), 1):  # noqa: B020
                self._report(self.parity())
                error = self._exact.largest_error
                log.info(
                    "%s step %d of %d: largest error %.1e",
                    lab.dtype.capitalize(),
                    done,
                    config.steps,
                    error,
                )
        else:
            self._exact = compare_inference(lab.pair.sides, lab.batches, config.steps, lab.rule)
        if lab.pair.is_synced:  # so that a wrong constant is not blamed again on all that use it
            lab.setup = replace(
                lab.setup,
                apart=set(lab.setup.apart) - set(wrong),
                start=lab.setup.start | {n: constants.differing[n][0] for n in wrong},
            )

    def further(self) -> None:
        """Run the stages that need the same pair, and then each side as it is built."""
        lab, config, prepared = self._lab, self._config, self._prepared
        lab.rewind()
        usual = seen_of(lab.run(0, lab.usual), lab.run(1, lab.usual))
        self._settle(lab.rule.dtype, self._exact_finding(usual))
        if prepared.trains:
            log.info("Training mode")
            self._settle(
                "training", judge_training(lab, prepared.task.obeys_training, self._differs)
            )
        if config.probes == "auto":
            log.info("Probes")
            has_fixed_size = bool(config.candidate_model.zoo_entry.get("fixed_size"))
            self._settle("probes", judge_probes(lab, usual, self._differs, has_fixed_size))
        scenes = [lab.usual, *(scale_scenes(lab.batches)[1:2] if config.probes == "auto" else ())]
        if prepared.trains and prepared.task.obeys_training:
            scenes.append(training_scenes(lab)[0])
        blamed = {fault.layer for fault in self._faults()}
        self._settle("settings", judge_settings(lab, scenes, blamed, self._differs))
        log.info("Each side as it is built")
        differs = self._differs
        lab.rebuild(OWN_DTYPE)
        exact = usual.ours if lab.rule.dtype == "float64" else None
        finding, self._tolerance = judge_as_built(lab, exact, config.probes == "auto", differs)
        if differs:  # then it shows nothing new, but for a hidden dtype
            finding.leads, finding.faults = [], [f for f in finding.faults if f.layer is not None]
        self._is_done = True
        self._settle("as_built", finding)

    def _exact_finding(self, usual: Seen) -> Finding:
        lab, exact = self._lab, self._exact
        finding = Finding(
            Stage(lab.rule.dtype, exact.verdict, exact.reason),
            list(exact.faults),
            untested=usual.untested,
        )
        failed = [c for c in (*exact.checks, *exact.input_checks) if not c.passed]
        phases = {PHASES[check.quantity] for check in failed if check.quantity != "eval_output"}
        finding.error = max((check.error for check in failed), default=0)
        self._step = next((c.step for c in failed if c.quantity != "eval_output"), 0)
        # Float32 and integers hide what is slight, and a layer alone does not.
        is_blunt = bool(lab.rule.headroom) or not self._prepared.task.has_floats
        if self._prepared.trains and (phases - {"optimizer"} or is_blunt):
            scene = Scene(lab.batches.inputs(Stream.TRAINING, self._step), "steady")
            finding.leads.append(
                Lead(scene, "forward" in phases, "backward" in phases or is_blunt, usual.is_random)
            )
        for index in sorted(
            {c.step for c in failed if c.quantity == "eval_output"} or [0] * is_blunt
        )[:1]:
            scene = replace(lab.usual, inputs=lab.batches.inputs(Stream.EVALUATION, index))
            finding.leads.append(Lead(scene, bool(failed), is_random=usual.is_random))
        return finding

    def _settle(self, name: str, finding: Finding) -> None:
        """Follow a stage's leads. The layers have the last word on what differed."""
        self._findings[name] = finding
        self._report(self.parity())
        if not finding.leads:
            return
        if finding.stage is None or finding.stage.verdict == "mismatch":
            log.info("Looking for the faulty layers")
        searches = self._follow(finding.leads, FLOAT32 if name == "as_built" else self._lab.rule)
        found = any(search.wrong for search in searches)
        if (stage := finding.stage) and found and stage.verdict != "mismatch":
            if (
                self._lab.rule.headroom
                or not self._prepared.task.has_floats
                or stage.verdict == "inconclusive"
            ):
                finding.stage = replace(
                    stage, verdict="mismatch", reason=fault_text(self._located[0])
                )
        elif (
            stage
            and stage.verdict != "match"
            and not found
            and (why := self._excuse(name, finding, searches))
        ):
            finding.stage, finding.faults = replace(stage, verdict="match", reason=why), []
            if name == self._lab.rule.dtype:
                self._exact = replace(
                    self._exact, largest_error=max(s.error for x in searches for s in x.seen)
                )
        self._report(self.parity())

    def _excuse(self, name: str, finding: Finding, searches: Sequence[Search]) -> str | None:
        """Say why whole models may differ although no layer does."""
        is_open = any(w.spec.backend.compiles for w in self._lab.pair.workers) and name.startswith(
            "float"
        )
        if (
            is_open
            or len(searches) < len(finding.leads)
            or not all(s.is_complete for s in searches)
        ):
            return None
        if any(fault.phase == "optimizer" for fault in finding.faults):
            return None
        if random := {layer for search in searches for layer, _ in search.random}:
            if any(lead.backward for lead in finding.leads):
                finding.untested.append(
                    f"the gradients of {some(sorted(name or 'the model itself' for name in random))} while drawing random numbers"
                )
            return f"the sides draw other random numbers; {len(random)} random layers agree in distribution, and the others exactly"
        if finding.error < _SLIGHT and name != "as_built" and any(s.has_float32 for s in searches):
            return f"error {finding.error:.1e} from float32 inside the model; each layer agrees within its own rounding"
        return None

    def _follow(self, leads: Sequence[Lead], rule: Rule) -> list[Search]:
        lab, searches = self._lab, list[Search]()
        narrow = coarsest([lab.pair.layout.dtype, lab.pair.candidate_layout.dtype])
        if lab.dtype == OWN_DTYPE and ROUNDING[narrow] > ROUNDING["float32"]:
            rule = replace(
                rule, layer_tolerances=dict.fromkeys(rule.layer_tolerances, 32 * ROUNDING[narrow])
            )
        known = {fault.layer for fault in self._of_layers()}
        skipped = 0
        try:
            for lead in leads:
                wrong = known | {seen.layer for search in searches for seen in search.wrong}
                cost = (len(self._searches) + skipped) * max(
                    (s.values for s in self._searches), default=0
                )
                is_probe = lead.scene.name.startswith("on ")
                if wrong and is_probe and cost > _MAX_PROBE_VALUES:
                    break
                (search := Search(lab.pair, lead.scene, rule, lead.is_random)).plan(lab.usual)
                if wrong and lead.scene.mode == "eval" and not search.shows_more_than(wrong):
                    skipped += 1
                    continue
                searches.append(search)
                self._searches.append(search)
                search.forward(lead.differs, thorough=lead.differs and not wrong)
                if lead.backward and search.is_complete:
                    search.backward()
            found = [
                both
                for both in blame.first_faults(lab.pair, searches, self._step)
                if both[0].layer not in known
            ]
            self._located += (
                blame.explained(lab.pair, found, self._prepared.other_weights) if found else []
            )
        except WorkerExhausted:
            raise
        except WorkerError as error:
            self._obstacle = str(error)
            found = blame.first_faults(lab.pair, searches, self._step)
            self._located += [fault for fault, _ in found if fault.layer not in known]
            for search in searches:
                search.is_complete = False
            lab.rewind()
        return searches

    def _of_layers(self) -> list[Fault]:
        """Return one fault for each layer. A hidden dtype explains more than a replay does."""
        staged = [
            f for name in _ORDER if name in self._findings for f in self._findings[name].faults
        ]
        first: dict[str, Fault] = {}
        for fault in (*staged, *self._located):
            if fault.layer is not None:
                first.setdefault(fault.layer, fault)
        return list(first.values())

    def _faults(self) -> list[Fault]:
        whole = [
            f for finding in self._findings.values() for f in finding.faults if f.layer is None
        ]
        located, updates = self._of_layers(), self.test.wrong_updates if self.test else ()
        return [*located, *blame.left_over(self._lab.pair, whole, located, updates)]

    def parity(self) -> Parity:
        """Return the worst of the stages so far. It is no match before the last has run."""
        exact, findings = self._exact, self._findings
        stages = [stage for name in _ORDER if name in findings and (stage := findings[name].stage)]
        main = findings.get(
            self._lab.rule.dtype,
            Finding(Stage("", exact.verdict, exact.reason), list(exact.faults)),
        )
        assert main.stage
        worst = max(
            [main.stage, *stages],
            key=lambda s: ("match", "inconclusive", "mismatch").index(s.verdict),
        )
        verdict, reason = worst.verdict, worst.reason
        faults = (self._faults() or main.faults) if verdict == "mismatch" else []
        if faults and (self._searches or faults[0].layer is not None):
            reason = fault_text(faults[0]) + (
                f" (the first of {len(faults)} faults)" if len(faults) > 1 else ""
            )
        elif verdict == "match" and not self._is_done:
            verdict, reason = "inconclusive", "stopped before the last stage"
        parity = replace(
            exact,
            verdict=verdict,
            reason=reason,
            faults=tuple(faults),
            stages=tuple(stages),
            untested=tuple(dict.fromkeys(self._untested())),
            layers=blame.layer_errors(self._searches) if faults else (),
            location_error=self._obstacle,
        )
        narrow = coarsest([layout.dtype for layout in self._prepared.layouts])
        if (
            ROUNDING[narrow] > ROUNDING["float32"]
            and (built := findings.get("as_built"))
            and built.stage
        ):
            reason = f"{built.stage.reason}; widened, {reason}" if verdict == "match" else reason
            return replace(
                parity,
                rule=narrow,
                largest_error=built.error,
                tolerance=self._tolerance,
                reason=reason,
            )
        return parity

    def _untested(self) -> list[str]:
        found = [
            *self._prepared.untested,
            *(t for f in self._findings.values() for t in f.untested),
        ]
        if moot := [
            n for n in _ORDER if (f := self._findings.get(n)) and not f.stage and self._differs
        ]:
            found.append(
                f"the stages {', '.join(moot)}, which only served to find faults, as the sides already differ"
            )
        if self._config.probes == "none":
            found.append("other batch sizes, shapes and scales, because --probes is none")
        if closed := [
            w.spec.backend.name for w in self._lab.pair.workers if w.spec.backend.compiles
        ]:
            found.append(
                f"{closed[0]} itself in training mode and on the probes, which ran eagerly"
            )
        return found
