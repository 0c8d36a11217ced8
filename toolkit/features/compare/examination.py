"""Takes a prepared pair through the six stages. The verdict is the worst of theirs."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ...parity import blame
from ...parity.lab import Lab, seen_of
from ...parity.locator import Locator
from ...parity.procedure import ParityTest, compare_inference
from ...parity.rules import Rule, coarsest, is_narrow, rule_as_built
from ...parity.stages.as_built import judge_as_built
from ...parity.stages.constants import Constants, judge_constants
from ...parity.stages.exact import judge_exact
from ...parity.stages.finding import Finding
from ...parity.stages.probes import agrees_exactly, judge_probes, scale_scenes
from ...parity.stages.settings import judge_settings
from ...parity.stages.training import judge_training, training_scenes
from ...parity.tensors import NOT_FINITE
from ...parity.verdict import Fault, Parity, Stage, ranked, worst_of
from ...worker.protocols import OWN_DTYPE
from .preparation import Preparation

log = logging.getLogger(__name__)

_ORDER = "constants", "as_built", "float64", "float32", "training", "probes", "settings"


class Examination:
    """`report` gets the parity so far, whenever it grows."""

    def __init__(self, prepared: Preparation, lab: Lab, report: Callable[[Parity], None]) -> None:
        self._prepared, self._lab, self._report = prepared, lab, report
        self._config, self._exact = prepared.config, Parity()
        self._dtype = coarsest([layout.dtype for layout in prepared.layouts])
        self._findings: dict[str, Finding] = {}
        self._locator = Locator(lab, prepared.other_weights)
        self.test: ParityTest | None = None

    @property
    def caveats(self) -> list[str]:
        return [text for finding in self._findings.values() for text in finding.caveats]

    @property
    def _differs(self) -> bool:
        return any(f.stage and f.stage.verdict == "mismatch" for f in self._findings.values())

    def exactly(self, constants: Constants) -> None:
        """Run the constants and the float64 test."""
        lab, steps = self._lab, self._config.steps
        self._findings["constants"], wrong = judge_constants(lab, constants)
        if self._prepared.trains:
            self.test = ParityTest(lab.pair, lab.batches, self._prepared.task.classes, lab.rule)
            for done, parity in enumerate(self.test.run(steps), 1):
                self._exact, dtype = parity, lab.dtype.capitalize()
                self._report(self.parity())
                error = parity.largest_error
                log.info("%s step %d of %d: largest error %.1e", dtype, done, steps, error)
        else:
            self._exact = compare_inference(lab.pair.sides, lab.batches, steps, lab.rule)
        # From here on a wrong constant is mended, so that no layer is blamed for using it.
        setup = lab.setup.also_starting_with({n: constants.differing[n][0] for n in wrong})
        lab.setup = replace(setup, apart=set(setup.apart) - set(wrong))

    def is_spoilt_by_widening(self) -> bool:
        """Float64's lowest number, as a mask, is -inf in a float32 softmax. A full row is NaN."""
        lab, checks = self._lab, [c for c in self._exact.checks if c.quantity == "eval_output"]
        if all(check.reference_finite and check.defect != NOT_FINITE for check in checks):
            return False
        lab.rebuild(OWN_DTYPE)
        is_finite = (seen := lab.watch(lab.usual)) is not None and seen.defect != NOT_FINITE
        if not is_finite:
            lab.rebuild(lab.rule.dtype)
        return is_finite

    def further(self) -> None:
        """Run the stages that need the same pair, and then each side as it is built."""
        lab, task, has_probes = self._lab, self._prepared.task, self._config.probes == "auto"
        lab.rewind()
        usual = seen_of(lab.run(0, lab.usual), lab.run(1, lab.usual))
        self._settle(lab.rule.dtype, judge_exact(lab, self._exact, usual, task.has_floats))
        scenes = [lab.usual]
        if self._prepared.trains:
            log.info("Training mode")
            self._settle("training", judge_training(lab, task.obeys_training, self._differs))
            scenes += training_scenes(lab)[:1] if task.obeys_training else []
        if has_probes:
            log.info("Probes")
            has_fixed_size = bool(self._config.candidate_model.zoo_entry.get("fixed_size"))
            agrees = None if self._differs else partial(agrees_exactly, lab, usual)
            self._settle("probes", judge_probes(lab, agrees, has_fixed_size))
            scenes += scale_scenes(lab.batches)[1:2]  # small inputs show an eps
        self._settle("settings", judge_settings(lab, scenes, self._of_layers(), self._differs))
        log.info("Each side as it is built")
        lab.rebuild(OWN_DTYPE)
        exact = usual.ours if lab.rule.dtype == "float64" else None
        finding = judge_as_built(lab, exact, has_probes, self._differs)
        self._settle("as_built", finding, rule_as_built(self._dtype))

    def _settle(self, name: str, finding: Finding, rule: Rule | None = None) -> None:
        self._findings[name] = finding
        self._report(self.parity())
        self._locator.settle(finding, rule or self._lab.rule, self._of_layers())
        self._report(self.parity())

    def _of_layers(self) -> dict[str, Fault]:
        """A stage's own word on a layer, such as a hidden dtype, says more than a replay."""
        staged = (f for name in _ORDER for f in self._findings.get(name, Finding()).faults)
        first: dict[str, Fault] = {}
        for fault in (*staged, *self._locator.faults):
            if fault.layer is not None:
                first.setdefault(fault.layer, fault)
        return first

    def _faults(self) -> list[Fault]:
        whole = [f for one in self._findings.values() for f in one.faults if f.layer is None]
        located, updates = (
            [*self._of_layers().values()],
            self.test.wrong_updates if self.test else (),
        )
        return [*located, *blame.left_over(self._lab.pair, whole, located, updates)]

    def parity(self) -> Parity:
        """Return the worst of the stages so far. It is no match before the last has run."""
        exact, findings = self._exact, self._findings
        stages = [stage for name in _ORDER if name in findings and (stage := findings[name].stage)]
        main, built = findings.get(self._lab.rule.dtype), findings.get("as_built")
        first = main.stage if main and main.stage else Stage("", exact.verdict, exact.reason)
        parity = replace(
            exact,
            stages=tuple(stages),
            untested=tuple(dict.fromkeys(self._untested())),
            location_error=self._locator.obstacle,
        )
        if main and first.verdict == "match":  # perhaps by the layers alone
            parity = replace(parity, faults=(), largest_error=main.error)
        differs = any(stage.verdict == "mismatch" for stage in (first, *stages))
        parity = worst_of(parity, [first, *stages], faults := self._faults() if differs else [])
        if faults:
            exactly = [search for search in self._locator.searches if not search.coarse]
            parity = replace(parity, layers=blame.layer_errors(exactly))
        elif parity.verdict == "match" and not built:
            return replace(parity, verdict="inconclusive", reason="stopped before the last stage")
        if built and built.stage and is_narrow(self._dtype):
            both = f"{built.stage.reason}; widened, {parity.reason}"
            coarse = [search for search in self._locator.searches if search.coarse]
            return replace(
                parity,
                reason=both if parity.verdict == "match" else parity.reason,
                rule=self._dtype,
                largest_error=built.error,
                tolerance=built.tolerance,
                agreement=built.agreement,
                sensitive=ranked(blame.layer_errors(coarse)),
            )
        return parity

    def _untested(self) -> list[str]:
        found = [
            *self._prepared.untested,
            *(t for f in self._findings.values() for t in f.untested),
        ]
        moot = [n for n in _ORDER[1:] if n in self._findings and not self._findings[n].stage]
        if moot and self._differs:
            found.append(f"whether {', '.join(moot)} would match once the faults are mended")
        if self._config.probes == "none":
            found.append("other batch sizes, shapes and scales, because --probes is none")
        for backend in {
            w.spec.backend.name for w in self._lab.pair.workers if w.spec.backend.compiles
        }:
            found.append(f"{backend} as built, in training mode and on probes, which ran eagerly")
        return found
