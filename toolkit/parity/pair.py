"""Two trainable sides, each holding a model whose keys are paired with the other's."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ..backends.proxy import Worker, begin, collect, together
from ..core.arrays import Tensors
from ..core.errors import InputError
from ..worker.protocols import Layout, TensorKind, Trainable
from .batches import Batches, Stream
from .pairing import pair_names
from .tensors import Gap, measure_gap
from .zoo import ModelSource, names_between

LEARNING_RATE = 1e-3
_CHUNK_VALUES = 1 << 22  # 32 MB of float64 at a time, unless one tensor is larger


@dataclass(frozen=True)
class Task:
    """What two models return for a batch, and so how they are trained."""

    classes: int | None  # of the first output, if it holds class scores on both sides
    outputs: tuple[int, int]  # how many tensors each side returns

    def fitted(self, models: Sequence[ModelSource]) -> list[ModelSource]:
        """Where one side of a classifier returns more, only the class scores count."""
        are_alike = self.outputs[0] == self.outputs[1]
        return [model if are_alike else replace(model, max_outputs=1) for model in models]

    @property
    def loss(self) -> str:
        if self.classes is None:
            return "squared error"
        return "cross-entropy and squared error" if self.outputs[0] > 1 else "cross-entropy"


@dataclass(frozen=True)
class Reference:
    """A loaded model whose tensors are moved a few at a time."""

    reference: Trainable
    layout: Layout
    parameters: list[str]

    @property
    def sides(self) -> list[Trainable]:
        return [self.reference]

    @property
    def shapes(self) -> dict[str, list[int]]:
        return self.layout.shapes

    @property
    def buffers(self) -> list[str]:
        parameters = set(self.parameters)
        return [name for name in self.shapes if name not in parameters]

    def reference_state(self, names: Sequence[str]) -> Iterator[Tensors]:
        return (self.reference.read("state", chunk) for chunk in self.chunks(names))

    def load(self, state: Tensors) -> None:
        """Give every side this state."""
        for chunk in self.chunks(list(state)):
            together(side.write_state for side in self.sides)({name: state[name] for name in chunk})

    def chunks(self, names: Sequence[str]) -> Iterator[list[str]]:
        chunk: list[str] = []
        values = 0
        for name in names:
            chunk.append(name)
            values += math.prod(self.shapes[name])
            if values >= _CHUNK_VALUES:
                yield chunk
                chunk, values = [], 0
        if chunk:
            yield chunk


@dataclass(frozen=True)
class Pair(Reference):
    """All names are the reference's, but for the candidate's in `unpaired` and its layout."""

    candidate: Trainable
    candidate_layout: Layout
    workers: Sequence[Worker]
    unpaired: dict[str, list[str]]  # by role: the tensors that the name map calls one-sided
    left_out: set[str]  # of every comparison: one-sided, or not kept up by a backend

    @property
    def sides(self) -> list[Trainable]:
        return [self.reference, self.candidate]

    def task(self, batches: Batches) -> Task:
        """Try a batch on both sides."""
        tried = together(side.check_input for side in self.sides)(batches.inputs(Stream.TRAINING))
        (ours, our_classes), (theirs, their_classes) = tried
        classes = min(our_classes or 0, their_classes or 0) or None
        task = Task(classes, (len(ours), len(theirs)))
        if classes is None and task.outputs[0] != task.outputs[1]:
            raise InputError(
                f"The reference returns tensors of shapes {ours}, and the candidate of "
                f"{theirs}. Make both return the same number of tensors."
            )
        return task

    def copy_state(self) -> None:
        for tensors in self.reference_state(list(self.shapes)):
            self.candidate.write_state(tensors)

    def copy_gradients(self) -> None:
        for names in self.chunks(self.parameters):
            self.candidate.write_gradients(names, self.reference.read("gradient", names))

    def gaps(self, kind: TensorKind, names: Sequence[str]) -> dict[str, Gap]:
        """Compare tensors of a kind, leaving out those that neither side has."""
        found = {}
        for chunk in self.chunks([name for name in names if name not in self.left_out]):
            ours, theirs = together(side.read for side in self.sides)(kind, chunk)
            for name in chunk:
                if name in ours or name in theirs:
                    found[name] = measure_gap(ours.get(name), theirs.get(name))
        return found


def build_pair(
    workers: Sequence[Worker],
    models: Sequence[ModelSource],
    seed: int,
    dtype: str,
    learning_rate: float = LEARNING_RATE,
) -> Pair:
    """Build each side's model, and have the candidate answer to the reference's names."""
    reference, candidate = sides = [worker.trainable for worker in workers]
    ours, theirs = collect(
        begin(side.load, model.spec, seed, dtype) for side, model in zip(sides, models, strict=True)
    )
    together(side.start_training for side in sides)(learning_rate)
    frameworks = [worker.spec.backend.framework for worker in workers]
    pairing = pair_names(ours, theirs, names_between(models, frameworks))
    twins = pairing.tensors
    shapes = {n: ours.shapes[n] for n in twins if ours.shapes[n] != theirs.shapes[twins[n]]}
    candidate.adopt_names(replace(pairing, shapes=shapes))
    # A parameter on one side and a buffer on the other shows as a gradient that only one has.
    our_own, their_own, paired = set(ours.parameters), set(theirs.parameters), set(twins.values())
    parameters = [name for name in ours.shapes if name in our_own or twins.get(name) in their_own]
    unpaired = {
        "reference": [name for name in ours.shapes if name not in twins],
        "candidate": [name for name in theirs.shapes if name not in paired],
    }
    unkept = [*ours.unkept, *(name for name in twins if twins[name] in theirs.unkept)]
    left_out = {*unpaired["reference"], *unkept}
    return Pair(reference, ours, parameters, candidate, theirs, workers, unpaired, left_out)
