"""Builds both models, and settles how they pair, what they start from and whether they train."""

import logging
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import combinations
from pathlib import Path

from ...backends.proxy import Worker, together
from ...backends.registry import ROLES
from ...core.arrays import Inputs, Tensors
from ...core.errors import InputError, PairingError, some
from ...parity.batches import Stream
from ...parity.guess.trials import infer_names
from ...parity.lab import Lab, Setup
from ...parity.name_map import NameMap
from ...parity.orders import flipped, misshapen_outputs, turning_side
from ...parity.pair import (
    Pair,
    Reference,
    Task,
    agree_on_task,
    count_parameters,
    load_models,
    pair_up,
)
from ...parity.pairing import Pairing, key_differences, pair_layers, pair_names
from ...parity.replay import Observation
from ...parity.rules import Rule, coarsest, is_narrow
from ...parity.search import Search
from ...parity.stages.constants import Constants, sort_buffers
from ...parity.survey import (
    Survey,
    buffer_names,
    check_memory,
    initialisation_caveats,
    survey,
    were_built_alike,
)
from ...parity.tensors import measure_gap
from ...parity.weights import make_start, start_from, state_of
from ...parity.zoo import ModelSource, names_between
from ...worker.conversion import WeightConverter
from ...worker.protocols import INPUT, Scene, Trainable
from .config import CompareConfig
from .step_timer import Stage, stage_apart

log = logging.getLogger(__name__)

_SAME_WEIGHTS, _GROSS = 1e-6, 1e-4


class Unpaired(PairingError):
    """The two models do not have the same weights, under any names."""


@dataclass
class Preparation:
    config: CompareConfig
    revive: Callable[[], Sequence[Worker]]
    spill: Path | None = None  # a folder for a large model's weights
    caveats: list[str] = field(default_factory=list)
    untested: list[str] = field(default_factory=list)
    inferred: NameMap | None = None
    other_weights: list[str] = field(default_factory=list)  # under --weights own

    def build(self) -> bool:
        """Build each model as it is, and say whether both can be widened: none is quantised."""
        config, self._workers = self.config, self.revive()
        example = config.batches.inputs(Stream.EVALUATION)
        self.models = [replace(model, example=example) for model in config.models]
        if "int8" in config.dtypes:
            return False
        self.layouts = load_models(self._workers, self.models, config.seed, config.dtypes)
        if (side := turning_side(self.layouts)) is not None:
            self._turn_by_shapes(side, example)
        return all(layout.dtype != "int8" for layout in self.layouts)

    def _turn_by_shapes(self, side: int, example: Inputs) -> None:
        def flip(name: str) -> None:
            self.models = flipped(self.models, side, name)
            spec, dtype = self.models[side].spec, self.config.dtypes[side]
            self.layouts[side] = self._workers[side].runner.load(spec, self.config.seed, dtype)

        def surplus() -> int:
            return abs(count_parameters(self.layouts[0]) - count_parameters(self.layouts[1]))

        layout = self.layouts[side]
        if INPUT in layout.turnable and INPUT not in layout.doubtful and (before := surplus()):
            flip(INPUT)
            if surplus() >= before:
                flip(INPUT)
        if set(self.layouts[side].turnable) - {INPUT}:
            for name in misshapen_outputs(self._workers, side, example):
                flip(name)

    def _turn_by_values(self, lab: Lab, side: int) -> None:
        """Where the channels are as many as the places, take the order in which the sides agree."""

        def error(models: Sequence[ModelSource]) -> float:
            if lab.setup.models is not models:
                lab.setup = replace(lab.setup, models=models)
                lab.rebuild(lab.dtype)
            return seen.error if (seen := lab.watch(lab.usual)) else 0

        names = self.layouts[side].doubtful
        choices = [c for n in range(1, min(len(names), 2) + 1) for c in combinations(names, n)]
        if not choices or (first := error(self.models)) < _GROSS:
            return
        tried = [reduce(lambda m, name: flipped(m, side, name), c, self.models) for c in choices]
        least, best = min((error(models), at) for at, models in enumerate(tried))
        self.models = tried[best] if least < first / 2 else self.models
        error(self.models)

    def choose_task(self) -> None:
        self.task, self.trains = self._possible_task()
        self.models = self.task.fitted(self.models)
        self.untested += self.task.outputs.untested
        check_memory(self.layouts, self.trains)

    def _possible_task(self) -> tuple[Task, bool]:
        batches, sides = self.config.batches, [worker.trainable for worker in self._workers]
        obstacles = (
            f"the {r} {side.cannot_train}"
            for r, side in zip(ROLES, self.layouts, strict=True)
            if side.cannot_train
        )
        obstacle = "--mode is infer" if self.config.mode == "infer" else next(obstacles, None)
        if not obstacle:
            task = agree_on_task(sides, batches)
            scene = Scene(batches.inputs(Stream.TRAINING), "steady")
            if not task.has_floats:
                obstacle = "the reference returns no floats"
            elif (
                failure := self._workers[0].inspectable.run(scene, list(task.outputs.twins)).failure
            ):
                obstacle = f"the reference has no backward pass ({failure})"
            else:
                return task, True
        if self.config.mode == "train":
            raise InputError(f"--mode train is not possible, because {obstacle}. Use --mode auto.")
        self.untested.append(f"training, because {obstacle}")
        return agree_on_task(sides, batches, "eval"), False

    def staging_apart(self, weights: Tensors) -> Stage:
        batch = self.config.batches.training(0, self.task.classes)
        return partial(stage_apart, self.config, self.models, weights, batch, self.trains)

    def widen(self, rule: Rule, weights: Tensors) -> tuple[Lab, Constants]:
        """Return a pair in the rule's dtype, which holds its start."""
        config, narrow = self.config, coarsest([layout.dtype for layout in self.layouts])
        self._rule, self._via = rule, narrow if is_narrow(narrow) else None
        together(worker.trainable.cast for worker in self._workers)(rule.dtype, self._via)
        built = survey(self._workers, self.layouts)
        reference = Reference(
            self._workers[0].trainable, self.layouts[0], self.layouts[0].parameters
        )
        log.info("Making the starting weights")
        if config.weights:
            self.start = start_from(reference, weights, config.weights, self.spill)
        else:
            self.start = (
                state_of(reference, self.spill)
                if config.own_weights
                else make_start(reference, config.batches, self.spill)
            )
        setup = Setup(
            self.models, config.seed, config.dtypes, Pairing([], {}), self.start, via=self._via
        )
        if config.own_weights or config.convert:
            setup, constants = self._unsynced(setup, built)
        else:
            setup, constants = self._synced(setup, built, weights.keys())
        pair = setup.rewind(pair_up(self._workers, self.layouts, setup.pairing))
        lab = Lab(pair, setup, config.batches, rule, self.revive, rule.dtype)
        if (side := turning_side(self.layouts)) is not None:
            self._turn_by_values(lab, side)
        return lab, constants

    def _names(self, try_out: Callable[[NameMap], list[Observation]] | None) -> NameMap:
        frameworks = [worker.spec.backend.framework for worker in self._workers]
        if self.models[1].names is not None or names_between(self.models, frameworks).rules:
            return names_between(self.models, frameworks)
        scene = Scene(self.config.batches.inputs(Stream.EVALUATION))
        names = infer_names(self._workers, self.layouts, scene, try_out)
        self.inferred = names if names.rules or names.transposed else None
        return names

    def _pair(self, names: NameMap) -> Pair:
        return pair_up(
            self._workers, self.layouts, pair_names(self.layouts[0], self.layouts[1], names)
        )

    def _try_out(self, names: NameMap) -> list[Observation]:
        (pair := self._pair(names)).load(self.start)
        search = Search(
            pair, scene := Scene(self.config.batches.inputs(Stream.EVALUATION)), self._rule
        )
        search.plan(scene)
        search.look()
        return [seen for seen in search.wrong if seen.error > 10 * self._rule.tolerance]

    def _synced(
        self, setup: Setup, built: Survey, loaded: Collection[str]
    ) -> tuple[Setup, Constants]:
        try:
            pair = self._pair(self._names(self._try_out))
        except PairingError as error:
            raise Unpaired(str(error)) from error
        pair.candidate.write_state(built.buffers[1])  # which a trial may have replaced
        scene = Scene(self.config.batches.inputs(Stream.TRAINING), "train")
        constants = sort_buffers(
            pair, built.buffers, scene, loaded, lambda: self._seeded_buffers(pair, built)
        )
        if not self.config.weights:
            self.caveats += self._weight_caveats(pair, built)
        setup = setup.also_starting_with(constants.shared)
        return replace(setup, pairing=pair.pairing, apart=set(constants.differing)), constants

    def _with_another_seed(self, side: int) -> Survey | None:
        """Build a side with another seed, and then as it was."""
        workers, models = self._workers[side : side + 1], self.models[side : side + 1]
        if models[0].live:
            return None
        for seed in ((self.config.seed + 1) % 2**32, self.config.seed):
            layouts = load_models(workers, models, seed, self.config.dtypes[side : side + 1])
            workers[0].trainable.cast(self._rule.dtype, self._via)
            if seed != self.config.seed:
                found = survey(workers, layouts)
        return found

    def _seeded_buffers(self, pair: Pair, built: Survey) -> list[str] | None:
        """One side may have loaded what the other draws."""
        seeded = []
        for side, first in enumerate(built.buffers):
            if not (other := self._with_another_seed(side)):
                return None
            seeded.append(
                {n for n in first if measure_gap(first[n], other.buffers[0].get(n)).error()}
            )
        links = pair.translation.link_of.items()
        return [name for name, link in links if name in seeded[0] or seeded[1] & {*link.theirs}]

    def _weight_caveats(self, pair: Pair, built: Survey) -> list[str]:
        if were_built_alike(built.moments, pair):
            return []
        replaced = "were replaced by the reference's, so only the code was compared"
        if self.models[1].live:
            return [f'the candidate\'s weights differ and {replaced}. weights="own" tests them too']
        if self.layouts[1].is_functional:  # it takes no seed, so it may have loaded them
            own = f"the candidate's weights {replaced}. --weights own tests them"
            return [own, *initialisation_caveats(pair, built.moments)]
        other = self._with_another_seed(1) if self.models[1].path else None
        varied = [(name, found) for name, found in built.moments[1].items() if found[1]]
        if other and 2 * sum(other.moments[0][name] == found for name, found in varied) > len(
            varied
        ):
            return [
                f"the weights that the candidate had loaded {replaced}. --weights own tests them"
            ]
        return initialisation_caveats(pair, built.moments)

    def _unsynced(self, setup: Setup, built: Survey) -> tuple[Setup, Constants]:
        """Each side has weights of its own. Only those that are equal are linked, for gradients."""
        ours, theirs = self.layouts
        if self.config.convert:
            own = self._converted()
        else:
            saved = [
                [n for n in buffer_names(layout) if n in layout.shapes] for layout in self.layouts
            ]
            setup = replace(setup, start={name: built.buffers[0][name] for name in saved[0]})
            own = {name: built.buffers[1][name] for name in saved[1]}
        names = self.models[1].names or NameMap()
        pairing = Pairing([], pair_layers(ours, theirs, names, {}))
        with suppress(InputError):
            pairing = pair_names(ours, theirs, self._names(None))
        self.inferred = None
        setup = replace(setup, pairing=pairing, own_start=own)
        pair = setup.rewind(pair_up(self._workers, self.layouts, pairing))
        gaps = pair.gaps("state", list(pair.shapes))
        self.other_weights = [name for name, gap in gaps.items() if gap.error() > _SAME_WEIGHTS]
        if self.trains:
            lost = [
                name for name in ours.parameters if name not in gaps or name in self.other_weights
            ]
            more = (
                f"the gradients of {some(lost)}, which have no equal in the candidate, and "
                if lost
                else ""
            )
            self.untested.append(f"{more}the optimizer's updates")
        return replace(setup, apart=set(self.other_weights)), Constants({}, {}, 0, [])

    def _converted(self) -> Tensors:
        assert self.config.convert
        layout, converter = self.layouts[1], self._workers[1].attach(WeightConverter, Trainable)
        own = converter.convert(self.config.convert.spec, dict(self.start))
        wanted = {n: s for n, s in layout.shapes.items() if n in own or n in layout.parameters}
        offered = {name: values.shape for name, values in own.items()}
        if lines := key_differences(
            wanted, offered, {n: n for n in wanted}, "the candidate", "its result"
        ):
            raise PairingError(
                f"{self.config.convert} does not give the candidate's weights:\n  "
                + "\n  ".join(lines)
            )
        kept = [name for name in layout.shapes if name not in own and name not in layout.tied]
        return self._workers[1].trainable.read("state", kept) | own
