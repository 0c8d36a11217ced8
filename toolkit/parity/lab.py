"""The two sides of a comparison with their models, rebuilt whenever a stage asks or one crashes."""

from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

from ..backends.proxy import Worker, together
from ..core.arrays import State, Tensors
from ..core.errors import WorkerError, WorkerExhausted
from ..worker.protocols import OWN_DTYPE, Ran, Scene
from .batches import Batches, Stream
from .outputs import paired_gaps
from .pair import LEARNING_RATE, Pair, load_models, pair_up
from .pairing import Pairing
from .rules import FLOAT32, ROUNDING, Rule, rounded
from .tensors import Gap, group_errors, measure_gap
from .zoo import ModelSource


@dataclass(frozen=True)
class Setup:
    """All that it takes to make the same pair again, in any workers."""

    models: Sequence[ModelSource]
    seed: int
    dtypes: Sequence[str]  # those that the user declared, or OWN_DTYPE
    pairing: Pairing
    start: State = field(default_factory=dict)  # by the reference's names
    own_start: Tensors | None = None  # the candidate's, if it does not get the reference's
    apart: Collection[str] = ()
    via: str | None = None  # to which both sides' own weights are rounded before they are widened

    def also_starting_with(self, tensors: Tensors) -> "Setup":
        return replace(self, start=ChainMap(tensors, self.start))  # type: ignore[arg-type]

    def build(
        self,
        workers: Sequence[Worker],
        dtype: str = OWN_DTYPE,
        learning_rate: float = LEARNING_RATE,
    ) -> Pair:
        layouts = load_models(workers, self.models, self.seed, self.dtypes)
        if dtype != OWN_DTYPE:
            together(worker.trainable.cast for worker in workers)(dtype, self.via)
        return self.rewind(pair_up(workers, layouts, self.pairing, learning_rate))

    def rewind(self, pair: Pair) -> Pair:
        """Give both sides their starting state."""
        pair = replace(pair, apart=self.apart, is_synced=self.own_start is None)
        if self.own_start is None:
            pair.load(self.start)
        else:
            for side, state in zip(pair.sides, (self.start, self.own_start), strict=True):
                for name, values in state.items():
                    side.write_state({name: values})
        return pair


@dataclass(frozen=True)
class Seen:
    """What both sides made of one scene."""

    ours: Ran
    theirs: Ran
    gaps: dict[str, Gap]
    twins: dict[str, str]
    untested: list[str]

    @property
    def is_random(self) -> bool:
        return self.ours.is_random or self.theirs.is_random

    @property
    def error(self) -> float:
        return max(group_errors(self.gaps).values())

    @property
    def defect(self) -> str | None:
        return next((gap.defect for gap in self.gaps.values() if gap.defect), None)


def seen_of(ours: Ran, theirs: Ran) -> Seen:
    if theirs.failure:
        return Seen(
            ours, theirs, {"output": Gap(defect=f"the candidate fails ({theirs.failure})")}, {}, []
        )
    gaps, pairs = paired_gaps(ours.outputs, theirs.outputs)
    return Seen(ours, theirs, gaps, pairs.twins, pairs.untested)


def float_error(seen: Seen) -> float:
    """Leave out the integers, because rounding may flip an argmax."""
    errors = group_errors(seen.gaps).items()
    return max(
        (e for name, e in errors if "integers" not in (seen.gaps[name].defect or "")), default=0
    )


class Watcher(ABC):
    """Plays scenes on both sides."""

    batches: Batches
    is_fixed: bool  # the candidate declares one shape, and fails on any other

    @property
    def usual(self) -> Scene:
        return Scene(self.batches.inputs(Stream.EVALUATION), name="in evaluation mode")

    def run(self, side: int, scene: Scene, trained: list[str] | None = None) -> Ran:
        """OneFlow aborts where PyTorch raises, so a worker's death is the model's failure too."""
        try:
            return self._run(side, scene, trained)
        except WorkerExhausted:
            raise
        except WorkerError as error:
            self._recover(side)
            return Ran(failure=str(error).partition("\n")[0], is_fatal=True)

    @abstractmethod
    def _run(self, side: int, scene: Scene, trained: list[str] | None) -> Ran: ...

    @abstractmethod
    def _recover(self, side: int) -> None:
        """Put both sides back as they were before that one's worker failed."""

    def watch(self, scene: Scene) -> Seen | None:
        """Return None if the reference cannot run the scene, or makes no numbers of it."""
        ours = self.run(0, scene)
        if ours.failure or not all(g.reference_finite for g in seen_of(ours, ours).gaps.values()):
            return None
        return seen_of(ours, self.run(1, scene))


@dataclass
class Lab(Watcher):
    pair: Pair
    setup: Setup
    batches: Batches
    rule: Rule
    revive: Callable[[], Sequence[Worker]]  # replaces the workers that have died
    dtype: str  # of the pair

    def __post_init__(self) -> None:
        self.is_fixed = self.pair.candidate_layout.has_fixed_shape

    def rebuild(self, dtype: str) -> None:
        self.pair, self.dtype = self.setup.build(self.revive(), dtype), dtype

    def widen_reference(self, dtype: str) -> None:
        """Set the reference in float64 against the candidate as built, on weights of `dtype`.

        Each side keeps the constants that it has made, because to round a table may break it.
        """
        setup, workers = self.setup, self.revive()
        layouts = load_models(workers, setup.models, setup.seed, setup.dtypes)
        pair = replace(pair_up(workers, layouts, setup.pairing), apart=setup.apart)
        pair.reference.cast("float64")
        made = pair.reference.read("state", [n for n in setup.start if n not in pair.parameters])
        for name, values in setup.start.items():
            is_made = name in made and name not in pair.layout.statistics
            if not (is_made and measure_gap(made[name], values).error() <= ROUNDING[dtype]):
                pair.reference.write_state({name: rounded(values, dtype)})
                made.pop(name, None)
        if setup.own_start is None:
            changed = [name for name in setup.start if name not in made]
            for tensors in pair.reference_state(changed):
                pair.candidate.write_state(pair.translation.inward(tensors))
        else:
            pair.candidate.write_state(setup.own_start)
            for tensors in pair.reference_state(pair.parameters):
                pair.reference.write_state({n: rounded(v, dtype) for n, v in tensors.items()})
        self.pair, self.dtype = pair, OWN_DTYPE

    def rewind(self) -> None:
        if all(worker.alive for worker in self.pair.workers):
            self.pair = self.setup.rewind(self.pair)
        else:
            self.rebuild(self.dtype)

    def _run(self, side: int, scene: Scene, trained: list[str] | None) -> Ran:
        return self.pair.inspected[side].run(scene, trained)

    def _recover(self, side: int) -> None:
        self.rewind()

    def response(self, scene: Scene, ours: Ran) -> float:
        """Return how far the reference's floats move when all that it is given is rounded once."""
        rule = replace(FLOAT32, dtype=self.rule.dtype)
        with self.pair.jittered(scene.inputs, rule, weights_too=True) as inputs:
            gaps = seen_of(ours, self.run(0, replace(scene, inputs=inputs))).gaps
        return max(
            (error for name, error in group_errors(gaps).items() if not gaps[name].defect),
            default=0,
        )
