"""The reference's and the candidate's workers, each holding a model with the same keys."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from toolkit.backends.pool import call_each, collect
from toolkit.backends.process import Worker
from toolkit.backends.worker.wire import Tensors
from toolkit.errors import InputError, suggest
from toolkit.parity.batches import Batches, Stream
from toolkit.parity.tensors import Gap, measure_gap
from toolkit.parity.zoo import ModelSource

_CHUNK_VALUES = 1 << 22  # 32 MB of float64 at a time, unless one tensor is larger
_SHOWN = 5

Shapes = dict[str, list[int]]


@dataclass(frozen=True)
class Pair:
    reference: Worker
    candidate: Worker
    shapes: Shapes  # of every tensor of the state
    parameters: list[str]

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

    def classes(self, batches: Batches) -> int:
        """Try a batch on both sides, and return the number of classes that both can be given."""
        return int(min(self.both("check_input", inputs=batches.inputs(Stream.TRAINING))))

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
        for chunk in self._chunks(names):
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
    """Build each side's model, and refuse two whose weights cannot be copied by name."""
    for worker, model in zip(workers, models, strict=True):
        source = model.for_worker()
        worker.submit("build", source=source, seed=seed, dtype=dtype, learning_rate=learning_rate)
    ours, theirs = collect(workers)
    require_same_layout(ours["shapes"], theirs["shapes"])
    # A parameter on one side and a buffer on the other shows as a gradient that only one has.
    named = {*ours["parameters"], *theirs["parameters"]}
    parameters = [name for name in ours["shapes"] if name in named]
    return Pair(workers[0], workers[1], ours["shapes"], parameters)


def require_same_layout(reference: Shapes, candidate: Shapes) -> None:
    missing = [name for name in reference if name not in candidate]
    extra = [name for name in candidate if name not in reference]
    reshaped = [
        name for name in reference if candidate.get(name, reference[name]) != reference[name]
    ]
    count = len(missing) + len(extra) + len(reshaped)
    if not count:
        return
    lines = [f"{n}: only in the reference.{suggest(n, extra)}" for n in missing[:_SHOWN]]
    lines += [f"{n}: only in the candidate." for n in extra[:_SHOWN]]
    lines += [f"{n}: shape {reference[n]} against {candidate[n]}." for n in reshaped[:_SHOWN]]
    if count > len(lines):
        lines.append(f"and {count - len(lines)} more.")
    raise InputError(
        "Weights are copied by name, so --model and --candidate-model need the same keys and "
        "shapes in their state dicts. These differ:\n  " + "\n  ".join(lines)
    )
