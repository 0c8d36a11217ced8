"""What a side can do. A runner declares it by the protocols that it inherits."""

from abc import abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

from ..core.arrays import Array, Inputs, Output, Tensors
from .stopwatch import Block

TensorKind = Literal["state", "gradient", "update"]
LayerCall = tuple[str, int]  # a layer, and which of its calls in one pass


@dataclass(frozen=True)
class Runtime:
    framework: str
    version: str
    sees_cuda: bool = False
    numerics: dict[str, Any] = field(default_factory=dict)  # settings that bear on rounding


@dataclass(frozen=True)
class ModelSpec:
    """A function that builds a model: in the file `path`, or else in the runtime's own zoo."""

    function: str
    path: Path | None = None
    arguments: dict[str, Any] = field(default_factory=dict)
    zoo_names: dict[str, str] = field(default_factory=dict)  # where a zoo calls it otherwise
    max_outputs: int | None = None  # how many of the tensors that it returns count


@dataclass(frozen=True)
class Layout:
    """A model's state and layers, in its own names."""

    shapes: dict[str, list[int]]
    parameters: list[str]
    layers: list[str] = field(default_factory=list)
    tied: dict[str, str] = field(default_factory=dict)  # a tensor's further name: its first
    unkept: list[str] = field(default_factory=list)  # buffers that the runtime never updates


@dataclass(frozen=True)
class Pairing:
    """Leads from the reference's names to a model's own. What has no entry cannot be reached."""

    tensors: dict[str, str]
    layers: dict[str, str]
    transposed: list[str] = field(default_factory=list)
    shapes: dict[str, list[int]] = field(default_factory=dict)  # the reference's, if they differ


@dataclass(frozen=True)
class TrainingBatch:
    inputs: Inputs
    labels: Array | None  # only a classifier has any


@dataclass(frozen=True)
class StepOutput:
    output: Output
    loss: float


@dataclass(frozen=True)
class Stop:
    """The tensors at a layer's boundary, and the gradients that they pass back to earlier stops."""

    values: list[Array]
    tracked: list[bool]
    gradients: Tensors


@dataclass(frozen=True)
class LayerSettings:
    kind: str
    is_leaf: bool
    values: dict[str, Any]


class Runner(Protocol):
    """Every side. It is made from a number of threads, and holds one model at a time."""

    @abstractmethod
    def describe(self) -> Runtime: ...

    @abstractmethod
    def use_device(self, device: str) -> str | None:
        """Switch to `cpu` or `cuda`, and return the GPU's name if it is one."""

    @abstractmethod
    def load(self, model: ModelSpec, seed: int, dtype: str) -> Layout: ...

    @abstractmethod
    def infer(self, inputs: Inputs) -> Output: ...

    @abstractmethod
    def stage_inference(self, inputs: Inputs) -> None:
        """Make inference on these inputs the step that `time_block` takes."""

    @abstractmethod
    def time_block(self, calls: int) -> Block: ...

    def import_ahead(self) -> None:
        """Import what the runtime would on first use. The host asks while it is busy itself."""
        return

    def caveats(self) -> list[str]:
        """Return what the runtime has left out of the work so far."""
        return []


class Trainable(Runner, Protocol):
    """Tensors go by the reference's names, once `adopt_names` has been called."""

    @abstractmethod
    def adopt_names(self, pairing: Pairing) -> None: ...

    @abstractmethod
    def read(self, kind: TensorKind, names: list[str]) -> Tensors:
        """Return those of these tensors that exist."""

    @abstractmethod
    def write_state(self, tensors: Tensors) -> None: ...

    @abstractmethod
    def write_gradients(self, names: list[str], tensors: Tensors) -> None:
        """A name that is not among `tensors` loses its gradient."""

    @abstractmethod
    def calibrate(self, inputs: Inputs) -> None:
        """Set the running statistics to those of `inputs`, so that signals keep their scale."""

    @abstractmethod
    def check_input(self, inputs: Inputs) -> tuple[list[list[int]], int | None]:
        """Try a batch. Return the outputs' shapes, and the number of classes if there are any."""

    @abstractmethod
    def start_training(self, learning_rate: float) -> None:
        """Give the loaded model an Adam optimizer."""

    @abstractmethod
    def differentiate(self, batch: TrainingBatch) -> StepOutput:
        """Run forward and backward."""

    @abstractmethod
    def update(self, keep: bool) -> None:
        """Take an optimizer step. With `keep`, the change of each parameter can then be read."""

    @abstractmethod
    def stage_training(self, batch: TrainingBatch) -> None:
        """Make training on this batch the step that `time_block` takes."""

    def compile_step(self, batch: TrainingBatch) -> float | None:
        """Compile a training step and return the seconds that took, if the runtime compiles."""
        return None


class Inspectable(Runner, Protocol):
    @abstractmethod
    def list_boundaries(
        self, inputs: Inputs, training: bool
    ) -> list[tuple[str, LayerCall, list[list[int]]]]:
        """Return (enter or exit, the call, its tensors' shapes), in the order of one pass."""

    @abstractmethod
    def replay(self, calls: list[LayerCall], inputs: Inputs, training: bool) -> Stop:
        """Begin a pass that stops on entering and leaving these calls, and at the output."""

    @abstractmethod
    def resume(self, stand_ins: Stop | None) -> Stop:
        """Go on to the next stop, with other tensors or its own. After the last, it is empty."""

    @abstractmethod
    def read_settings(self, layer: str) -> LayerSettings: ...

    @abstractmethod
    def write_settings(self, layer: str, values: dict[str, Any]) -> None: ...


class Converter(Runner, Protocol):
    @abstractmethod
    def convert(
        self, reference: ModelSpec, seed: int, state: Tensors, example: Inputs, folder: Path
    ) -> ModelSpec:
        """Write the reference, with this state, into `folder`. Return what `load` then takes."""
