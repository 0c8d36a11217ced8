"""The reference's and the candidate's workers, each holding a model whose keys are paired."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from ..backends.pool import call_each, collect
from ..backends.process import Worker
from ..core.errors import InputError
from ..worker.wire import Tensors
from .batches import Batches, Stream
from .pairing import Layout, pair_names
from .tensors import Gap, measure_gap
from .zoo import ModelSource, names_between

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
class Pair:
    """All names are the reference's, but for the candidate's in `unpaired`."""

    reference: Worker
    candidate: Worker
    layouts: tuple[Layout, Layout]
    parameters: list[str]
    unpaired: dict[str, list[str]]  # by role: the tensors that the name map calls one-sided
    left_out: set[str]  # of every comparison: one-sided, or not kept up by a backend

    @property
    def shapes(self) -> dict[str, list[int]]:
        return self.layouts[0].shapes

    @property
    def workers(self) -> tuple[Worker, Worker]:
        return self.reference, self.candidate

    @property
    def buffers(self) -> list[str]:
        parameters = set(self.parameters)
        return [name for name in self.shapes if name not in parameters]

    def both(self, method: str, **arguments: Any) -> list[Any]:
        """Call a method of both trainers."""
        return call_each(self.workers, f"trainer.{method}", **arguments)

    def task(self, batches: Batches) -> Task:
        """Try a batch on both sides."""
        ours, theirs = self.both("check_input", inputs=batches.inputs(Stream.TRAINING))
        classes = min(ours["classes"] or 0, theirs["classes"] or 0) or None
        task = Task(classes, (len(ours["shapes"]), len(theirs["shapes"])))
        if classes is None and task.outputs[0] != task.outputs[1]:
            raise InputError(
                f"The reference returns tensors of shapes {ours['shapes']}, and the candidate of "
                f"{theirs['shapes']}. Make both return the same number of tensors."
            )
        return task

    def read_reference(self, kind: str, names: Sequence[str]) -> Iterator[Tensors]:
        """Yield the reference's tensors, a few at a time."""
        for chunk in self._chunks(names):
            yield self.reference.call("trainer.read", kind=kind, names=chunk)

    def load(self, state: Tensors) -> None:
        """Give both sides this state."""
        for chunk in self._chunks(list(state)):
            self.both("write_state", tensors={name: state[name] for name in chunk})

    def copy_state(self) -> None:
        for tensors in self.read_reference("state", list(self.shapes)):
            self.candidate.call("trainer.write_state", tensors=tensors)

    def copy_gradients(self) -> None:
        for tensors in self.read_reference("gradient", self.parameters):
            self.candidate.call("trainer.write_gradients", tensors=tensors)

    def gaps(self, kind: str, names: Sequence[str]) -> dict[str, Gap]:
        """Compare tensors of a kind, leaving out those that neither side has."""
        found = {}
        for chunk in self._chunks([name for name in names if name not in self.left_out]):
            ours, theirs = self.both("read", kind=kind, names=chunk)
            for name in chunk:
                if ours[name] is not None or theirs[name] is not None:
                    found[name] = measure_gap(ours[name], theirs[name])
        return found

    def _chunks(self, names: Sequence[str]) -> Iterator[list[str]]:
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


def build_pair(
    workers: Sequence[Worker],
    models: Sequence[ModelSource],
    seed: int,
    dtype: str,
    learning_rate: float,
) -> Pair:
    """Build each side's model, and have the candidate answer to the reference's names."""
    for worker, model in zip(workers, models, strict=True):
        source = model.for_worker()
        worker.submit("build", source=source, seed=seed, dtype=dtype, learning_rate=learning_rate)
    ours, theirs = (Layout(**layout) for layout in collect(workers))
    frameworks = [worker.spec.backend.framework for worker in workers]
    pairing = pair_names(ours, theirs, names_between(models, frameworks))
    twins = pairing.tensors
    shapes = {n: ours.shapes[n] for n in twins if ours.shapes[n] != theirs.shapes[twins[n]]}
    workers[1].call("trainer.adopt_names", shapes=shapes, **asdict(pairing))
    # A parameter on one side and a buffer on the other shows as a gradient that only one has.
    our_own, their_own, paired = set(ours.parameters), set(theirs.parameters), set(twins.values())
    parameters = [name for name in ours.shapes if name in our_own or twins.get(name) in their_own]
    unpaired = {
        "reference": [name for name in ours.shapes if name not in twins],
        "candidate": [name for name in theirs.shapes if name not in paired],
    }
    unkept = [*ours.unkept, *(name for name in twins if twins[name] in theirs.unkept)]
    left_out = {*unpaired["reference"], *unkept}
    return Pair(workers[0], workers[1], (ours, theirs), parameters, unpaired, left_out)
