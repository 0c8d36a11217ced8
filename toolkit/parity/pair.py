"""Two trainable sides, each holding a model whose tensors are linked with the other's."""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from ..backends.proxy import Worker, begin, collect, together
from ..backends.registry import ROLES
from ..core.arrays import Inputs, State, Tensors, map_inputs
from ..worker.protocols import Inspectable, Layout, Mode, TensorKind, Trainable
from .batches import Batches, Stream, generator
from .links import Translation
from .outputs import OutputPairs, pair_outputs
from .pairing import Pairing, pair_names, pairable
from .rules import Rule
from .tensors import Gap, gradient_gap, measure_gap
from .zoo import ModelSource, names_between

LEARNING_RATE = 1e-3
LARGE_MODEL = 50_000_000  # parameters, above which a second copy of the weights is a burden
_CHUNK_VALUES = 1 << 22  # 32 MB of float64 at a time, unless one tensor is larger


def count_parameters(layout: Layout) -> int:
    return sum(math.prod(layout.shapes[name]) for name in layout.parameters)


@dataclass(frozen=True)
class Task:
    """What two models return for a batch, and so how they are trained."""

    outputs: OutputPairs
    classes: int | None  # of the first output, if it holds class scores on both sides
    has_floats: bool
    obeys_training: bool  # on either side

    def fitted(self, models: Sequence[ModelSource]) -> list[ModelSource]:
        """Only the outputs that both sides have count."""
        paths = list(self.outputs.twins), list(self.outputs.twins.values())
        return [replace(model, outputs=own) for model, own in zip(models, paths, strict=True)]

    @property
    def loss(self) -> str:
        if self.classes is None:
            return "squared error"
        return "cross-entropy and squared error" if len(self.outputs.twins) > 1 else "cross-entropy"


def agree_on_task(sides: Sequence[Trainable], batches: Batches, mode: Mode = "steady") -> Task:
    """Try a batch on both sides, and have them work with the outputs that they share."""
    ours, theirs = together(side.check_input for side in sides)(
        batches.inputs(Stream.TRAINING), mode
    )
    outputs = pair_outputs(ours.shapes, theirs.shapes)
    first, twin = next(iter(outputs.twins.items()))
    sides[0].select_outputs(list(outputs.twins))
    sides[1].select_outputs(list(outputs.twins.values()))
    classes = min(ours.classes.get(first, 0), theirs.classes.get(twin, 0)) or None
    return Task(outputs, classes, ours.has_floats, ours.obeys_training or theirs.obeys_training)


@dataclass(frozen=True)
class Reference:
    """A loaded model whose tensors are moved a few at a time."""

    reference: Trainable
    layout: Layout
    parameters: list[str]

    @property
    def shapes(self) -> dict[str, list[int]]:
        return self.layout.shapes

    @property
    def buffers(self) -> list[str]:
        parameters = {*self.parameters, *self.layout.parameters}
        return [n for n in self.shapes if self.layout.tied.get(n, n) not in parameters]

    def reference_state(self, names: Sequence[str]) -> Iterator[Tensors]:
        return (self.reference.read("state", chunk) for chunk in self.chunks(names))

    def load(self, state: State) -> None:
        for chunk in self.chunks(list(state)):
            self.reference.write_state({name: state[name] for name in chunk})

    def chunks(self, names: Sequence[str]) -> Iterator[list[str]]:
        chunk: list[str] = []
        values, shapes = 0, self.shapes | self.layout.loose
        for group in dict.fromkeys(map(self._group, names)):
            chunk += group
            values += sum(math.prod(shapes[name]) for name in group)
            if values >= _CHUNK_VALUES:
                yield chunk
                chunk, values = [], 0
        if chunk:
            yield chunk

    def _group(self, name: str) -> tuple[str, ...]:
        """Return the tensors that must travel with this one."""
        return (name,)

    @contextmanager
    def jittered(self, inputs: Inputs, rule: Rule, weights_too: bool) -> Iterator[Inputs]:
        """Yield the inputs moved by the rule's jitter. The reference's state is put back after."""
        move = partial(rule.jittered, rng=generator(0, Stream.JITTER))
        weights = list(self.reference_state(self.parameters if weights_too else []))
        saved = [*weights, *self.reference_state(self.buffers)]
        for tensors in weights:
            self.reference.write_state(map_inputs(tensors, move))
        yield map_inputs(inputs, move)
        for tensors in saved:
            self.reference.write_state(tensors)


@dataclass(frozen=True)
class Pair(Reference):
    """All names are the reference's, but for the candidate's in `unpaired` and its layout."""

    candidate: Trainable
    candidate_layout: Layout
    workers: Sequence[Worker]
    pairing: Pairing
    apart: Collection[str] = field(default=())  # linked tensors of which each side keeps its own
    is_synced: bool = True  # the candidate's weights come from the reference's

    @property
    def sides(self) -> list[Trainable]:
        return [self.reference, self.candidate]

    @property
    def inspected(self) -> list[Inspectable]:
        return [worker.inspectable for worker in self.workers]

    @cached_property
    def translation(self) -> Translation:
        links = [link for link in self.pairing.links if set(link.ours).isdisjoint(self.apart)]
        ours, theirs = self.layout, self.candidate_layout
        return Translation(links, ours.shapes | ours.loose, theirs.shapes | theirs.loose)

    @cached_property
    def unpaired(self) -> dict[str, list[str]]:
        """By role, the tensors that only one side has. A second name of a tied one is none."""
        links = self.pairing.links
        taken = {n for link in links for n in link.ours}, {n for link in links for n in link.theirs}
        layouts = self.layout, self.candidate_layout
        return {
            role: [n for n in pairable(own, other) if not {n, own.tied.get(n)} & names]
            for role, own, other, names in zip(ROLES, layouts, layouts[::-1], taken, strict=True)
        }

    @cached_property
    def left_out(self) -> set[str]:
        """Of every comparison: one-sided, apart, or not kept up by a backend."""
        links, theirs = self.translation.link_of, self.candidate_layout
        unkept = {*theirs.unkept, *theirs.loose}
        return {n for n in self.shapes if n not in links or links[n].theirs[0] in unkept} | {
            *self.layout.unkept
        }

    def _group(self, name: str) -> tuple[str, ...]:
        return link.ours if (link := self.translation.link_of.get(name)) else (name,)

    def task(self, batches: Batches) -> Task:
        return agree_on_task(self.sides, batches)

    def load(self, state: State) -> None:
        """Give both sides this state of the reference."""
        for chunk in self.chunks(list(state)):
            tensors = {name: state[name] for name in chunk}
            given = tensors, self.translation.inward(tensors)
            collect(
                begin(side.write_state, own) for side, own in zip(self.sides, given, strict=True)
            )

    def copy_state(self) -> None:
        for tensors in self.reference_state(list(self.shapes)):
            self.candidate.write_state(self.translation.inward(tensors))

    def update(self) -> dict[str, Gap]:
        """Take an optimizer step from the reference's gradients, and compare the changes.

        Adam divides by a gradient's size, so each side's own would turn noise into a full step.
        """
        found, remember = dict[str, Gap](), count_parameters(self.layout) <= LARGE_MODEL
        # The largest last, when the other gradients have been freed.
        for names in sorted(self.chunks(self.parameters), key=self._size):
            twins = self.translation.own_names(names)
            self.candidate.write_gradients(
                twins, self.translation.inward(self.reference.read("gradient", names))
            )
            begun = (
                begin(side.update_some, own, remember)
                for side, own in zip(self.sides, (names, twins), strict=True)
            )
            found |= self._compared("gradient", names, *collect(begun))
        return {name: found[name] for name in self.parameters if name in found}

    def _size(self, names: Sequence[str]) -> int:
        return sum(math.prod(self.shapes[name]) for name in names)

    def gaps(self, kind: TensorKind, names: Sequence[str]) -> dict[str, Gap]:
        """Compare tensors of a kind, leaving out those that neither side has."""
        found: dict[str, Gap] = {}
        for chunk in self.chunks([name for name in names if name not in self.left_out]):
            asked = zip(self.sides, (chunk, self.translation.own_names(chunk)), strict=True)
            found |= self._compared(
                kind, chunk, *collect(begin(s.read, kind, own) for s, own in asked)
            )
        return found

    def _compared(
        self, kind: TensorKind, names: list[str], ours: Tensors, own: Tensors
    ) -> dict[str, Gap]:
        theirs = self.translation.outward(own, names)
        measure = gradient_gap if kind == "gradient" else measure_gap
        present = (n for n in names if n not in self.left_out and (n in ours or n in theirs))
        return {name: measure(ours.get(name), theirs.get(name)) for name in present}


def load_models(
    workers: Sequence[Worker], models: Sequence[ModelSource], seed: int, dtypes: Sequence[str]
) -> list[Layout]:
    loads = zip(workers, models, dtypes, strict=True)
    return collect(begin(worker.trainable.load, m.spec, seed, dtype) for worker, m, dtype in loads)


def pair_up(
    workers: Sequence[Worker],
    layouts: Sequence[Layout],
    pairing: Pairing,
    learning_rate: float = LEARNING_RATE,
) -> Pair:
    """Make loaded models a pair, in which all layers go by the reference's names."""
    (reference, candidate), (ours, theirs) = [worker.trainable for worker in workers], layouts
    together((reference.start_training, candidate.start_training))(learning_rate)
    if workers[1].can(Inspectable):
        workers[1].inspectable.adopt_layers(pairing.layers)
    # A parameter on one side and a buffer on the other shows as a gradient that only one has.
    their_own = set(theirs.parameters)
    trained = {n for link in pairing.links if their_own & {*link.theirs} for n in link.ours}
    if len(their_own) == len(ours.parameters):  # both tie alike, so one name of each will do
        trained -= ours.tied.keys()
    trained |= set(ours.parameters)
    parameters = [name for name in ours.shapes if name in trained]
    return Pair(reference, ours, parameters, candidate, theirs, workers, pairing)


def build_pair(
    workers: Sequence[Worker],
    models: Sequence[ModelSource],
    seed: int,
    dtype: str,
    learning_rate: float = LEARNING_RATE,
) -> Pair:
    """Build each side's model, and pair them by their names or by the name map."""
    ours, theirs = load_models(workers, models, seed, [dtype] * 2)
    names = names_between(models, [worker.spec.backend.framework for worker in workers])
    return pair_up(workers, (ours, theirs), pair_names(ours, theirs, names), learning_rate)
