"""What a side can do. A runner declares it by the protocols that it inherits."""

from abc import abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

from ..core.arrays import Array, Inputs, Output, Tensors
from .failures import model_failure
from .stopwatch import Block

OWN_DTYPE = "own"  # a model stays as its function built it
INPUT = "input"  # among what a side may take with the channels last, beside each "output PATH"

TensorKind = Literal["state", "gradient", "left"]  # `left` in the buffers by the last scene
# In `steady`, only layers with running statistics train. So dropout is off, and any two
# frameworks can agree on a training step.
Mode = Literal["eval", "steady", "train"]
LayerCall = tuple[str, int]  # a layer, and which of its calls in one pass
Place = tuple[str, str, int]  # "enter" or "exit", and the call


@dataclass(frozen=True)
class RuntimeFacts:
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
    outputs: list[str] | None = None  # which of the tensors that it returns count, by their paths
    example: Inputs | None = None  # gives lazy layers their shapes
    module: Any = None  # instead of the function, for a runner in the caller's process
    flipped: list[str] = field(default_factory=list)  # of `Layout.turnable`, against its own choice

    @property
    def is_file(self) -> bool:
        """It has no function, because `path` is a graph."""
        return not self.function


@dataclass(frozen=True)
class Layout:
    """A model's state and layers, in its own names."""

    shapes: dict[str, list[int]]
    parameters: list[str]
    layers: list[str] = field(default_factory=list)
    tied: dict[str, str] = field(default_factory=dict)  # a tensor's further name: its first
    unkept: list[str] = field(default_factory=list)  # buffers that the runtime never updates
    loose: dict[str, list[int]] = field(default_factory=dict)  # tensors outside the state dict
    statistics: list[str] = field(default_factory=list)  # buffers of layers that track some
    kinds: dict[str, str] = field(default_factory=dict)  # each layer's class
    dtype: str = "float32"  # of most of its weights
    cannot_train: str | None = None  # why
    has_fixed_shape: bool = False  # it declares that it takes one input shape only
    inputs: list[str] = field(default_factory=list)  # the names of what it takes
    batch_size: int | None = None  # the only one that a graph declares
    files: list[Path] = field(default_factory=list)  # that hold a graph and its weights
    oriented: list[str] = field(default_factory=list)  # matrices that it knows to be (out, in)
    # It may have the channels last, and a replay's gradients all come with the last stop.
    is_functional: bool = False
    called: list[str] = field(default_factory=list)  # in order, also where no replay can stop
    turnable: list[str] = field(default_factory=list)  # what may have them last
    doubtful: list[str] = field(default_factory=list)  # those of them in which no shape shows it


@dataclass(frozen=True)
class TrainingBatch:
    inputs: Inputs
    labels: Array | None  # only a classifier has any
    tracks_inputs: bool = False  # the gradient of float inputs is wanted too


@dataclass(frozen=True)
class StepOutput:
    output: Output
    loss: float
    input_gradients: Tensors = field(default_factory=dict)


@dataclass(frozen=True)
class Scene:
    """One eager pass, from the model's state as built and from a seed. It changes nothing."""

    inputs: Inputs
    mode: Mode = "eval"
    name: str = ""  # how a message goes on after "differs", such as "on a batch of 1"
    before: Inputs | None = None  # a call that comes first, for what a model keeps between two
    seed: int = 0
    is_users_rows: bool = False  # a part of the real inputs, as they are


@dataclass(frozen=True)
class Ran:
    outputs: Tensors = field(default_factory=dict)  # by their paths in what the model returned
    input_gradients: Tensors = field(default_factory=dict)
    is_random: bool = False  # it drew from a global generator
    failure: str | None = None  # what the model raised
    is_fatal: bool = False  # or how its worker died
    is_refused: bool = False  # or why the inputs are outside what it declares


@dataclass(frozen=True)
class Tried:
    """What a first batch shows of a model."""

    shapes: dict[str, list[int]]  # of its outputs, by their paths
    classes: dict[str, int]  # of those that cross-entropy can take
    has_floats: bool
    obeys_training: bool  # code that `steady` leaves out asks whether it is training


@dataclass(frozen=True)
class Stop:
    """The tensors at a layer's boundary. After the last one, `place` is None."""

    place: Place | None = None
    values: list[Array] = field(default_factory=list)
    tracked: list[bool] = field(default_factory=list)
    gradients: Tensors = field(default_factory=dict)  # that the last stop sent to earlier cuts
    source: str | None = None  # file:line of the code that ran up to here
    has_drawn: bool = False  # that code is random
    failure: str | None = None


@dataclass(frozen=True)
class Cut:
    """Go on with `values`, or else with a copy, in place of one tensor of a stop."""

    slot: int
    key: int  # the same on both sides
    tracked: bool
    values: Array | None = None
    axes: tuple[int, ...] = ()  # the host sees the tensor and its gradient transposed by these
    also: tuple[int, ...] = ()  # further slots that hold the same tensor


@dataclass(frozen=True)
class Drawn:
    """A tensor of a stop, of which a corner is wanted in each draw."""

    place: Place
    slot: int
    shape: list[int]
    axes: tuple[int, ...] = ()


@dataclass(frozen=True)
class LayerSettings:
    kind: str
    is_leaf: bool
    values: dict[str, Any]
    is_builtin: bool = False  # its class is the framework's
    # Settings of functions that it calls: the value that the other side may have, and its own.
    guesses: dict[str, tuple[Any, Any]] = field(default_factory=dict)


@dataclass(frozen=True)
class Boundary:
    """A tensor that passes into a layer or out of one."""

    values: Array
    maker: str | None  # the layer whose own code made it. None for the model's input
    source: str | None = None
    after: list[int] = field(default_factory=list)  # the boundaries that this code had in hand
    passers: list[str] = field(default_factory=list)  # the layers that gave it to one of theirs
    caller: str | None = None  # of its maker


@dataclass(frozen=True)
class Node:
    operator: str
    inputs: list[str]
    outputs: list[str]
    scope: str | None = None  # the innermost module that it came from, by the exporter's name
    source: str | None = None


@dataclass(frozen=True)
class Opened:
    """A graph that is ready to be run node by node."""

    nodes: list[Node]  # each after those that it reads from
    values: dict[str, Any]  # its inputs, and some constants. The runner supplies the others
    outputs: dict[str, str]  # the value behind each output's path


@dataclass(frozen=True)
class Export:
    """How a converter is to make the candidate."""

    example: Inputs
    folder: Path
    dtype: str = OWN_DTYPE
    dynamic_axes: list[int] | None = None  # None leaves the choice to it
    quantiser: str = "auto"
    calibration: list[Inputs] = field(default_factory=list)
    keep_float: list[str] = field(default_factory=list)
    optimises: bool = True  # lets the exporter simplify the graph, as it does by default


class Runner(Protocol):
    """Every side. It is made from a number of threads, and holds one model at a time."""

    @abstractmethod
    def describe(self) -> RuntimeFacts: ...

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

    def prefer_repeatable_kernels(self) -> None:
        """On a GPU, take kernels that give the same bits each time. Not for what is timed."""
        return

    def run(self, scene: Scene, trained: list[str] | None = None) -> Ran:
        """Report a failure, and raise none. With `trained`, take a gradient on those outputs."""
        try:
            output = self.infer(scene.inputs)
        except Exception as error:
            return Ran(failure=model_failure(error))
        return Ran(
            {str(at): one for at, one in enumerate(output)}
            if isinstance(output, list)
            else {"": output}
        )

    def import_ahead(self) -> None:
        """Import what the runtime would on first use. The host asks while it is busy itself."""
        return

    def compile_seconds(self) -> float | None:
        """Return how long it took to compile the staged step, if staging did that."""
        return None

    def caveats(self) -> list[str]:
        """Return what the runtime has left out of the work so far."""
        return []


class Trainable(Runner, Protocol):
    @abstractmethod
    def cast(self, dtype: str, via: str | None = None) -> None:
        """Give the model's floats this dtype, after rounding them to `via`."""

    @abstractmethod
    def select_outputs(self, paths: list[str]) -> None:
        """From now on, infer and train with these of the tensors that the model returns."""

    @abstractmethod
    def moments(self) -> dict[str, tuple[float, float, float]]:
        """Return each parameter's mean, its deviation, and a sum that depends on its order."""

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
    def check_input(self, inputs: Inputs, mode: Mode) -> Tried:
        """Try a batch. It is the user's mistake if the model refuses it."""

    @abstractmethod
    def start_training(self, learning_rate: float) -> None:
        """Give the loaded model an Adam optimizer."""

    @abstractmethod
    def differentiate(self, batch: TrainingBatch) -> StepOutput:
        """Run forward and backward."""

    @abstractmethod
    def update(self) -> None:
        """Take an optimizer step."""

    @abstractmethod
    def update_some(self, names: list[str], remember: bool) -> Tensors:
        """Step these parameters, and return their changes. `remember` keeps Adam's moments."""

    @abstractmethod
    def stage_training(self, batch: TrainingBatch) -> None:
        """Make training on this batch the step that `time_block` takes."""

    def compile_step(self, batch: TrainingBatch) -> float | None:
        """Compile a training step and return the seconds that took, if the runtime compiles."""
        return None


class Inspectable(Runner, Protocol):
    """Layers go by the reference's names, once `adopt_layers` has been called."""

    @abstractmethod
    def adopt_layers(self, names: dict[str, str]) -> None:
        """A layer that has no entry cannot be reached."""

    @abstractmethod
    def trace(self, scene: Scene, inside: list[str]) -> list[Boundary] | None:
        """Return each tensor at a layer's boundary, in order, or None if that is impossible.

        In the own code of the layers `inside`, the result of every operator counts too.
        """

    @abstractmethod
    def list_places(self, scene: Scene, backward: bool) -> list[Place] | None:
        """Return where a replay can stop, in order, or None if the model fails."""

    @abstractmethod
    def replay(self, scene: Scene, calls: list[LayerCall], backward: bool, draws: bool) -> Stop:
        """Begin a pass that stops on entering and on leaving these calls. `draws` allows `draw`."""

    @abstractmethod
    def resume(self, cuts: list[Cut] | None) -> Stop:
        """Go on to the next stop. None, on entering a call, passes over all stops of that call."""

    @abstractmethod
    def draw(self, wanted: list[Drawn], seed: int) -> list[Array]:
        """On leaving a call, run its own code many times more, with its layers' outputs fixed.

        Return a corner of each tensor for each draw: for one, if none is random.
        """

    @abstractmethod
    def end_replay(self) -> None: ...

    @abstractmethod
    def read_settings(self) -> dict[str, LayerSettings]: ...

    @abstractmethod
    def write_settings(self, layer: str, values: dict[str, Any]) -> None: ...

    @abstractmethod
    def source_of(self, layer: str, name: str | None) -> str | None:
        """Return the file:line that makes a layer, or its setting or tensor of this name."""

    def spell(self, layer: str, values: dict[str, Any]) -> str | None:
        """Say how its user would write these settings, if they go by other names there."""
        return None

    def narrowings(self, scene: Scene) -> dict[str, tuple[str, str | None]]:
        """Return each layer whose own code computes below float32, with the dtype and the line."""
        return {}


class Graph(Runner, Protocol):
    """Its model is a file. A `level` is how far the runtime optimises that."""

    @abstractmethod
    def describe_file(self) -> Layout:
        """Say all of the loaded model. `load` says little, because its time is measured."""

    @abstractmethod
    def levels(self) -> list[str]:
        """Return them in order, from the graph as it is stored to what the runtime runs."""

    @abstractmethod
    def run_level(self, level: str, scene: Scene) -> Ran: ...

    @abstractmethod
    def open_graph(self, level: str, inputs: Inputs, sizes: list[int]) -> Opened | None:
        """Return None if it has no nodes to show. Constants of these `sizes` are wanted."""

    @abstractmethod
    def run_node(self, index: int, given: dict[str, Any], dithers: bool) -> dict[str, Any] | str:
        """Return its outputs, or what it raised. `dithers` moves integer weights by a rounding."""


class Converter(Runner, Protocol):
    def import_exporter(self) -> None:
        """Import what `convert` would. The host asks while the reference is being built."""
        return

    @abstractmethod
    def convert(self, source: ModelSpec, seed: int, state: Tensors, export: Export) -> ModelSpec:
        """Make its file from a PyTorch model with this state, or from another file.

        Return what `load` then takes.
        """
