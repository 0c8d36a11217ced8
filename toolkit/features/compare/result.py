"""What a comparison found. Its fields are the keys of result.json: see docs/formats.md."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal

from ...backends.devices import DeviceChoice
from ...core.job import Repeats
from ...measure.counts import Count
from ...measure.flops import Cost
from ...measure.memory import Memory
from ...measure.speed import Speed
from ...parity.precision import Precision
from ...parity.verdict import Parity
from .words import name_lines, note_lines, verdict_lines


@dataclass(frozen=True)
class SideInfo:
    backend: str
    model: str
    version: str
    python: str
    numpy: str
    gpu: str | None
    params: int
    compile_s: float | None = None  # of a training step, where the backend compiles
    dtype: str = "float32"  # in which it runs and is timed
    device: str = "cpu"
    file_bytes: int | None = None  # of a graph, with its weights
    load_s: float | None = None  # to read that file, or to build the model, in a timed process


@dataclass(frozen=True, repr=False)
class CompareResult:
    """Any part may still be empty: a run that is stopped keeps what it had."""

    device: DeviceChoice | None = None
    sides: dict[str, SideInfo] = field(default_factory=dict)
    checkpoint: str | None = None
    parity: Parity = field(default_factory=Parity)
    precision: Precision = field(default_factory=Precision)
    counts: tuple[Count, ...] = ()
    speed: Speed = field(default_factory=Speed)
    memory: dict[str, Memory] = field(default_factory=dict)
    loss: str | None = None
    unpaired: dict[str, list[str]] = field(default_factory=dict)
    float64_error: str | None = None  # why parity had to be judged in float32
    caveats: tuple[str, ...] = ()
    cost: Cost | None = None  # of one sample, by our own counter
    cost_side: str | None = None
    cost_error: str | None = None
    start_sha256: str | None = None  # of the starting weights
    mode: Literal["train", "infer"] = "train"
    inferred_names: dict[str, str | list[str]] | None = None  # a name map, as its file holds it
    batch_size: int | None = None  # where a side can only infer, since a graph may fix it
    changed_files: tuple[str, ...] | None = None  # of those that the model uses at --base

    def __repr__(self) -> str:
        """Return the findings in words, as a notebook or a failed test should show them."""
        return "\n".join(
            verdict_lines(self.parity)
            + name_lines(self.inferred_names)
            + note_lines(self.parity, self.caveats)
        )

    repeats: ClassVar = Repeats(
        context=(
            "device",
            "sides",
            "checkpoint",
            "memory",
            "caveats",
            "float64_error",
            "cost_error",
            "changed_files",
            "counts",
            "parity.reason",
            "parity.untested",
            "parity.location_error",
            "parity.layers",  # what a search saw on its way to the faults
            "parity.stages.*.reason",
            "parity.faults.*.source",
            "parity.faults.*.cause",
        ),
        rounding=(
            "start_sha256",
            "parity.checks",
            "parity.input_checks",
            "parity.largest_error",
            "parity.tolerance",
            "parity.agreement",
            "parity.sensitive",
            "parity.faults.*.error",
            *(
                f"parity.steps.*.{name}"
                for name in ("loss_difference", "output_largest", "output_mean", "output_relative")
            ),
            # Adam makes float32's rounding grow chaotically.
            "precision.steps",
            "precision.reference_errors",
            "precision.candidate_errors",
        ),
        times=("speed",),
    )
