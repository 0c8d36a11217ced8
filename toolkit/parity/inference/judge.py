"""Takes such a pair through its stages: as built, its layers, and the probes."""

import logging
import math
from dataclasses import replace

from ...core.errors import InputError
from ...worker.protocols import Graph, Ran, Scene
from ..agreement import agreement_of
from ..batches import Stream
from ..graph.inquiry import Answer
from ..graph.names import weights_by_layer
from ..graph.rounding import FLOAT32_ROUNDING
from ..lab import Seen, float_error, seen_of
from ..outputs import paired_gaps
from ..rules import ROUNDING
from ..stages.as_built import HEADROOM
from ..stages.probes import judge_probes
from ..verdict import (
    WIDEST_TOLERANCE,
    Check,
    Fault,
    Parity,
    Stage,
    amount_text,
    ranked,
    summarise,
    worst_of,
)
from .layers import ask_layers, layers_obstacle
from .sides import Sides

log = logging.getLogger(__name__)

_MIN_TOLERANCE = 2e-5
_SHARP = 4  # times the reference's own rounding, over which the layers are asked
_WORSE = 10  # times the stored graph's error, over which the optimiser is at fault
_MAX_VALUES = 1 << 26  # that may be moved in all, in search of further faults
_DRAWN = 1e-3  # a change between two calls that no order of summing explains
_INT8_LOSS = 0.3  # beyond this, only the user's own metric can tell whether it will do


class Judge:
    def __init__(self, sides: Sides, steps: int, has_probes: bool) -> None:
        self._sides, self._steps, self._has_probes = sides, steps, has_probes
        self._faults: dict[str | None, Fault] = {}
        self._answers: list[Answer] = []
        self._rows: list[Seen] = []  # of the user's inputs, as they are
        self._untested: list[str] = []
        self._tolerance = self._usual = 0.0  # the second is the usual batch's error, if it agrees
        self.caveats: list[str] = []

    def run(self) -> Parity:
        sides = self._sides
        usual = self._first()
        log.info("Looking at each layer")
        answer = ask_layers(sides, replace(sides.usual, name=""), usual.ours, ())
        self._note(answer)
        parity = self._as_built(usual, answer)
        stages = [*parity.stages, *self._layers(answer)]
        if self._has_probes and sides.is_steady and not usual.ours.is_random:
            log.info("Probes")
            finding = judge_probes(sides, self._agrees, has_scales=not sides.rule.coarse)
            stages += filter(None, [finding.stage])
            self._untested += finding.untested
        elif not self._has_probes:
            self._untested.append("other batch sizes, shapes and scales, because --probes is none")
        return self._summed_up(parity, stages, answer)

    def _first(self) -> Seen:
        sides, scene = self._sides, self._sides.usual
        ours, theirs = (sides.run(side, scene) for side in (0, 1))
        if ours.failure or theirs.is_refused:
            role, ran = ("reference", ours) if ours.failure else ("candidate", theirs)
            raise InputError(
                f"The {role} cannot run on these inputs: {ran.failure}. Check --input-shape and "
                "--batch-size, or give its real --inputs."
            )
        if names := _same_but_for_names(ours, theirs) if sides.workers[1].can(Graph) else {}:
            sides.rename_outputs(names)
            self.caveats += [
                f"the output {own} was taken for {name}" for own, name in names.items()
            ]
            theirs = sides.run(1, scene)
        sides.is_steady = (
            bool(theirs.failure) or seen_of(theirs, sides.run(1, scene)).error < _DRAWN
        )
        if not (sides.is_steady or ours.is_random):
            self.caveats.append(
                "the candidate's output changes from call to call, as when dropout is exported"
            )
        return seen_of(ours, theirs)

    def _as_built(self, usual: Seen, answer: Answer | None) -> Parity:
        sides, checks, agrees = self._sides, list[Check](), True
        self._untested += usual.untested
        real = sides.batches.real
        steps = min(self._steps, len(real.first) // sides.batches.size) if real else self._steps
        self._tolerance = self._wide(sides.usual, usual)
        for index in range(max(steps, 1)):
            scene = Scene(sides.batches.inputs(Stream.EVALUATION, index))
            if seen := sides.watch(scene) if index else usual:
                self._rows.append(seen)
                checks.append(summarise("eval_output", index, seen.gaps, self._tolerance))
                agrees &= usual.ours.is_random or self._agrees(
                    scene, seen, None if index else answer
                )
                if agrees and not (index or self._faults) and self._error(seen) <= self._tolerance:
                    self._usual = self._error(seen)
        error = max(map(self._error, self._rows))
        other = sides.run(0, Scene(sides.batches.contrast()))
        sensitivity = min(seen_of(usual.ours, other).error, 1)
        dtypes = " against ".join(dict.fromkeys(layout.dtype for layout in sides.layouts))
        reason = f"largest error {error:.1e} in {dtypes}"
        is_cleared = bool(answer and answer.is_complete)
        if doubt := self._doubt(usual, error, sensitivity, is_cleared) if agrees else None:
            stage = Stage("as_built", "inconclusive", doubt)
        elif agrees and error > self._tolerance:
            stage = Stage("as_built", "match", f"{reason}, which each layer's rounding explains")
        else:
            tolerance = "" if sides.rule.is_int8 else f", tolerance {self._tolerance:.0e}"
            stage = Stage("as_built", "match" if agrees else "mismatch", reason + tolerance)
        return Parity(
            tolerance=self._tolerance,
            largest_error=error,
            input_sensitivity=sensitivity,
            checks=tuple(checks),
            rule=sides.dtype,
            stages=(stage,),
            steps_dtype="float32",
        )

    def _doubt(self, usual: Seen, error: float, sensitivity: float, is_cleared: bool) -> str | None:
        if usual.ours.is_random:
            return "the reference draws random numbers in evaluation mode, and no graph draws those"
        if not is_cleared and any("integers" in (g.defect or "") for g in usual.gaps.values()):
            return f"{usual.defect}, and without the layers rounding cannot be told from a fault"
        if not all(gap.reference_finite for gap in usual.gaps.values()):
            return "the reference itself gives NaN or infinity"
        if self._sides.rule.is_int8 and (
            agreement := agreement_of(self._rows, self._sides.batches)
        ):
            if agreement.error > (_INT8_LOSS if is_cleared else WIDEST_TOLERANCE):
                return f"the output is off by {agreement.error:.0%}, so judge it by your own metric"
        elif not (is_cleared and self._sides.rule.coarse) and error > WIDEST_TOLERANCE:
            return f"rounding moves the output by {error:.1e}, which would hide a fault"
        if not is_cleared and sensitivity < _WORSE * max(error, FLOAT32_ROUNDING):
            return (
                f"the output all but ignores the input (two batches differ by {sensitivity:.1e}), "
                "so a fault could not show"
            )
        return None

    def _layers(self, answer: Answer | None) -> list[Stage]:
        if not answer:
            obstacle = layers_obstacle(self._sides) or "its tensors cannot be had one by one"
            self._untested.append(f"single layers, because {obstacle}")
            return []
        if self._rows[0].ours.is_random:
            return []
        if answer.faults:
            return [Stage("layers", "mismatch", answer.faults[0].cause)]
        worst = max((one.error for one in answer.errors if one.error < math.inf), default=0)
        reason = f"{len(answer.errors)} tested alone, with errors up to {worst:.1e}"
        return [Stage("layers", "match", reason)] if answer.is_complete else []

    def _error(self, seen: Seen) -> float:
        return float_error(seen) if self._sides.rule.coarse else seen.error

    def _wide(self, scene: Scene, seen: Seen) -> float:
        """Return the error that rounding may cause. Float64 is asked only if it can matter."""
        sides = self._sides
        if sides.rule.is_int8:
            return _INT8_LOSS
        if self._error(seen) <= FLOAT32_ROUNDING or seen.defect:
            return _MIN_TOLERANCE
        return max(HEADROOM[sides.dtype] * sides.noise(scene, seen.ours), _MIN_TOLERANCE)

    def _agrees(self, scene: Scene, seen: Seen, answer: Answer | None = None) -> bool:
        """The layers have the last word on a difference. `answer` is theirs, if it is known."""
        sides, error = self._sides, self._error(seen)
        if scene.is_users_rows:
            self._rows.append(seen)
        if answer and answer.faults and seen.defect:
            return False
        if error <= max(FLOAT32_ROUNDING, 2 * self._usual):
            return True
        wide = self._wide(scene, seen)
        # In int8 the layers are tested unfused, so a fused kernel's fault shows only here.
        if error <= self._sharp(scene, wide) and not (answer and sides.rule.is_int8):
            return True
        if self._faults and (self._is_spent() or scene.before is not None):
            return error <= wide
        if not (answer or seen.theirs.is_fatal):
            answer = self._ask(scene, seen, is_close=error <= wide)
        if (answer and answer.faults) or self._is_the_optimisers(scene, seen, wide):
            return False
        is_gross = error == math.inf and "integers" not in (seen.defect or "")
        is_explained = sides.rule.is_int8 or bool(answer and answer.is_complete)
        if error <= wide or (is_explained and not is_gross):
            return True
        self._faults.setdefault(None, _of_the_whole(scene, error, seen.defect))
        return False

    def _sharp(self, scene: Scene, wide: float) -> float:
        """Return the error over which the layers are asked."""
        if self._sides.rule.coarse:
            return 0 if scene.name else wide
        return wide * _SHARP / HEADROOM["float32"] if wide > _MIN_TOLERANCE else 0

    def _is_spent(self) -> bool:
        """Say whether to look for no further faults."""
        is_blind = any(one.is_reshaped for one in self._answers[:1])
        return is_blind or sum(one.values for one in self._answers) > _MAX_VALUES

    def _ask(self, scene: Scene, seen: Seen, is_close: bool) -> Answer | None:
        answer, is_int8 = (
            ask_layers(self._sides, scene, seen.ours, self._faults),
            self._sides.rule.is_int8,
        )
        if answer and (is_close or is_int8) and all(seen is not row for row in self._rows):
            # On a probe's odd inputs only a plain fault counts. Int8 is not made for them.
            least = _INT8_LOSS if is_int8 else _MIN_TOLERANCE
            answer.faults = [fault for fault in answer.faults if fault.error > least]
        self._note(answer)
        return answer

    def _is_the_optimisers(self, scene: Scene, seen: Seen, wide: float) -> bool:
        """Find the first level of optimisation that is much worse than the stored graph."""
        sides, worker, error = self._sides, self._sides.workers[1], self._error(seen)
        floor, times = (8 * ROUNDING["int8"], 3) if sides.rule.is_int8 else (wide, _WORSE)
        if error <= floor or not worker.can(Graph) or seen.theirs.is_fatal:
            return False
        runs = (
            seen_of(seen.ours, worker.graph.run_level(lv, scene)) for lv in worker.graph.levels()
        )
        limit = max(floor, times * self._error(next(runs)))
        levels = zip(worker.graph.levels()[1:], runs, strict=True)
        level = error > limit and next((lv for lv, one in levels if self._error(one) > limit), None)
        if not level:
            return False
        answer = ask_layers(sides, scene, seen.ours, self._faults, level)
        if answer and answer.is_complete and not (answer.faults or sides.rule.is_int8):
            return False
        name = worker.spec.backend.name
        culprit = f"{name}'s compiler" if level == "compiled" else f"{name}'s optimiser ({level})"
        for fault in (answer and answer.faults) or [_of_the_whole(scene, error, seen.defect)]:
            cause = f"{fault.cause}; the graph as it is stored agrees, so {culprit} is at fault"
            self._faults.setdefault(fault.layer, replace(fault, cause=cause, origin="optimiser"))
        return True

    def _note(self, answer: Answer | None) -> None:
        if answer:
            self._answers.append(answer)
            is_graph = self._sides.workers[1].can(Graph)
            known = {layer for f in self._faults.values() for layer in f.layers or [f.layer]}
            named = {layer for f in answer.faults for layer in f.layers or [f.layer]}
            if any(fault.layer not in named for fault in self._answers[0].faults):
                return  # it has missed a fault of the usual batch, and may blame others for it
            for fault in (fault for fault in answer.faults if known.isdisjoint(fault.layers)):
                marked = replace(fault, origin="graph" if is_graph else None)
                self._faults.setdefault(fault.layer, marked)

    def _summed_up(self, parity: Parity, stages: list[Stage], answer: Answer | None) -> Parity:
        sides, faults = self._sides, list(self._faults.values())
        located = [fault for fault in faults if fault.layer is not None]
        weighted = weights_by_layer(sides.layouts[0])
        if len(located) > 2 and 2 * sum(f.layer in weighted for f in located) > len(
            [one for one in self._answers[0].errors if one.layer in weighted]
        ):
            self.caveats.append(
                "most layers with weights differ, so the sides probably hold other weights. Load "
                "the candidate's in the reference's function, or give them as --weights"
            )
        if sides.rule.coarse:
            self._untested.append(
                f"faults that are slighter than the rounding of {sides.dtype}. Compare the float32 "
                "model that it was made from too"
            )
        is_cut_short = any(not one.is_complete for one in self._answers)
        rows = [seen for seen in self._rows[parity.checks[-1].step + 1 :] if sides.batches.real]
        parity = replace(
            parity,
            stages=tuple(stages),
            untested=tuple(dict.fromkeys(self._untested)),
            layers=tuple(answer.errors if answer else ()),
            location_error="Not all of the graph was reached." if is_cut_short and faults else None,
            agreement=agreement_of(rows or self._rows, sides.batches),
            sensitive=ranked(answer.sensitive if answer else ()),
        )
        return worst_of(parity, stages, located or faults)


def _of_the_whole(scene: Scene, error: float, defect: str | None) -> Fault:
    cause = f"the output differs {scene.name}".strip() + f": {amount_text(error, defect)}"
    return Fault(None, "forward", cause, 0, error)


def _same_but_for_names(ours: Ran, theirs: Ran) -> dict[str, str]:
    """Whoever exports names the outputs. Those left over pair in order, if their shapes fit."""
    left = paired_gaps(ours.outputs, theirs.outputs)[1].one_sided
    shapes = [
        [ran.outputs[p].shape for p in paths]
        for ran, paths in zip((ours, theirs), left, strict=True)
    ]
    return dict(zip(left[1], left[0], strict=True)) if shapes[0] == shapes[1] else {}
